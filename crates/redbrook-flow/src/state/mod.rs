//! State that lives in memory, and remembers what changed so that a commit costs only that.
//!
//! A stored field is the key's group, the table's place in its operator's list, and then the key and whatever
//! tells its entries apart, in MessagePack. The [`log`] stores fields and segments.

mod accumulators;
mod agenda;
mod arena;
mod bag;
mod by_group;
mod catalog;
mod cell;
mod changes;
mod collections;
mod deadlines;
mod journal;
mod lists;
pub(crate) mod log;
mod partition;
mod partitions;
mod queue;
mod records;
#[cfg(test)]
mod saved;
mod sequence;
mod small_map;
mod sorted;
mod timers;
mod values;

use bytes::Bytes;
use redbrook_core::Result;
use serde::de::DeserializeOwned;

pub(crate) use self::accumulators::Accumulators;
pub(crate) use self::agenda::Agenda;
pub(crate) use self::arena::RecordId;
pub(crate) use self::bag::{Bag, RowId};
pub(crate) use self::by_group::ByGroup;
pub(crate) use self::catalog::{Catalog, SplitEntry};
pub(crate) use self::cell::Cell;
pub(crate) use self::changes::{Changes, field_name};
pub(crate) use self::collections::{Check, Collection, Collections, Due, Edit, Entry, Kind, KindId};
pub(crate) use self::deadlines::Deadlines;
pub(crate) use self::lists::Lists;
pub(crate) use self::log::segment::{Segment, SegmentId};
pub(crate) use self::partition::Forgotten;
pub use self::partition::{Ordered, Partition};
pub(crate) use self::partitions::{PartitionId, Partitions};
pub(crate) use self::queue::Queue;
pub(crate) use self::records::split_segment;
#[cfg(test)]
pub(crate) use self::saved::Saved;
pub(crate) use self::sequence::Slot;
pub(crate) use self::small_map::SmallMap;
pub(crate) use self::sorted::{Entries, KeyId, Sorted, spread};
pub(crate) use self::timers::Timers;
pub(crate) use self::values::Values;
use crate::codec::{Decoder, Layouts};
use crate::data;

/// The most results that an operator should make out of its state in one turn. With more due, it calls
/// `Turn::unfinished`, which lets the task commit in between, so no commit grows with the state.
pub(crate) const RESULTS_PER_TURN: usize = 1024;

/// One collection in an operator's state.
pub(crate) trait Table: Send {
    /// About how many fields the next `save` will write or remove.
    fn unsaved(&self) -> usize;

    /// About how many bytes that will be, if it knows. Otherwise they are estimated from its earlier saves.
    fn unsaved_bytes(&self) -> Option<usize> {
        None
    }

    /// Writes down what has changed since the last call.
    fn save(&mut self, changes: &mut Changes) -> Result<()>;

    /// How many fields it has in the store, once saved, without its segments. A restore that finds another number
    /// fails.
    fn fields(&self) -> usize;

    /// How many live records its segments hold, once saved. It is for the job's status.
    fn records(&self) -> usize {
        0
    }

    /// Takes one stored field. They come in any order, each once.
    fn restore(&mut self, field: &Field<'_>) -> Result<()>;

    /// Takes one stored segment, whose first `trimmed` records are gone. They come after the fields, in the order in
    /// which they were added.
    fn restore_segment(&mut self, _id: SegmentId, _bytes: Bytes, _trimmed: usize) -> Result<()> {
        Err(data::unreadable("the table keeps no segments"))
    }

    /// Called after the last field and segment.
    fn restored(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A stored field, as [`Changes::set`] wrote it.
pub(crate) struct Field<'a> {
    pub table: u8,
    name: &'a [u8],
    value: &'a [u8],
    layouts: &'a Layouts,
}

impl<'a> Field<'a> {
    pub(crate) fn parse(name: &'a [u8], value: &'a [u8], layouts: &'a Layouts) -> Result<Self> {
        match name {
            [_group, table, name @ ..] => Ok(Self { table: *table, name, value, layouts }),
            _ => Err(data::unreadable("a field's name is cut short")),
        }
    }

    /// Its key, and what tells it from the key's other entries.
    pub(crate) fn name<K: DeserializeOwned, E: DeserializeOwned>(&self) -> Result<(K, E)> {
        let mut name = Decoder::plain(self.name);
        Ok((name.decode().map_err(data::unreadable)?, name.decode().map_err(data::unreadable)?))
    }

    pub(crate) fn value<V: DeserializeOwned>(&self) -> Result<V> {
        data::decode_with(self.value, self.layouts)
    }
}
