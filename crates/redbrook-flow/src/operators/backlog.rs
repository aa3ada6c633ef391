use std::collections::VecDeque;
use std::ops::Range;

use redbrook_core::{Result, Timestamp};

use super::contract::Turn;
use crate::budget::Charge;
use crate::data::{self, Data};
use crate::event::Event;
use crate::state::{Changes, Field, Table};

/// Records that a step has taken and not yet dealt with, in order. A commit stores those that are still here, so a
/// step can be as slow as it likes without holding a commit up.
///
/// They belong to no key. A flush waits until they are gone, so they are never regrouped.
pub(crate) struct Backlog<T> {
    waiting: VecDeque<Waiting<T>>,
    /// The numbers of those that are in the store.
    stored: Range<u64>,
    next: u64,
    /// The size of those that have been [weighed](Self::is_too_large).
    bytes: usize,
    charge: Option<Charge>,
}

pub(crate) struct Waiting<T> {
    pub event: Event<T>,
    /// The step's watermark before it came.
    pub arrived_at: Timestamp,
    pub number: u64,
    since: u64,
    /// Zero until it is weighed.
    bytes: usize,
}

impl<T: Data> Backlog<T> {
    /// Adds the records of input 0, and gives them.
    pub(crate) fn take_in(&mut self, turn: &mut Turn<'_>) -> impl Iterator<Item = &Waiting<T>> {
        let before = self.waiting.len();
        for event in turn.take(0) {
            let (arrived_at, since) = (turn.previous_watermark, turn.task.since);
            self.waiting.push_back(Waiting { event, arrived_at, number: self.next, since, bytes: 0 });
            self.next += 1;
        }
        self.waiting.range(before..)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Waiting<T>> {
        self.waiting.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(crate) fn front(&self) -> Option<&Waiting<T>> {
        self.waiting.front()
    }

    pub(crate) fn pop(&mut self) -> Option<Waiting<T>> {
        self.waiting.pop_front().inspect(|waiting| self.bytes -= waiting.bytes)
    }

    /// Counts the records against the worker's memory, and says whether they have used up their share. It is for steps in
    /// which records wait so long that weighing them costs nothing much.
    pub(crate) fn is_too_large(&mut self, turn: &Turn<'_>) -> bool {
        for waiting in self.waiting.iter_mut().rev().take_while(|waiting| waiting.bytes == 0) {
            waiting.bytes = size_of::<Waiting<T>>() + data::size_of(&waiting.event.value);
            self.bytes += waiting.bytes;
        }
        self.charge.get_or_insert_with(|| turn.task.memory.account().charge(0)).set(self.bytes);
        self.bytes >= turn.task.memory.share()
    }

    /// Keeps the watermark, the end of input and any flush from overtaking these records.
    pub(crate) fn hold_back(&self, turn: &mut Turn<'_>) {
        if let Some(oldest) = self.front() {
            turn.more_to_come(oldest.arrived_at);
            turn.requests.owes = Some(oldest.since);
        }
    }

    fn first(&self) -> u64 {
        self.next - self.waiting.len() as u64
    }

    /// The numbers that the next save removes, and how many of the waiting records it need not write.
    fn difference(&self) -> (Range<u64>, usize) {
        let first = self.first();
        (self.stored.start..self.stored.end.min(first), self.stored.end.saturating_sub(first) as usize)
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), stored: 0..0, next: 0, bytes: 0, charge: None }
    }
}

impl<T: Data> Table for Backlog<T> {
    fn unsaved(&self) -> usize {
        let (gone, kept) = self.difference();
        gone.count() + self.waiting.len() - kept
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        let (mut gone, kept) = self.difference();
        gone.try_for_each(|number| changes.remove(&(), &number))?;
        for Waiting { event, arrived_at, number, .. } in self.waiting.range(kept..) {
            changes.set(&(), number, &(event.stamp, event.watermark, arrived_at, &event.value))?;
        }
        self.stored = self.first()..self.next;
        Ok(())
    }

    fn fields(&self) -> usize {
        self.waiting.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let ((), number): ((), u64) = field.name()?;
        let (stamp, watermark, arrived_at, value) = field.value()?;
        self.waiting.push_back(Waiting {
            event: Event { stamp, watermark, value },
            arrived_at,
            number,
            since: 0,
            bytes: 0,
        });
        self.next = self.next.max(number + 1);
        Ok(())
    }

    fn restored(&mut self) -> Result<()> {
        self.waiting.make_contiguous().sort_unstable_by_key(|waiting| waiting.number);
        self.stored = self.first()..self.next;
        Ok(())
    }
}
