use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

const FEW: usize = 32;

/// A sorted map that is a plain list until it has grown. Most keys have an entry or two, and a `BTreeMap` takes room
/// for eleven.
pub(crate) enum SmallMap<S, V> {
    One((S, V)),
    Few(Vec<(S, V)>),
    Many(BTreeMap<S, V>),
}

impl<S: Ord, V> SmallMap<S, V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.listed().map_or_else(BTreeMap::len, <[_]>::len)
    }

    #[inline]
    pub(crate) fn get(&self, entry: &S) -> Option<&V> {
        match self.listed() {
            Ok(entries) => place(entries, entry).ok().map(|place| &entries[place].1),
            Err(entries) => entries.get(entry),
        }
    }

    #[inline]
    pub(crate) fn range(&self, range: impl RangeBounds<S>) -> impl DoubleEndedIterator<Item = (&S, &V)> {
        let (few, many) = match self.listed() {
            Ok(entries) => (within(entries, &range), None),
            Err(entries) => (&[][..], Some(entries.range(range))),
        };
        few.iter().map(|(entry, value)| (entry, value)).chain(many.into_iter().flatten())
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, entry: &S) -> Option<&mut V> {
        match self {
            Self::One((own, value)) => (own == entry).then_some(value),
            Self::Few(entries) => place(entries, entry).ok().map(|place| &mut entries[place].1),
            Self::Many(entries) => entries.get_mut(entry),
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, entry: S, value: V) -> Option<V> {
        match self {
            Self::Few(entries) if entries.is_empty() => *self = Self::One((entry, value)),
            Self::Few(entries) => {
                match place(entries, &entry) {
                    Ok(place) => return Some(std::mem::replace(&mut entries[place].1, value)),
                    Err(place) => entries.insert(place, (entry, value)),
                }
                if entries.len() > FEW {
                    *self = Self::Many(entries.drain(..).collect());
                }
            }
            Self::One(_) => {
                *self = Self::Few(self.take_only().into_iter().collect());
                return self.insert(entry, value);
            }
            Self::Many(entries) => return entries.insert(entry, value),
        }
        None
    }

    #[inline]
    pub(crate) fn remove(&mut self, entry: &S) -> Option<(S, V)> {
        match self {
            Self::One((own, _)) if own != entry => None,
            Self::One(_) => self.take_only(),
            Self::Few(entries) => place(entries, entry).ok().map(|place| entries.remove(place)),
            Self::Many(entries) => entries.remove_entry(entry),
        }
    }

    #[inline]
    fn take_only(&mut self) -> Option<(S, V)> {
        if let Self::One(only) = std::mem::take(self) { Some(only) } else { None }
    }

    #[inline]
    fn listed(&self) -> Result<&[(S, V)], &BTreeMap<S, V>> {
        match self {
            Self::One(only) => Ok(std::slice::from_ref(only)),
            Self::Few(entries) => Ok(entries),
            Self::Many(entries) => Err(entries),
        }
    }
}

impl<S, V> Default for SmallMap<S, V> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

#[inline]
fn place<S: Ord, V>(entries: &[(S, V)], wanted: &S) -> Result<usize, usize> {
    entries.binary_search_by(|(entry, _)| entry.cmp(wanted))
}

#[inline]
fn within<'a, S: Ord, V>(entries: &'a [(S, V)], range: &impl RangeBounds<S>) -> &'a [(S, V)] {
    let (from, until) = ((range.start_bound(), Bound::Unbounded), (Bound::Unbounded, range.end_bound()));
    let entries = &entries[entries.partition_point(|(entry, _)| !from.contains(entry))..];
    &entries[..entries.partition_point(|(entry, _)| until.contains(entry))]
}

#[test]
fn it_agrees_with_a_tree_before_and_after_it_has_grown() {
    let (mut random, mut map, mut tree) = (fastrand::Rng::with_seed(1), SmallMap::default(), BTreeMap::new());
    for step in 0..2_000 {
        let [entry, other] = [(); 2].map(|()| random.u32(..=step / 10));
        if random.bool() {
            assert_eq!(map.insert(entry, step), tree.insert(entry, step));
        } else {
            assert_eq!(map.remove(&entry), tree.remove_entry(&entry));
        }
        let range = (Bound::Excluded(entry), Bound::Included(entry + other));
        assert!(
            map.range(range).eq(tree.range(range)) && map.range(entry..).rev().eq(tree.range(entry..).rev())
        );
        assert_eq!(
            (map.len(), map.get(&other), map.range(..).next_back()),
            (tree.len(), tree.get(&other), tree.last_key_value())
        );
    }
    assert!(matches!(map, SmallMap::Many(_)));
}
