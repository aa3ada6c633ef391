use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

const FEW: usize = 32;

/// A sorted map that is a plain list until it has grown. Most keys have an entry or two, and a `BTreeMap` takes room for eleven.
pub(crate) enum SmallMap<S, V> {
    Few(Vec<(S, V)>),
    Many(BTreeMap<S, V>),
}

impl<S: Ord, V> SmallMap<S, V> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(entries) => entries.len(),
            Self::Many(entries) => entries.len(),
        }
    }

    pub(crate) fn get(&self, entry: &S) -> Option<&V> {
        match self {
            Self::Few(entries) => place(entries, entry).ok().map(|place| &entries[place].1),
            Self::Many(entries) => entries.get(entry),
        }
    }

    pub(crate) fn range(&self, range: impl RangeBounds<S>) -> impl DoubleEndedIterator<Item = (&S, &V)> {
        let (few, many) = match self {
            Self::Few(entries) => (within(entries, &range), None),
            Self::Many(entries) => (&[][..], Some(entries.range(range))),
        };
        few.iter().map(|(entry, value)| (entry, value)).chain(many.into_iter().flatten())
    }

    pub(crate) fn first(&self) -> Option<(&S, &V)> {
        self.range(..).next()
    }

    pub(crate) fn last(&self) -> Option<(&S, &V)> {
        self.range(..).next_back()
    }

    pub(super) fn get_mut(&mut self, entry: &S) -> Option<&mut V> {
        match self {
            Self::Few(entries) => place(entries, entry).ok().map(|place| &mut entries[place].1),
            Self::Many(entries) => entries.get_mut(entry),
        }
    }

    pub(super) fn insert(&mut self, entry: S, value: V) -> Option<V> {
        let entries = match self {
            Self::Few(entries) => entries,
            Self::Many(entries) => return entries.insert(entry, value),
        };
        match place(entries, &entry) {
            Ok(place) => return Some(std::mem::replace(&mut entries[place].1, value)),
            Err(place) => entries.insert(place, (entry, value)),
        }
        if entries.len() > FEW {
            *self = Self::Many(entries.drain(..).collect());
        }
        None
    }

    pub(super) fn remove(&mut self, entry: &S) -> Option<(S, V)> {
        match self {
            Self::Few(entries) => place(entries, entry).ok().map(|place| entries.remove(place)),
            Self::Many(entries) => entries.remove_entry(entry),
        }
    }
}

impl<S, V> Default for SmallMap<S, V> {
    fn default() -> Self {
        Self::Few(Vec::with_capacity(1))
    }
}

fn place<S: Ord, V>(entries: &[(S, V)], wanted: &S) -> Result<usize, usize> {
    entries.binary_search_by(|(entry, _)| entry.cmp(wanted))
}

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
            (map.len(), map.get(&other), map.last()),
            (tree.len(), tree.get(&other), tree.last_key_value())
        );
    }
    assert!(matches!(map, SmallMap::Many(_)));
}
