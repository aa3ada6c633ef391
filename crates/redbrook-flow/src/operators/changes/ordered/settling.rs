//! Gives each row's result once, when the watermark has passed the row. Rows wait in their order, and stay for as long
//! as later results need them.
//!
//! Either rows are ordered by their times and no result needs a later row, or all rows of a partition have one time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Settle, Top, has_ended, note_input};
use crate::aggregate::{Aggregate, Parts};
use crate::data::{self, Key};
use crate::event::{Event, Stamp};
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, Scale, Turn};
use crate::state::{Accumulators, Forgotten, Ordered, PartitionId, Partitions, Table};

pub(crate) struct Settling<K, T: Ordered, F: Settle<T>> {
    function: Arc<F>,
    /// The rows beyond it are dropped.
    limit: Option<Top>,
    lifetime: Option<Duration>,
    /// Each with the time at which it is on the agenda. Its other entries there are out of date.
    partitions: Partitions<K, T, Stamp, Option<Timestamp>>,
    agenda: BinaryHeap<Reverse<(Timestamp, PartitionId)>>,
    /// Of the keys that have given results.
    progress: Accumulators<K, (), bool, Tally<T, F>>,
    scale: Scale,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress<M> {
    /// The index of the first row that has given no result yet.
    next: usize,
    forgotten: Forgotten,
    memo: M,
}

impl<K: Key, T: Ordered, F: Settle<T>> Settling<K, T, F> {
    pub(crate) fn new(function: Arc<F>, limit: Option<Top>) -> Self {
        Self {
            limit,
            lifetime: function.lifetime(),
            partitions: Partitions::new(Stamp::cmp),
            agenda: BinaryHeap::new(),
            progress: Accumulators::new(Arc::new(Tally(Arc::clone(&function), PhantomData))),
            function,
            scale: Scale::default(),
        }
    }

    fn add(&mut self, key: K, row: T, stamp: Stamp) {
        let id = self.partitions.find_or_add(key);
        self.partitions.insert(id, row, stamp);
        // One row can push out any number of peers. They leave faster than rows come, and give no results meanwhile.
        for _ in 0..2 {
            if self.limit.is_some_and(|limit| limit.has_surplus(&self.partitions.get(id))) {
                self.partitions.remove(id, self.partitions.len(id) - 1);
            }
        }
        self.schedule(id, stamp.time);
    }

    fn schedule(&mut self, id: PartitionId, time: Timestamp) {
        let due = self.partitions.open(id).1;
        if due.is_none_or(|due| time < due) {
            *due = Some(time);
            self.agenda.push(Reverse((time, id)));
        }
    }

    fn first_due(&self, watermark: Timestamp) -> Option<(Timestamp, PartitionId)> {
        self.agenda.peek().map(|Reverse(first)| *first).filter(|(time, _)| has_passed(watermark, *time))
    }

    fn time_at(&self, id: PartitionId, held: usize) -> Timestamp {
        self.partitions.value(self.partitions.slot(id, held)).time
    }

    /// When a partition that has given the results of so many of the rows that it holds next has something to do.
    fn next_time(&self, id: PartitionId, given: usize) -> Option<Timestamp> {
        match self.partitions.len(id) {
            len if given < len => Some(self.time_at(id, given)),
            len => Some(self.time_at(id, len.checked_sub(1)?) + self.lifetime?),
        }
    }

