//! The watermarks of a [pooled](redbrook_core::Source::is_pooled) source: one for each split, and the task's from those.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::{EventTime, SplitTime, Watermarks};
use crate::data::Data;
use crate::event::{Chunk, Event, Stamp};
use crate::frontier::Frontier;
use crate::operators::contract::{PoolLink, RESULTS_PER_TURN, SplitNews, Turn};
use crate::state::{Cell, Table, Values};

/// The place, among the step's tables, of the one with an entry for each split.
pub(crate) const SPLITS_TABLE: u8 = 1;

#[derive(Default)]
pub(super) struct PoolTimes<S> {
    /// A split that has had no record and no watermark needs no entry.
    splits: Values<u32, SplitTime<S>>,
    whole: Cell<PoolTime>,
    /// The splits that hold the watermark back, the same by their watermarks, and those that are at their ends by the
    /// start of their silence.
    active: HashMap<u32, Active>,
    by_watermark: BTreeSet<(Timestamp, u32)>,
    by_silence: BTreeSet<(Timestamp, u32)>,
    /// News of splits that have come to an end, with its epoch. It must not overtake their records in earlier steps.
    pending: HashMap<u32, (u64, SplitNews)>,
    pending_order: VecDeque<(u64, u32)>,
    /// The restored splits that this run has not told of yet.
    unheard: HashSet<u32>,
    /// The splits whose watermarks have moved in this turn.
    moved: Vec<(u32, Timestamp)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct PoolTime {
    frontier: Frontier,
    /// The highest watermark with which a split has gone idle.
    furthest: Timestamp,
}

impl Default for PoolTime {
    fn default() -> Self {
        Self { frontier: Frontier::START, furthest: Timestamp::MIN }
    }
}

struct Active {
    watermark: Timestamp,
    silent_since: Option<Timestamp>,
    is_gone: bool,
}

impl<S: Data + Default> PoolTimes<S> {
    pub(super) fn tables(&mut self) -> [&mut dyn Table; 2] {
        [self.splits.table(), &mut self.whole]
    }

    pub(super) fn restored(&mut self) {
        let restored = Vec::from_iter(self.splits.iter().map(|(&split, time)| (split, time.frontier)));
        for (split, Frontier { watermark, idle }) in restored {
            self.unheard.insert(split);
            match idle {
                true => self.note_idle(watermark),
                false => self.activate(split, watermark),
            }
        }
    }

    pub(super) fn run<T, W>(
        &mut self,
        rules: &EventTime<T, W>,
        turn: &mut Turn<'_>,
        link: &mut PoolLink,
    ) -> Result<()>
    where
        T: Serialize + Send + 'static,
        W: Watermarks<T, State = S>,
    {
        self.hear(link, turn.task.job_watermark);
        self.assign(rules, turn, link)?;
        let input = turn.inputs[0].frontier;
        let is_done = match input.has_ended() {
            true => self.splits.clear_some(),
            false => {
                let silent_enough = turn.task.silent_until.min(turn.task.now) - rules.idle_after;
                self.settle(link, turn.task.now) && (!link.is_listed || self.let_go_idle(silent_enough))
            }
        };
        if !input.has_ended() {
            turn.requests.frontier = self.frontier(rules, turn, link.is_listed);
        }
        if !is_done {
            turn.unfinished(self.whole.get().frontier.watermark);
        }
        if *link.clock.get_or_insert(turn.node) == turn.node {
            link.watermarks.append(&mut self.moved);
            link.slowest = self.by_watermark.first().copied();
        }
        self.moved.clear();
        Ok(())
    }

