//! For each key, rows in order that can be found by their index.
//!
//! Each row is stored by itself, under a number. The order is derived, so a row that only moves is not written again.

use std::cmp::Ordering;

use redbrook_core::Result;
use slab::Slab;

use super::partition::{Forgotten, Ordered, Partition};
use super::sequence::{Mark, Sequence, Slot};
use super::{Changes, Field, RESULTS_PER_TURN, Table};
use crate::data::{Data, Key};

/// Each row has a value `V`, which is stored with it, and each partition a scratch `S`, which is not.
pub(crate) struct Partitions<K, T, V, S> {
    ids: foldhash::HashMap<K, PartitionId>,
    partitions: Slab<(K, Sequence, S)>,
    /// The two gain and lose entries together, so a slot is the same in both.
    rows: Slab<T>,
    notes: Slab<Note<V>>,
    /// Orders the copies of a row. Those that it leaves tied stay as they came.
    tie: fn(&V, &V) -> Ordering,
    next_number: u64,
    /// The rows that the next save writes, if they are still there, and those that it removes.
    changed: Vec<Slot>,
    removed: Vec<(K, u64)>,
    /// Where `clear_some` goes on.
    cleared: usize,
}

/// Stands for a partition until that is [closed](Partitions::close_if_empty).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId(u32);

struct Note<V> {
    value: V,
    number: u64,
    partition: PartitionId,
    /// Whether it is in its partition's order.
    is_listed: bool,
    is_stored: bool,
    is_changed: bool,
}

impl<K: Key, T: Ordered, V, S: Default> Partitions<K, T, V, S> {
    pub(crate) fn new(tie: fn(&V, &V) -> Ordering) -> Self {
        let (ids, partitions, rows, notes, changed, removed) = Default::default();
        Self { ids, partitions, rows, notes, tie, next_number: 0, changed, removed, cleared: 0 }
    }

    pub(crate) fn find_or_add(&mut self, key: K) -> PartitionId {
        *self.ids.entry(key).or_insert_with_key(|key| {
            PartitionId(self.partitions.insert((key.clone(), Sequence::default(), S::default())) as u32)
        })
    }

    pub(crate) fn ids(&self) -> Vec<PartitionId> {
        self.partitions.iter().map(|(id, _)| PartitionId(id as u32)).collect()
    }

    pub(crate) fn key(&self, id: PartitionId) -> &K {
        &self.partitions[id.0 as usize].0
    }

    pub(crate) fn len(&self, id: PartitionId) -> usize {
        self.partitions[id.0 as usize].1.len()
    }

    /// It has none once it is closed.
    pub(crate) fn scratch(&mut self, id: PartitionId) -> Option<&mut S> {
        self.partitions.get_mut(id.0 as usize).map(|(.., scratch)| scratch)
    }

    #[inline]
    pub(crate) fn open(&mut self, id: PartitionId) -> (Partition<'_, T>, &mut S) {
        let (_, sequence, scratch) = &mut self.partitions[id.0 as usize];
        (Partition { rows: &self.rows, sequence, forgotten: Forgotten::default() }, scratch)
    }

