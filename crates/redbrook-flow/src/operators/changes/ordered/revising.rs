//! Keeps each row's result up to date.
//!
//! A row is stored with what was last sent for it. Changes are put in order as they come. Before a commit, the results that
//! they can affect are worked out again, and the differences are sent.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::function::Stretch;
use super::{Changed, Revise, Top, UNSTAMPED, has_ended, note_input};
use crate::data::{self, Key};
use crate::event::Event;
use crate::operators::changes::net;
use crate::operators::contract::{Operator, Quota, Scale, Turn};
use crate::state::{Ordered, PartitionId, Partitions, Queue, Slot, Table, Values};
use crate::weighted::Weighted;

/// A turn looks at so many rows for each change, and at [`UNCUT`] more of a partition that it has begun. That keeps the
/// halves of an update together.
const ROWS_PER_CHANGE: usize = 4;
const UNCUT: usize = 64;

pub(crate) struct Revising<K, T: Ordered, F: Revise<T>> {
    function: Arc<F>,
    /// For an input that only appends: the rows beyond it are dropped.
    limit: Option<Top>,
    /// A row that has gone stays here, unlisted, until its result is taken back.
    partitions: Partitions<K, T, Sent<F::Output>, Scratch<F::Memo>>,
    /// Changes with more copies than a turn takes. Additions go first, so the rest of one can be put back.
    waiting: Queue<(K, Weighted<T>)>,
    /// The partitions that have changed, and how many copies have come or gone in them.
    stale: VecDeque<PartitionId>,
    changes: usize,
    /// The keys of the first so many of those. They are noted when a commit may come before their turn.
    marked: Values<K, ()>,
    marks: usize,
    /// Whether results are being sent. Until all are, no change is taken.
    is_revising: bool,
    /// What is left to do in the first stale partition, once that is begun.
    plan: Option<VecDeque<Stretch>>,
    scale: Scale,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Sent<R> {
    /// The row has come since its partition was last revised.
    Pending,
    Nothing,
    DeadLetter,
    Result(R),
}

#[derive(Default)]
struct Scratch<M> {
    memo: M,
    /// The rows that have come or gone.
    touched: Vec<Slot>,
    /// Whether it was stale before a restart, so that it is not known where.
    is_in_doubt: bool,
}

/// What a turn sends, and what it still may.
struct Output<R> {
    changes: Vec<Event<Weighted<R>>>,
    quota: Quota,
}

impl<K: Key, T: Ordered, F: Revise<T>> Revising<K, T, F> {
    pub(crate) fn new(function: Arc<F>, limit: Option<Top>) -> Self {
        Self {
            function,
            limit,
            partitions: Partitions::new(|_, _| Ordering::Equal),
            waiting: Queue::<(K, Weighted<T>)>::by_arrival().ranked(|(_, it)| u8::from(it.weight < 0)),
            stale: VecDeque::new(),
            changes: 0,
            marked: Values::default(),
            marks: 0,
            is_revising: false,
            plan: None,
            scale: Scale::default(),
        }
    }

    fn take_input(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        note_input(&mut self.scale, turn);
        let arrived = turn.take::<(K, Weighted<T>)>(0);
        let mut quota = Quota::new(turn, ROWS_PER_CHANGE * arrived.len());
        for event in arrived {
            if self.is_revising || self.waiting.first().is_some() {
                self.waiting.push(event);
            } else {
                self.apply(event.value, &mut quota)?;
            }
        }
        while !self.is_revising
            && !quota.is_spent()
            && let Some(event) = self.waiting.pop_if(|_| true)
        {
            self.apply(event.value, &mut quota)?;
        }
        Ok(())
    }

    /// The first copy is what crossed the shuffle. Others count against the quota, and wait once that is spent.
    fn apply(&mut self, (key, Weighted { row, weight }): (K, Weighted<T>), quota: &mut Quota) -> Result<()> {
        let (id, step) = (self.partitions.find_or_add(key), weight.signum());
        let mut left = weight;
        while left != step && !quota.is_spent() {
            quota.spend(self.scale.weigh(&row));
            self.apply_one(id, row.clone(), step)?;
            left -= step;
        }
        quota.spend(0);
        if left == step {
            return self.apply_one(id, row, step);
        }
        let rest = (self.partitions.key(id).clone(), Weighted { row, weight: left });
        self.waiting.push(Event::made(UNSTAMPED, rest));
        Ok(())
    }

