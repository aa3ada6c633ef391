//! The half of a grouping that runs after the shuffle: it keeps each group's accumulator, and sends how its row changes.
//!
//! What arrives waits until the next commit, so a group that changes often is sent once. A group's accumulator is
//! therefore always that of the row last sent, and the row need not be kept.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Result, Timestamp};

use super::{Counted, Counting, GroupBy};
use crate::Weighted;
use crate::aggregate::Aggregate;
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, Quota, Turn};
use crate::state::{Accumulators, KeyId, Sorted, Table};

/// With changes to so many groups, it does not wait for the commit.
const MOST_WAITING: usize = 4096;
/// How many are taken out at a time, so that their groups can be fetched ahead.
const TAKEN_TOGETHER: usize = 128;
/// How long an only group waits for a first record from an input that is busy. A row of no records is rarely wanted
/// before the real one, and a ratio of its counts would be a dead letter.
const PATIENCE: Duration = Duration::from_secs(2);

type Changes<R> = Vec<Event<Weighted<R>>>;
/// What a group gives, if there is one.
type Outcome<O> = Option<Result<O, Cause>>;

pub(crate) struct Merge<T, G: GroupBy<T>> {
    rules: Arc<Counting<G>>,
    groups: Accumulators<G::Key, (), Weighted<T>, Counting<G>>,
    /// What has yet to be merged into each group, with the stamp of one of its records. A commit stores only what
    /// it had no room to send.
    waiting: Sorted<G::Key, (), (Stamp, Counted<G::Accumulator>)>,
    /// The keys of `waiting`.
    queue: Vec<KeyId>,
    /// Whether it sends in every turn, until nothing waits.
    is_draining: bool,
    only_key: Option<G::Key>,
    patient_until: Option<Timestamp>,
}

impl<T: 'static, G: GroupBy<T>> Operator for Merge<T, G> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value: (key, partial), .. } in turn.take::<(G::Key, Counted<G::Accumulator>)>(0) {
            self.wait(key, stamp, partial);
        }
        self.start_only_group(turn);
        let has_ended = turn.watermark == Timestamp::MAX;
        // The halves of an update can lie in different slices of a batch.
        let is_crowded = self.queue.len() >= MOST_WAITING && !turn.task.is_mid_batch;
        if is_crowded || self.is_draining || has_ended || turn.task.is_committing {
            self.send(turn)?;
            self.is_draining = !self.queue.is_empty();
        }
        if self.is_draining || (has_ended && !self.groups.clear_some()) {
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.groups, &mut self.waiting]
    }

    fn restored(&mut self) -> Result<()> {
        self.queue = self.waiting.iter().map(|(id, ..)| id).collect();
        self.is_draining = !self.queue.is_empty();
        Ok(())
    }
}

impl<T, G: GroupBy<T>> Merge<T, G> {
    pub(crate) fn new(rules: Arc<Counting<G>>) -> Self {
        Self {
            groups: Accumulators::new(rules.clone()),
            waiting: Sorted::default(),
            queue: Vec::new(),
            is_draining: false,
            only_key: rules.0.only_key(),
            patient_until: None,
            rules,
        }
    }

    #[inline]
    fn wait(&mut self, key: G::Key, stamp: Stamp, partial: Counted<G::Accumulator>) {
        match self.waiting.get_mut(&key, &()) {
            Some((_, earlier)) => self.rules.merge(earlier, &partial),
            None => self.queue.push(self.waiting.add(None, key, (), (stamp, partial))),
        }
    }

    /// Sees to it that an only group gets a row, even if no record comes.
    fn start_only_group(&mut self, turn: &mut Turn<'_>) {
        let Some(key) = &self.only_key else { return };
        if !self.groups.is_empty() || !self.queue.is_empty() || turn.previous_watermark == Timestamp::MAX {
            return;
        }
        let (frontier, now) = (turn.requests.frontier, turn.task.now);
        let patient_until = *self.patient_until.get_or_insert(now + PATIENCE);
        if frontier.idle || frontier.has_ended() || now >= patient_until || turn.task.only_catches_up() {
            self.wait(key.clone(), Stamp::new(Timestamp::MIN, Stamp::NO_SPLIT, 0), self.rules.start());
        } else {
            turn.wake_at(patient_until);
        }
    }

    /// Merges as much of what waits as the turn has room for.
    fn send(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut quota = Quota::new(turn, if turn.task.is_committing { MOST_WAITING } else { 0 });
        let mut changes = Vec::new();
        while !self.queue.is_empty() && !quota.is_spent() {
            let ids = self.queue.drain(self.queue.len().saturating_sub(TAKEN_TOGETHER)..);
            let mut taken = Vec::from_iter(ids.filter_map(|id| self.waiting.remove_at(id, &()))).into_iter();
            while let Some((key, (stamp, partial))) = self.groups.next_of(&mut taken, |(key, _)| key) {
                if quota.is_spent() {
                    self.wait(key, stamp, partial);
                    continue;
                }
                let outputs = self.merge(&key, partial);
                quota.spend(outputs.iter().flatten().flatten().map(|it| self.rules.0.size_of(it)).sum());
                self.replace_row(&key, stamp, outputs, &mut changes, turn)?;
            }
        }
        turn.emit(0, changes);
        Ok(())
    }

    /// The group's output before and after, where there is a group.
    fn merge(&mut self, key: &G::Key, partial: Counted<G::Accumulator>) -> [Outcome<G::Output>; 2] {
        let (rules, stays) = (&*self.rules, self.only_key.is_some());
        let output = |group: &Counted<G::Accumulator>| (group.0 != 0 || stays).then(|| rules.finish(group));
        let id = self.groups.find(key);
        let Some((id, group)) = id.and_then(|id| Some((id, self.groups.get_mut_at(id, &())?))) else {
            let new = output(&partial);
            if new.is_some() {
                self.groups.add(None, key.clone(), (), partial);
            }
            return [None, new];
        };
        let old = output(group);
        rules.merge(group, &partial);
        let new = output(group);
        if new.is_none() {
            self.groups.remove_at(id, &());
        }
        [old, new]
    }

    /// A group is a dead letter when it begins to fail, and has no row until it stops.
    fn replace_row(
        &self,
        key: &G::Key,
        stamp: Stamp,
        outputs: [Outcome<G::Output>; 2],
        changes: &mut Changes<G::Row>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        if matches!(&outputs, [Some(Ok(old)), Some(Ok(new))] if old == new) {
            return Ok(());
        }
        let row = |output: Result<G::Output, Cause>| self.rules.0.row(key, &output?);
        let [old, new] = outputs.map(|output| output.map(row));
        let has_failed = matches!(old, Some(Err(_)));
        if let Some(Ok(old)) = old {
            changes.push(Event::made(stamp, Weighted::retracted(old)));
        }
        match new {
            Some(Ok(new)) => changes.push(Event::made(stamp, Weighted::added(new))),
            Some(Err(cause)) if !has_failed => turn.reject(stamp, &self.rules.0.describe(key), cause)?,
            _ => {}
        }
        Ok(())
    }
}