    /// Gives a partition's results that are due, and then forgets the rows that no later one needs.
    fn release(
        &mut self,
        id: PartitionId,
        quota: &mut Quota,
        results: &mut Vec<Event<(T::Row, F::Output)>>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let key = self.partitions.key(id).clone();
        let mut progress = std::mem::take(self.progress.get_or_start(&key, &(), Progress::default));
        let rows = self.partitions.get(id).after(progress.forgotten);
        let mut resume_at = None;
        while progress.next < rows.end() {
            let slot = self.partitions.slot(id, progress.next - rows.start());
            let (row, stamp) = (self.partitions.row(slot).row(), *self.partitions.value(slot));
            if !has_passed(turn.watermark, stamp.time) {
                break;
            }
            if quota.is_spent() {
                resume_at = Some(stamp.time);
                break;
            }
            let result = self.function.result(&rows, progress.next, &mut progress.memo);
            quota.spend(self.scale.weigh(row) + result.as_ref().map_or(0, data::size_of));
            match result {
                Ok(result) => results.extend(result.map(|result| Event::made(stamp, (row.clone(), result)))),
                Err(cause) => turn.reject(stamp, row, cause)?,
            }
            progress.next += 1;
        }

        let next_time = self.next_time(id, progress.next - rows.start());
        let is_over = progress.next >= rows.end()
            && (has_ended(turn) || next_time.is_some_and(|time| has_passed(turn.watermark, time)));
        let first_needed = match () {
            () if is_over => rows.end(),
            () if resume_at.is_some() || progress.next == rows.start() => rows.start(),
            () => self.function.first_needed(&rows, progress.next, &progress.memo),
        };
        while progress.forgotten.rows < first_needed {
            if quota.is_spent() {
                resume_at =
                    Some(self.time_at(id, progress.next.min(first_needed) - 1 - progress.forgotten.rows));
                break;
            }
            let groups = self.partitions.get(id).groups();
            self.partitions.remove(id, 0);
            progress.forgotten.count(self.partitions.get(id).groups() < groups);
            quota.spend(0);
        }

        let is_empty = self.partitions.len(id) == 0;
        if is_empty && (is_over || progress.next == 0) {
            self.progress.remove(&key, &());
        } else {
            self.progress.insert(key, (), progress);
        }
        if let Some(time) = resume_at.or(next_time).filter(|_| !is_empty) {
            self.schedule(id, time);
        }
        self.partitions.close_if_empty(id);
        Ok(())
    }
}

impl<K: Key, T: Ordered, F: Settle<T>> Operator for Settling<K, T, F> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        note_input(&mut self.scale, turn);
        let arrived = turn.take::<(K, T)>(0);
        // Each row counts when it is given, and again when it is forgotten.
        let mut quota = Quota::new(turn, 2 * arrived.len());
        for Event { stamp, value: (key, row), .. } in arrived {
            if stamp.time < turn.previous_watermark {
                turn.late(stamp, row.row(), turn.previous_watermark)?;
            } else {
                self.add(key, row, stamp);
            }
        }
        let mut results = Vec::new();
        while !quota.is_spent()
            && let Some((time, id)) = self.first_due(turn.watermark)
        {
            self.agenda.pop();
            if self.partitions.scratch(id).and_then(|due| due.take_if(|due| *due == time)).is_some() {
                self.release(id, &mut quota, &mut results, turn)?;
            }
        }
        turn.emit(0, results);
        if let Some((time, _)) = self.first_due(turn.watermark) {
            turn.unfinished(time);
        } else if has_ended(turn) && !(self.partitions.clear_some() && self.progress.clear_some()) {
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.partitions, &mut self.progress]
    }

    fn restored(&mut self) -> Result<()> {
        for id in self.partitions.ids() {
            let rows = self.partitions.get(id);
            (0..rows.end()).for_each(|index| self.scale.note(&rows[index]));
            let progress = self.progress.get(self.partitions.key(id), &());
            if let Some(time) = self.next_time(id, progress.map_or(0, |it| it.next - it.forgotten.rows)) {
                self.schedule(id, time);
            }
        }
        Ok(())
    }
}

/// A partition's progress as an aggregate of the rows that it has forgotten, so that a memo which grows is stored in pieces.
/// A row is whether it was the last of its group.
struct Tally<T, F>(Arc<F>, PhantomData<fn(&T)>);

impl<T: 'static, F: Settle<T>> Aggregate<bool> for Tally<T, F> {
    type Accumulator = Progress<F::Memo>;
    type Output = Forgotten;

    fn start(&self) -> Self::Accumulator {
        Progress::default()
    }

    fn add(&self, progress: &mut Self::Accumulator, ends_group: &bool, _: Stamp) {
        progress.forgotten.count(*ends_group);
    }

    fn merge(&self, progress: &mut Self::Accumulator, other: &Self::Accumulator) {
        if progress.next < other.next {
            (progress.next, progress.forgotten) = (other.next, other.forgotten);
        }
        self.0.merge(&mut progress.memo, &other.memo);
    }

    fn is_worth_rewriting(&self, progress: &Self::Accumulator) -> bool {
        self.0.is_worth_rewriting(&progress.memo)
    }

    fn finish(&self, progress: &Self::Accumulator) -> Result<Forgotten, Cause> {
        Ok(progress.forgotten)
    }

    fn parts(&self, progress: &mut Self::Accumulator) -> Option<Parts<Self::Accumulator>> {
        let Parts { head, growth } = self.0.parts(&mut progress.memo);
        Some(Parts {
            head: Progress { next: progress.next, forgotten: progress.forgotten, memo: head },
            growth: growth.map(|memo| Progress { memo, ..Progress::default() }),
        })
    }
}