    fn hear(&mut self, link: &PoolLink, job_watermark: Timestamp) {
        for &(split, news) in &link.news {
            self.unheard.remove(&split);
            match news {
                SplitNews::Behind => self.wake(split, job_watermark),
                SplitNews::CaughtUp(_) if self.splits.get(&split).is_none() => {
                    self.wake(split, job_watermark);
                    self.postpone(split, link.epoch, news);
                }
                _ => self.postpone(split, link.epoch, news),
            }
            // The feed will not tell of an ended split after a restart, and its records may still be on their way here.
            if news == SplitNews::Ended && link.held_since.is_some() && self.active.contains_key(&split) {
                self.edit(split, |_| {});
            }
        }
        if link.is_listed && self.unheard.capacity() > 0 {
            for split in std::mem::take(&mut self.unheard) {
                self.postpone(split, link.epoch, SplitNews::Gone);
            }
        }
    }

    fn postpone(&mut self, split: u32, epoch: u64, news: SplitNews) {
        self.pending.insert(split, (epoch, news));
        self.pending_order.push_back((epoch, split));
    }

    /// A new split takes up the job's watermark, as one does that was idle.
    fn wake(&mut self, split: u32, job_watermark: Timestamp) {
        self.pending.remove(&split);
        let watermark = match self.active.get(&split) {
            Some(active) => active.watermark,
            None if job_watermark == Timestamp::MIN && self.splits.get(&split).is_none() => Timestamp::MIN,
            None => self.edit(split, |time| {
                time.wake(job_watermark);
                time.frontier.watermark
            }),
        };
        self.activate(split, watermark);
    }

