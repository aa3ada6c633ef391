//! Rows in order, as a window function sees them.

use std::hash::Hash;
use std::ops::{Index, Range};

use serde::{Deserialize, Serialize};
use slab::Slab;

use super::sequence::Sequence;
use crate::data::Data;

/// A row, with what it is ordered by. Only copies of one row are equal, so its contents settle ties.
pub trait Ordered: Data + Clone + Ord {
    /// What results and dead letters have of it.
    type Row: Serialize + Clone + Eq + Hash + Send + 'static;

    /// The row itself.
    fn row(&self) -> &Self::Row;

    /// Whether the two are tied, before their contents are looked at.
    fn is_peer(&self, other: &Self) -> bool;
}

/// How many rows, and groups of peers, a partition has lost at its start.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Forgotten {
    pub rows: usize,
    pub groups: usize,
}

impl Forgotten {
    pub(crate) fn count(&mut self, ends_group: bool) {
        (self.rows, self.groups) = (self.rows + 1, self.groups + usize::from(ends_group));
    }
}

/// The rows of one key, each copy by itself. Indexes count from the first row that it ever had.
pub struct Partition<'a, T> {
    pub(super) rows: &'a Slab<T>,
    pub(super) sequence: &'a Sequence,
    pub(super) forgotten: Forgotten,
}

impl<T: Ordered> Partition<'_, T> {
    pub(crate) fn after(self, forgotten: Forgotten) -> Self {
        Self { forgotten, ..self }
    }

    /// The index of the first row that it still has.
    pub fn start(&self) -> usize {
        self.forgotten.rows
    }

    /// The index after its last row.
    pub fn end(&self) -> usize {
        self.start() + self.sequence.len()
    }

    /// The index of the first row that is not `is_before`.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        self.start() + self.sequence.partition_point(&|slot| is_before(&self.rows[slot.0 as usize]))
    }

    /// A row and its peers.
    pub fn peers(&self, index: usize) -> Range<usize> {
        let group = self.group_of(index);
        self.start_of(group)..self.start_of(group + 1)
    }

    /// The number of a row's group of peers, from 0.
    pub(crate) fn group_of(&self, index: usize) -> usize {
        self.forgotten.groups + self.sequence.groups_before(index - self.start() + 1) - 1
    }

    /// Where a group starts, or the end if there are not so many.
    pub(crate) fn start_of(&self, group: usize) -> usize {
        self.start() + self.sequence.start_of(group - self.forgotten.groups)
    }

    pub(crate) fn groups(&self) -> usize {
        self.forgotten.groups + self.sequence.groups()
    }
}

impl<T> Index<usize> for Partition<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.rows[self.sequence.get(index - self.forgotten.rows).slot.0 as usize]
    }
}
