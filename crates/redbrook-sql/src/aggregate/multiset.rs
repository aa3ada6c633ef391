//! Members in order, each with a weight. A small set is stored whole, and a large one as its changes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;

use redbrook_flow::aggregate::Parts;
use serde::{Deserialize, Serialize, Serializer};

use super::member::Member;

/// The size up to which a set is small.
const SMALL_BYTES: usize = 512;
/// What a stored piece needs beside its members.
const PIECE_BYTES: usize = 32;

pub(super) type Bounds<'a> = (Bound<&'a Member>, Bound<&'a Member>);
pub(super) const ALL: Bounds<'static> = (Bound::Unbounded, Bound::Unbounded);

/// No weight is zero. One is negative where a member is taken back that another set has.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Stored")]
pub(super) struct Multiset {
    /// All members, unless there is a tree. A decoded list may be long, since most are only merged into another set.
    list: Vec<(Member, i64)>,
    tree: Option<Box<Tree>>,
    /// How many members have positive weights.
    present: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Tree {
    weights: BTreeMap<Member, i64>,
    /// The changes that `parts` has not given out, or `None` if that is all.
    unsaved: Option<BTreeMap<Member, i64>>,
    /// The size of what it has given out.
    saved_bytes: usize,
}

impl Multiset {
    /// Adds to a member's weight, and gives the weight that it had.
    pub(super) fn add(&mut self, member: Member, weight: i64) -> i64 {
        let bytes = member.size();
        self.grow_if_large();
        let old = match &mut self.tree {
            Some(tree) => {
                if let Some(unsaved) = &mut tree.unsaved {
                    add_to_tree(unsaved, member.clone(), weight);
                }
                add_to_tree(&mut tree.weights, member, weight)
            }
            None => add_to_list(&mut self.list, member, weight),
        };
        let new = old.wrapping_add(weight);
        self.present = self.present + usize::from(new > 0) - usize::from(old > 0);
        self.bytes = self.bytes + bytes * usize::from(new != 0) - bytes * usize::from(old != 0);
        old
    }

    pub(super) fn range<'a>(
        &'a self,
        bounds: Bounds,
    ) -> impl DoubleEndedIterator<Item = (&'a Member, i64)> + use<'a> {
        let before = |bound: Bound<&Member>, takes_equal: bool| match bound {
            Bound::Unbounded => None,
            Bound::Included(end) | Bound::Excluded(end) => {
                Some(self.list.partition_point(|(own, _)| if takes_equal { own <= end } else { own < end }))
            }
        };
        let start = before(bounds.0, matches!(bounds.0, Bound::Excluded(_))).unwrap_or(0);
        let end = before(bounds.1, matches!(bounds.1, Bound::Included(_))).unwrap_or(self.list.len());
        let listed = self.list[start..end.max(start)].iter().map(|(member, weight)| (member, *weight));
        let in_tree =
            self.tree.as_ref().map(|tree| tree.weights.range::<Member, _>(bounds)).unwrap_or_default();
        listed.chain(in_tree.map(|(member, weight)| (member, *weight)))
    }

    /// How many different members it has.
    pub(super) fn present(&self) -> usize {
        self.present
    }

    pub(super) fn is_small(&self) -> bool {
        self.tree.is_none() && self.bytes <= SMALL_BYTES
    }

    /// Its size, and that of the pieces in which it is stored.
    pub(super) fn sizes(&self) -> (usize, usize) {
        (self.bytes, self.tree.as_ref().map_or(0, |tree| tree.saved_bytes))
    }

    /// The head of a large set is an empty tree, so that it is still large once its pieces are read back.
    pub(super) fn parts(&mut self) -> Parts<Self> {
        self.grow_if_large();
        let Some(tree) = &mut self.tree else { return Parts { head: self.clone(), growth: None } };
        let changes = tree.unsaved.replace(BTreeMap::new()).unwrap_or_else(|| tree.weights.clone());
        let growth = (!changes.is_empty()).then(|| Self::of_list(changes.into_iter().collect()));
        tree.saved_bytes += growth.as_ref().map_or(0, |growth| growth.bytes + PIECE_BYTES);
        Parts { head: Self::empty_tree(), growth }
    }

    fn grow_if_large(&mut self) {
        if self.tree.is_none() && self.bytes > SMALL_BYTES {
            let weights = std::mem::take(&mut self.list).into_iter().collect();
            self.tree = Some(Box::new(Tree { weights, ..Tree::default() }));
        }
    }

    fn empty_tree() -> Self {
        Self { tree: Some(Box::default()), ..Self::default() }
    }

    fn of_list(list: Vec<(Member, i64)>) -> Self {
        let present = list.iter().filter(|(_, weight)| *weight > 0).count();
        Self { present, bytes: list.iter().map(|(member, _)| member.size()).sum(), list, tree: None }
    }
}

fn add_to_tree(weights: &mut BTreeMap<Member, i64>, member: Member, weight: i64) -> i64 {
    match weights.entry(member) {
        Entry::Vacant(entry) => {
            entry.insert(weight);
            0
        }
        Entry::Occupied(entry) if entry.get().wrapping_add(weight) == 0 => entry.remove(),
        Entry::Occupied(mut entry) => entry.insert(entry.get().wrapping_add(weight)),
    }
}

fn add_to_list(list: &mut Vec<(Member, i64)>, member: Member, weight: i64) -> i64 {
    match list.binary_search_by(|(own, _)| own.cmp(&member)) {
        Err(place) => {
            // Many groups have one row, and a vector would start with room for four.
            list.reserve_exact(usize::from(list.is_empty()));
            list.insert(place, (member, weight));
            0
        }
        Ok(place) if list[place].1.wrapping_add(weight) == 0 => list.remove(place).1,
        Ok(place) => {
            let old = list[place].1;
            list[place].1 = old.wrapping_add(weight);
            old
        }
    }
}

/// Nothing of a copy has been stored.
impl Clone for Tree {
    fn clone(&self) -> Self {
        Self { weights: self.weights.clone(), ..Self::default() }
    }
}

/// Whether it was large, and its members in order.
type Stored = (bool, Vec<(Member, i64)>);

impl From<Stored> for Multiset {
    fn from((is_large, list): Stored) -> Self {
        if is_large && list.is_empty() { Self::empty_tree() } else { Self::of_list(list) }
    }
}

impl Serialize for Multiset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.tree {
            Some(tree) => (true, Vec::from_iter(&tree.weights)).serialize(serializer),
            None => (false, &self.list).serialize(serializer),
        }
    }
}