    fn apply_one(&mut self, id: PartitionId, row: T, weight: i64) -> Result<()> {
        let (slot, is_new) = if weight > 0 {
            let (index, slot) = self.partitions.insert(id, row, Sent::Pending);
            let (rows, scratch) = self.partitions.open(id);
            self.function.note(&mut scratch.memo, index, &rows[index], weight);
            (slot, true)
        } else {
            // The last copy goes, so the pending ones are always the last.
            let (rows, scratch) = self.partitions.open(id);
            let last = rows.partition_point(|own| *own <= row).checked_sub(1);
            let index = last.filter(|&index| rows[index] == row).ok_or_else(never_came)?;
            self.function.note(&mut scratch.memo, index, &row, weight);
            let slot = self.partitions.unlist(id, index);
            (slot, *self.partitions.value(slot) != Sent::Pending)
        };
        let touched = &mut self.partitions.open(id).1.touched;
        if touched.is_empty() {
            self.stale.push_back(id);
        }
        touched.extend(is_new.then_some(slot));
        self.changes += 1;
        Ok(())
    }

    fn revise(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let quota = Quota::new(turn, ROWS_PER_CHANGE * std::mem::take(&mut self.changes));
        let mut output = Output { changes: Vec::new(), quota };
        while !output.quota.is_spent()
            && let Some(&id) = self.stale.front()
        {
            let (mut plan, mut uncut) = match self.plan.take() {
                Some(plan) => (plan, 0),
                None => self.begin(id, &mut output),
            };
            while (uncut > 0 || !output.quota.is_spent()) && self.go_on(id, &mut plan, &mut output, turn)? {
                uncut = uncut.saturating_sub(1);
            }
            if !plan.is_empty() || self.has_surplus(id) {
                self.plan = Some(plan);
                break;
            }
            if self.marks > 0 {
                self.marked.remove(self.partitions.key(id));
                self.marks -= 1;
            }
            self.function.rest(&mut self.partitions.open(id).1.memo);
            self.partitions.close_if_empty(id);
            self.stale.pop_front();
        }
        net(&mut output.changes);
        turn.emit(0, output.changes);
        Ok(())
    }

    /// Takes back the results of the rows that have gone. Gives a plan for the others, and how much of it is for this turn.
    fn begin(
        &mut self,
        id: PartitionId,
        output: &mut Output<(T::Row, F::Output)>,
    ) -> (VecDeque<Stretch>, usize) {
        let touched = std::mem::take(&mut self.partitions.open(id).1.touched);
        let uncut = UNCUT + ROWS_PER_CHANGE * touched.len();
        let (mut came, gone): (Vec<_>, Vec<_>) =
            touched.into_iter().partition(|&it| self.partitions.is_listed(it));
        let mut changes = Vec::with_capacity(came.len() + gone.len());
        for slot in gone {
            let (row, sent) = self.partitions.free(slot);
            if sent != Sent::Pending {
                output.send(&row, sent, -1, &self.scale);
                let index = self.partitions.get(id).partition_point(|own| *own <= row);
                changes.push(Changed { row, at: index..index });
            }
        }
        let has_lost_rows = !changes.is_empty();
        came.sort_unstable_by_key(|&slot| self.partitions.row(slot));
        for copies in came.chunk_by(|&a, &b| self.partitions.row(a) == self.partitions.row(b)) {
            let row = self.partitions.row(copies[0]).clone();
            let end = self.partitions.get(id).partition_point(|own| *own <= row);
            changes.push(Changed { row, at: end - copies.len()..end });
        }
        let (rows, scratch) = self.partitions.open(id);
        let mut affected = self.function.affected(&rows, &changes, &mut scratch.memo);
        affected.near.extend(changes.iter().map(|change| change.at.clone()));
        affected.near.extend(std::mem::take(&mut scratch.is_in_doubt).then_some(0..rows.end()));
        let mut plan = affected.stretches();
        if has_lost_rows && plan.iter().map(|stretch| stretch.rows.len()).sum::<usize>() > uncut {
            // The new rows may be the other halves of updates.
            let new = changes.into_iter().rev().filter(|change| !change.at.is_empty());
            new.for_each(|change| plan.push_front(Stretch { rows: change.at, is_steady: false }));
        }
        output.quota.spend(0);
        (plan, uncut)
    }

