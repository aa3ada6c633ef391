use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeBounds};

/// The most entries that a change to a list may move.
const MOST_MOVED: usize = 32;

/// A sorted map that is a plain list for as long as it changes near its ends. Most keys have an entry or two, where a
/// `BTreeMap` takes room for eleven, and those with many mostly gain and lose them in the order of time.
pub(crate) enum SmallMap<S, V> {
    One(S, V),
    List(VecDeque<(S, V)>),
    Tree(BTreeMap<S, V>),
}

impl<S: Ord, V> SmallMap<S, V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::One(..) => 1,
            Self::List(entries) => entries.len(),
            Self::Tree(entries) => entries.len(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, entry: &S) -> Option<&V> {
        match self {
            Self::One(own, value) => (own == entry).then_some(value),
            Self::List(entries) => place(entries, entry).ok().map(|place| &entries[place].1),
            Self::Tree(entries) => entries.get(entry),
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, entry: &S) -> Option<&mut V> {
        match self {
            Self::One(own, value) => (own == entry).then_some(value),
            Self::List(entries) => place(entries, entry).ok().map(|place| &mut entries[place].1),
            Self::Tree(entries) => entries.get_mut(entry),
        }
    }

    #[inline]
    pub(crate) fn range(&self, range: impl RangeBounds<S>) -> Range<'_, S, V> {
        match self {
            Self::One(own, value) => Range::One(range.contains(own).then_some((own, value))),
            Self::List(entries) => {
                let (from, until) =
                    ((range.start_bound(), Bound::Unbounded), (Bound::Unbounded, range.end_bound()));
                let start = count_while(entries, |entry| !from.contains(entry));
                Range::List(
                    entries.range(start..count_while(entries, |entry| until.contains(entry)).max(start)),
                )
            }
            Self::Tree(entries) => Range::Tree(entries.range(range)),
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, entry: S, value: V) -> Option<V> {
        match self {
            Self::List(entries) if entries.is_empty() => *self = Self::One(entry, value),
            Self::List(entries) => match place(entries, &entry) {
                Ok(place) => return Some(std::mem::replace(&mut entries[place].1, value)),
                Err(place) if place == entries.len() => entries.push_back((entry, value)),
                Err(place) if is_near_an_end(entries, place) => entries.insert(place, (entry, value)),
                Err(_) => *self = Self::Tree(entries.drain(..).chain([(entry, value)]).collect()),
            },
            Self::One(own, old) if *own == entry => return Some(std::mem::replace(old, value)),
            Self::One(..) => {
                let mut entries = VecDeque::with_capacity(2);
                entries.extend(self.take_only());
                entries.insert(count_while(&entries, |own| *own < entry), (entry, value));
                *self = Self::List(entries);
            }
            Self::Tree(entries) => return entries.insert(entry, value),
        }
        None
    }

    #[inline]
    pub(crate) fn remove(&mut self, entry: &S) -> Option<(S, V)> {
        match self {
            Self::One(own, _) if own != entry => None,
            Self::One(..) => self.take_only(),
            Self::List(entries) => match place(entries, entry).ok()? {
                0 => entries.pop_front(),
                place if is_near_an_end(entries, place) => entries.remove(place),
                place => {
                    let removed = entries.remove(place);
                    *self = Self::Tree(entries.drain(..).collect());
                    removed
                }
            },
            Self::Tree(entries) => entries.remove_entry(entry),
        }
    }

    #[inline]
    fn take_only(&mut self) -> Option<(S, V)> {
        if let Self::One(entry, value) = std::mem::take(self) { Some((entry, value)) } else { None }
    }
}

impl<S, V> Default for SmallMap<S, V> {
    fn default() -> Self {
        Self::List(VecDeque::new())
    }
}

/// The number of entries at the front for which `holds`. Mostly that is none or all.
#[inline]
fn count_while<S, V>(entries: &VecDeque<(S, V)>, holds: impl Fn(&S) -> bool) -> usize {
    match (entries.front(), entries.back()) {
        (Some((first, _)), _) if !holds(first) => 0,
        (_, Some((last, _))) if !holds(last) => entries.partition_point(|(entry, _)| holds(entry)),
        _ => entries.len(),
    }
}

#[inline]
fn place<S: Ord, V>(entries: &VecDeque<(S, V)>, wanted: &S) -> Result<usize, usize> {
    let place = count_while(entries, |entry| entry < wanted);
    if entries.get(place).is_some_and(|(entry, _)| entry == wanted) { Ok(place) } else { Err(place) }
}

fn is_near_an_end<T>(entries: &VecDeque<T>, place: usize) -> bool {
    place.min(entries.len() - place) <= MOST_MOVED
}

pub(crate) enum Range<'a, S, V> {
    One(Option<(&'a S, &'a V)>),
    List(std::collections::vec_deque::Iter<'a, (S, V)>),
    Tree(std::collections::btree_map::Range<'a, S, V>),
}

impl<'a, S, V> Iterator for Range<'a, S, V> {
    type Item = (&'a S, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::One(only) => only.take(),
            Self::List(entries) => entries.next().map(|(entry, value)| (entry, value)),
            Self::Tree(entries) => entries.next(),
        }
    }
}

impl<S, V> DoubleEndedIterator for Range<'_, S, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        match self {
            Self::One(only) => only.take(),
            Self::List(entries) => entries.next_back().map(|(entry, value)| (entry, value)),
            Self::Tree(entries) => entries.next_back(),
        }
    }
}

#[test]
fn it_agrees_with_a_tree_in_each_of_its_forms() {
    let (mut random, mut map, mut tree) = (fastrand::Rng::with_seed(1), SmallMap::default(), BTreeMap::new());
    let mut forms = std::collections::HashSet::new();
    for step in 0..4_000 {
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
        assert_eq!((map.len(), map.get(&other)), (tree.len(), tree.get(&other)));
        forms.insert(std::mem::discriminant(&map));
    }
    assert_eq!(forms.len(), 3);
}