    /// An async step before this one mixes the batches of several splits.
    fn assign<T, W>(&mut self, rules: &EventTime<T, W>, turn: &mut Turn<'_>, link: &PoolLink) -> Result<()>
    where
        T: Serialize + Send + 'static,
        W: Watermarks<T, State = S>,
    {
        let (mut events, mut timed) = (turn.take::<T>(0), Vec::<Event<T>>::new());
        while let Some(Stamp { split: number, position, .. }) = events.first().map(|event| event.stamp) {
            let run = events.iter().take_while(|event| event.stamp.split == number).count();
            let rest = events.split_off(run);
            turn.inputs[0].records = Some(Chunk::new(std::mem::replace(&mut events, rest)));
            let split = number.wrapping_sub(link.first_number);
            // Records that waited in an earlier step through a restart can come before the news of their split.
            if !link.is_listed && position < Stamp::FIRST_REPLAYED && !self.active.contains_key(&split) {
                self.wake(split, turn.task.job_watermark);
                self.unheard.insert(split);
            }
            if self.active.contains_key(&split) {
                let watermark =
                    self.edit(split, |time| time.assign(rules, turn).map(|()| time.frontier.watermark))?;
                self.advance(split, watermark);
            } else {
                // These are replayed dead letters, of a split that is idle or no longer there.
                let mut time = SplitTime::default();
                time.wake(turn.task.job_watermark);
                time.assign(rules, turn)?;
            }
            match turn.outputs[0].take().map(Chunk::into_events) {
                Some(passed) if timed.is_empty() => timed = passed,
                passed => timed.extend(passed.into_iter().flatten()),
            }
        }
        turn.emit(0, timed);
        Ok(())
    }

    /// Acts on a turn's worth of the pending news whose time has come. Says whether that was all.
    fn settle(&mut self, link: &PoolLink, now: Timestamp) -> bool {
        for _ in 0..RESULTS_PER_TURN {
            let is_due = |(epoch, _): &mut (u64, u32)| link.held_since.is_none_or(|held| held > *epoch);
            let Some((epoch, split)) = self.pending_order.pop_front_if(is_due) else { return true };
            let Some(&(_, news)) = self.pending.get(&split).filter(|(latest, _)| *latest == epoch) else {
                continue;
            };
            self.pending.remove(&split);
            match (news, self.active.get(&split)) {
                (SplitNews::CaughtUp(since), Some(_)) => self.rest(split, since, false, now),
                (SplitNews::CaughtUp(_) | SplitNews::Behind, _) => {}
                // The next file may be only moments away, so one that is deleted holds the watermark as long as any.
                (SplitNews::Gone, Some(active)) => self.rest(split, active.silent_since, true, now),
                (SplitNews::Gone | SplitNews::Ended, _) => {
                    self.deactivate(split);
                    self.splits.remove(&split);
                }
            }
        }
        false
    }

    fn rest(&mut self, split: u32, since: Option<Timestamp>, is_gone: bool, now: Timestamp) {
        let (watermark, found_silent) = self.edit(split, |time| {
            let found_silent = time.rest(now);
            (time.frontier.watermark, found_silent)
        });
        let since = since.unwrap_or(found_silent);
        self.activate(split, watermark);
        self.active.insert(split, Active { watermark, silent_since: Some(since), is_gone });
        self.by_silence.insert((since, split));
    }

    /// Lets a turn's worth of the splits that have been silent since `time` go idle. Says whether that was all.
    fn let_go_idle(&mut self, time: Timestamp) -> bool {
        for _ in 0..RESULTS_PER_TURN {
            let Some(&(_, split)) = self.by_silence.first().filter(|(since, _)| *since <= time) else {
                return true;
            };
            let Some(Active { watermark, is_gone, .. }) = self.deactivate(split) else { continue };
            self.note_idle(watermark);
            match is_gone {
                true => drop(self.splits.remove(&split)),
                false => self.edit(split, |time| time.frontier.idle = true),
            }
        }
        false
    }

    fn frontier<T, W>(&mut self, rules: &EventTime<T, W>, turn: &Turn<'_>, is_listed: bool) -> Frontier {
        let PoolTime { frontier: last, furthest } = *self.whole.get();
        let frontier = match self.by_watermark.first() {
            _ if !is_listed && last.idle => {
                Frontier { watermark: last.watermark.max(turn.task.job_watermark), idle: false }
            }
            _ if !is_listed => last,
            Some(&(watermark, _)) => Frontier { watermark, idle: false },
            None => {
                let mut frontier =
                    Frontier { watermark: last.watermark.max(furthest), ..turn.inputs[0].frontier };
                if frontier.idle && rules.advance_when_idle {
                    let clock = turn.task.silent_until.min(turn.task.now);
                    frontier.watermark = frontier.watermark.max(clock - rules.max_delay);
                }
                frontier
            }
        };
        if frontier != last {
            self.whole.get_mut().frontier = frontier;
        }
        frontier
    }

    fn edit<R>(&mut self, split: u32, edit: impl FnOnce(&mut SplitTime<S>) -> R) -> R {
        let mut time = self.splits.remove(&split).unwrap_or_default();
        let outcome = edit(&mut time);
        self.splits.insert(split, time);
        outcome
    }

    fn note_idle(&mut self, watermark: Timestamp) {
        if watermark > self.whole.get().furthest {
            self.whole.get_mut().furthest = watermark;
        }
    }

    /// Makes a split one that holds the watermark, and is not silent.
    fn activate(&mut self, split: u32, watermark: Timestamp) {
        self.deactivate(split);
        self.active.insert(split, Active { watermark, silent_since: None, is_gone: false });
        self.by_watermark.insert((watermark, split));
        self.moved.push((split, watermark));
    }

    fn advance(&mut self, split: u32, watermark: Timestamp) {
        if let Some(active) = self.active.get_mut(&split).filter(|active| active.watermark != watermark) {
            self.by_watermark.remove(&(std::mem::replace(&mut active.watermark, watermark), split));
            self.by_watermark.insert((watermark, split));
            self.moved.push((split, watermark));
        }
    }

    fn deactivate(&mut self, split: u32) -> Option<Active> {
        let active = self.active.remove(&split)?;
        self.by_watermark.remove(&(active.watermark, split));
        if let Some(since) = active.silent_since {
            self.by_silence.remove(&(since, split));
        }
        Some(active)
    }
}
