use std::hash::Hash;
use std::sync::Arc;

use redbrook_core::{Error, Result, Timestamp};

use super::deferred::Deferred;
use super::probe::Sides;
use super::results::Results;
use super::side::Side;
use super::work::Work;
use super::{Arrival, LEFT, RIGHT, Rules};
use crate::data::{Data, Key};
use crate::operators::contract::{Operator, Turn};
use crate::state::{ByGroup, Table};

/// About the most that one row may make with the changes of one probe, since that cannot be spread over turns.
const LARGEST_STEP: usize = 16 << 20;

pub(crate) struct HashJoin<K, T, O> {
    rules: Arc<Rules<T, O>>,
    work: Work<K, T>,
    /// The slices so far of a batch that can take rows back. The other half of an update may be in the next.
    slices: [Vec<Arrival<K, T>>; 2],
    deferred: Deferred<K, T>,
    /// The input whose end let the other's rows be dropped.
    ended: ByGroup<usize>,
    /// The bytes of the largest row that it has seen.
    largest: usize,
}

impl<K: Key, T: Data + Clone + Eq + Hash, O: Send + 'static> HashJoin<K, T, O> {
    pub(crate) fn new(rules: Arc<Rules<T, O>>) -> Self {
        let held = [LEFT, RIGHT].map(|side| Side::new(rules.changes[side] || rules.kind.is_distinct(side)));
        let work = Work::new(Sides { held, is_needed: [true; 2] });
        let (slices, ended) = Default::default();
        Self { rules, work, slices, deferred: Deferred::new(), ended, largest: 0 }
    }

    /// The changes to one side that are to be dealt with now.
    fn take(&mut self, side: usize, turn: &mut Turn<'_>) -> Result<Vec<Arrival<K, T>>> {
        self.largest = self.largest.max(turn.inputs[side].records.as_ref().map_or(0, |chunk| chunk.largest));
        let mut arrived: Vec<Arrival<K, T>> = turn.take(side);
        self.refuse_after_end(side, &arrived, turn.step)?;
        if !self.rules.changes[side] {
            return Ok(arrived);
        }
        if turn.task.is_mid_batch || !self.slices[side].is_empty() {
            self.slices[side].append(&mut arrived);
            if turn.task.is_mid_batch {
                return Ok(arrived);
            }
            arrived = std::mem::take(&mut self.slices[side]);
        }
        Ok(if side == RIGHT && self.rules.is_scalar { self.deferred.pass(arrived, turn) } else { arrived })
    }

    /// An upgrade can give more files to a source that had ended.
    fn refuse_after_end(&self, side: usize, arrived: &[Arrival<K, T>], step: &str) -> Result<()> {
        let is_marked = !arrived.is_empty() && self.ended.any().is_some_and(|ended| *ended == side);
        for key in arrived.iter().take_while(|_| is_marked).filter_map(|event| event.value.0.as_ref()) {
            if self.ended.of(key)? == Some(&side) {
                return Err(Error::failed(format!(
                    "the {} input of step {step} has new rows after it had ended, and the rows that they would meet \
                     were dropped then; reset the job to read both inputs again",
                    ["left", "right"][side]
                )));
            }
        }
        Ok(())
    }

    /// Drops the rows that nothing will probe any more. Says whether none of them is left.
    fn drop_unneeded(&mut self, turn: &Turn<'_>) -> bool {
        let (sides, has_ended) =
            (&mut self.work.sides, [LEFT, RIGHT].map(|it| turn.inputs[it].frontier.has_ended()));
        let mut is_done = true;
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            // Only its own rows tell a distinct side which of its changes count.
            if has_ended[other] && (has_ended[side] || !self.rules.kind.is_distinct(side)) {
                if std::mem::take(&mut sides.is_needed[side]) && !has_ended[side] {
                    self.ended.set(turn.task.groups.clone(), other);
                }
                is_done &= sides.held[side].clear_some();
            }
        }
        if has_ended == [true; 2] {
            self.ended.clear();
        }
        is_done
    }
}

impl<K: Key, T: Data + Clone + Eq + Hash, O: Send + 'static> Operator for HashJoin<K, T, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let (left, right) = (self.take(LEFT, turn)?, self.take(RIGHT, turn)?);
        let most = (LARGEST_STEP / self.largest.max(1)).max(2);
        let mut results = Results::new(&self.rules, turn, left.len() + right.len(), self.largest);
        self.work.resume(&mut results)?;
        // Most joins keep left rows that have no partner, and fewer of them have none this way round.
        self.work.take_on(RIGHT, right, most, &mut results)?;
        self.work.take_on(LEFT, left, most, &mut results)?;
        results.emit();

        self.deferred.hold_back(self.work.is_unfinished(), turn);
        if self.work.is_unfinished() || (!turn.task.is_mid_batch && !self.drop_unneeded(turn)) {
            turn.unfinished(Timestamp::MIN);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let mut tables = self.work.tables();
        tables.extend([self.deferred.table(), self.ended.table()]);
        tables
    }

    fn restored(&mut self) -> Result<()> {
        self.largest = self.work.largest();
        Ok(())
    }
}