    #[inline]
    pub(crate) fn get(&self, id: PartitionId) -> Partition<'_, T> {
        let sequence = &self.partitions[id.0 as usize].1;
        Partition { rows: &self.rows, sequence, forgotten: Forgotten::default() }
    }

    #[inline]
    pub(crate) fn slot(&self, id: PartitionId, index: usize) -> Slot {
        self.partitions[id.0 as usize].1.get(index).slot
    }

    #[inline]
    pub(crate) fn row(&self, slot: Slot) -> &T {
        &self.rows[slot.0 as usize]
    }

    #[inline]
    pub(crate) fn value(&self, slot: Slot) -> &V {
        &self.notes[slot.0 as usize].value
    }

    pub(crate) fn is_listed(&self, slot: Slot) -> bool {
        self.notes[slot.0 as usize].is_listed
    }

    pub(crate) fn unlisted(&self) -> Vec<(PartitionId, Slot)> {
        let unlisted = self.notes.iter().filter(|(_, note)| !note.is_listed);
        unlisted.map(|(slot, note)| (note.partition, Slot(slot as u32))).collect()
    }

    pub(crate) fn replace(&mut self, slot: Slot, value: V) -> V {
        std::mem::replace(&mut self.touch(slot).value, value)
    }

    /// Gives the row's index.
    pub(crate) fn insert(&mut self, id: PartitionId, row: T, value: V) -> (usize, Slot) {
        let number = self.next_number;
        let note =
            Note { value, number, partition: id, is_listed: true, is_stored: false, is_changed: false };
        let slot = self.hold(row, note);
        self.touch(slot);
        let index = self.partitions[id.0 as usize].1.partition_point(&|own| self.order(own, slot).is_lt());
        self.list(id, index, slot);
        (index, slot)
    }

    /// Takes a row out of the order. It is still held and stored, until it is [freed](Self::free).
    pub(crate) fn unlist(&mut self, id: PartitionId, index: usize) -> Slot {
        let slot = self.take_out(id, index);
        self.touch(slot).is_listed = false;
        slot
    }

    pub(crate) fn free(&mut self, slot: Slot) -> (T, V) {
        let note = self.notes.remove(slot.0 as usize);
        if note.is_stored {
            self.removed.push((self.key(note.partition).clone(), note.number));
        }
        (self.rows.remove(slot.0 as usize), note.value)
    }

    pub(crate) fn remove(&mut self, id: PartitionId, index: usize) {
        let slot = self.take_out(id, index);
        self.free(slot);
    }

    /// It must have no unlisted rows.
    pub(crate) fn close_if_empty(&mut self, id: PartitionId) {
        if self.len(id) == 0 {
            self.ids.remove(&self.partitions.remove(id.0 as usize).0);
        }
    }

    /// Removes a turn's worth of rows, from the ends of their partitions. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        let mut removed = 0;
        while removed < RESULTS_PER_TURN && !self.partitions.is_empty() {
            let id = PartitionId(self.cleared as u32);
            match self.partitions.get(self.cleared).map(|(_, sequence, _)| sequence.len()) {
                None => self.cleared = (self.cleared + 1) % self.partitions.capacity(),
                Some(0) => self.close_if_empty(id),
                Some(len) => {
                    self.remove(id, len - 1);
                    removed += 1;
                }
            }
        }
        self.partitions.is_empty()
    }

    fn hold(&mut self, row: T, note: Note<V>) -> Slot {
        self.next_number = self.next_number.max(note.number + 1);
        self.rows.insert(row);
        Slot(self.notes.insert(note) as u32)
    }

    fn touch(&mut self, slot: Slot) -> &mut Note<V> {
        let note = &mut self.notes[slot.0 as usize];
        if !std::mem::replace(&mut note.is_changed, true) {
            self.changed.push(slot);
        }
        note
    }

    #[inline]
    fn order(&self, left: Slot, right: Slot) -> Ordering {
        self.row(left).cmp(self.row(right)).then_with(|| {
            let [left, right] = [left, right].map(|slot| &self.notes[slot.0 as usize]);
            (self.tie)(&left.value, &right.value).then(left.number.cmp(&right.number))
        })
    }

    fn list(&mut self, id: PartitionId, index: usize, slot: Slot) {
        let sequence = &mut self.partitions[id.0 as usize].1;
        let is_peer = |mark: Mark| self.rows[mark.slot.0 as usize].is_peer(&self.rows[slot.0 as usize]);
        let leads = index == 0 || !is_peer(sequence.get(index - 1));
        if leads && index < sequence.len() && is_peer(sequence.get(index)) {
            set_leads(sequence, index, false);
        }
        sequence.insert(index, Mark { slot, leads });
    }

    fn take_out(&mut self, id: PartitionId, index: usize) -> Slot {
        let sequence = &mut self.partitions[id.0 as usize].1;
        let Mark { slot, leads } = sequence.remove(index);
        if leads && index < sequence.len() && !sequence.get(index).leads {
            set_leads(sequence, index, true);
        }
        slot
    }
}

fn set_leads(sequence: &mut Sequence, index: usize, leads: bool) {
    let mark = sequence.remove(index);
    sequence.insert(index, Mark { leads, ..mark });
}

impl<K: Key, T: Ordered, V: Data, S: Default + Send> Table for Partitions<K, T, V, S> {
    fn unsaved(&self) -> usize {
        self.changed.len() + self.removed.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.removed.drain(..).try_for_each(|(key, number)| changes.remove(&key, &number))?;
        for slot in self.changed.drain(..).map(|slot| slot.0 as usize) {
            if let Some(note) = self.notes.get_mut(slot).filter(|note| note.is_changed) {
                let key = &self.partitions[note.partition.0 as usize].0;
                changes.set(key, &note.number, &(&self.rows[slot], &note.value, note.is_listed))?;
                (note.is_stored, note.is_changed) = (true, false);
            }
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.rows.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let ((key, number), (row, value, is_listed)) = (field.name()?, field.value()?);
        let partition = self.find_or_add(key);
        self.hold(row, Note { value, number, partition, is_listed, is_stored: true, is_changed: false });
        Ok(())
    }

    fn restored(&mut self) -> Result<()> {
        let listed = self.notes.iter().filter(|(_, note)| note.is_listed);
        let mut listed: Vec<_> = listed.map(|(slot, note)| (note.partition, Slot(slot as u32))).collect();
        listed.sort_unstable_by(|left, right| left.0.cmp(&right.0).then_with(|| self.order(left.1, right.1)));
        listed.into_iter().for_each(|(id, slot)| self.list(id, self.len(id), slot));
        Ok(())
    }
}