    /// Deals with one row. Says whether there was one.
    fn go_on(
        &mut self,
        id: PartitionId,
        plan: &mut VecDeque<Stretch>,
        output: &mut Output<(T::Row, F::Output)>,
        turn: &mut Turn<'_>,
    ) -> Result<bool> {
        if let Some(stretch) = plan.front_mut() {
            let is_same = self.update(id, stretch.rows.start, output, turn)?;
            stretch.rows.start += 1;
            if stretch.rows.is_empty() || (is_same && stretch.is_steady) {
                plan.pop_front();
            }
        } else if self.has_surplus(id) {
            self.partitions.remove(id, self.partitions.len(id) - 1);
        } else {
            return Ok(false);
        }
        output.quota.spend(0);
        Ok(true)
    }

    /// Says whether the row's result is known to be as it was.
    fn update(
        &mut self,
        id: PartitionId,
        index: usize,
        output: &mut Output<(T::Row, F::Output)>,
        turn: &mut Turn<'_>,
    ) -> Result<bool> {
        let slot = self.partitions.slot(id, index);
        let (rows, scratch) = self.partitions.open(id);
        let result = self.function.result(&rows, index, &mut scratch.memo);
        let new = match &result {
            Ok(result) => result.clone().map_or(Sent::Nothing, Sent::Result),
            Err(_) => Sent::DeadLetter,
        };
        if new == *self.partitions.value(slot) {
            return Ok(result.is_ok());
        }
        let old = self.partitions.replace(slot, new);
        let row = self.partitions.row(slot);
        output.send(row, old, -1, &self.scale);
        match result {
            Ok(result) => output.send(row, result.map_or(Sent::Nothing, Sent::Result), 1, &self.scale),
            Err(cause) => {
                output.quota.spend(self.scale.weigh(row));
                turn.reject(UNSTAMPED, row.row(), cause)?;
            }
        }
        Ok(false)
    }

    fn has_surplus(&self, id: PartitionId) -> bool {
        self.limit.is_some_and(|limit| limit.has_surplus(&self.partitions.get(id)))
    }
}

impl<R: Serialize, O: Serialize> Output<(R, O)> {
    fn send<T: Ordered<Row = R>>(&mut self, row: &T, sent: Sent<O>, weight: i64, scale: &Scale)
    where
        R: Clone,
    {
        if let Sent::Result(result) = sent {
            self.quota.spend(scale.weigh(row) + data::size_of(&result));
            self.changes.push(Event::made(UNSTAMPED, Weighted { row: (row.row().clone(), result), weight }));
        }
    }
}

#[cold]
fn never_came() -> Error {
    Error::failed(
        "a row was taken back that never came; what rows are partitioned and ordered by must depend on them alone",
    )
}

impl<K: Key, T: Ordered, F: Revise<T>> Operator for Revising<K, T, F> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.take_input(turn)?;
        let is_waiting = self.waiting.first().is_some();
        let is_last = has_ended(turn) && !is_waiting;
        if self.is_revising || turn.task.is_committing || is_last {
            self.revise(turn)?;
            self.is_revising = !self.stale.is_empty();
        }
        if self.is_revising || is_waiting || (is_last && !self.partitions.clear_some()) {
            for &id in self.stale.range(self.marks..) {
                self.marked.insert(self.partitions.key(id).clone(), ());
            }
            self.marks = self.stale.len();
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.partitions, &mut self.waiting, self.marked.table()]
    }

    fn restored(&mut self) -> Result<()> {
        self.waiting.iter().for_each(|(_, event)| self.scale.note(&event.value));
        for id in self.partitions.ids() {
            let (rows, scratch) = self.partitions.open(id);
            (0..rows.end()).for_each(|index| self.scale.note(&rows[index]));
            self.function.affected(&rows, &[], &mut scratch.memo);
        }
        for (id, slot) in self.partitions.unlisted() {
            self.partitions.open(id).1.touched.push(slot);
        }
        for (key, ()) in self.marked.iter() {
            let id = self.partitions.find_or_add(key.clone());
            self.partitions.open(id).1.is_in_doubt = true;
            self.stale.push_back(id);
        }
        (self.marks, self.is_revising) = (self.stale.len(), !self.stale.is_empty());
        Ok(())
    }
}
