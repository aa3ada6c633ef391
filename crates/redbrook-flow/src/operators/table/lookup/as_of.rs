//! Looks records up in a table as it stood at their event times.

use redbrook_core::{Result, Timestamp};

use super::{Row, STREAM, TABLE, Waiting, dequeue, queue};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, RESULTS_PER_TURN, Scale, Turn};
use crate::operators::table::update::Update;
use crate::state::{Queue, Sorted, Table, Timers};

pub(crate) struct AsOf<K, T, V, O> {
    row: Row<T, V, O>,
    /// Boxed, because a key's map takes room for eleven even when it has one.
    versions: Sorted<K, Stamp, Box<Update<V>>>,
    /// For each version, the time from which no record needs those before it.
    takeovers: Timers<K, Stamp>,
    scale: Scale,
    waiting: Waiting<K, T>,
}

impl<K: Key, T: Data, V: Data, O> AsOf<K, T, V, O> {
    pub(crate) fn new(row: Row<T, V, O>) -> Self {
        Self {
            row,
            versions: Sorted::default(),
            takeovers: Timers::default(),
            scale: Scale::default(),
            waiting: Queue::by_time(),
        }
    }

    fn look_up(&self, key: Option<&K>, event: Event<T>, quota: &mut Quota) -> Option<Event<O>> {
        let until = Stamp::last_at(event.stamp.time);
        let version = key.and_then(|key| self.versions.of(key)?.range(..=until).next_back());
        let found = version.and_then(|(_, version)| version.get());
        quota.spend(self.scale.weigh(&found));
        event.filter_map(|record| (self.row)(record, found))
    }

    /// Drops the versions before this one and, if it is a delete, this one too.
    fn take_over(&mut self, key: &K, stamp: Stamp) {
        while let Some((&first, version)) = self.versions.of(key).and_then(|versions| versions.first())
            && (first < stamp || (first == stamp && version.get().is_none()))
        {
            self.versions.remove(key, &first);
        }
    }
}

impl<K: Key, T: Data, V: Data, O: Send + 'static> Operator for AsOf<K, T, V, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value, .. } in turn.take::<(K, Update<V>)>(TABLE) {
            // If the stream went ahead while the table was idle, the update still counts for the records to come.
            self.takeovers.set(stamp.time, value.0.clone(), stamp);
            self.scale.note(&value.1);
            self.versions.insert(value.0, stamp, Box::new(value.1));
        }
        // The stream's own delay holds nothing up, unless the table is idle and goes by the stream's time.
        let known_until = turn.inputs[TABLE].frontier.watermark.max(turn.watermark);
        let is_known = |time| has_passed(known_until, time);

        let arrived = turn.take::<(Option<(K,)>, T)>(STREAM);
        let (mut quota, mut results) = (Quota::new(turn, arrived.len()), Vec::new());
        for event in arrived {
            let time = event.stamp.time;
            if time < turn.previous_watermark {
                turn.late(event.stamp, &event.value.1, turn.previous_watermark)?;
            } else if let Some((key, event)) =
                queue(&mut self.waiting, event, !is_known(time) || quota.is_spent())
            {
                results.extend(self.look_up(key.as_ref(), event, &mut quota));
            }
        }
        while let Some((key, event)) = dequeue(&mut self.waiting, |time| is_known(time) && !quota.is_spent())
        {
            results.extend(self.look_up(key.as_ref(), event, &mut quota));
        }
        turn.emit(0, results);
        if let Some(time) = self.waiting.first_time().filter(|&time| is_known(time)) {
            turn.unfinished(time);
            return Ok(());
        }

        // Whatever still waits is at or after the watermark, like all that is to come.
        let watermark = turn.watermark.min(turn.inputs[TABLE].frontier.watermark);
        let is_due = |takeovers: &Timers<K, Stamp>| {
            takeovers.earliest().is_some_and(|time| has_passed(watermark, time))
        };
        for _ in 0..RESULTS_PER_TURN {
            let due = is_due(&self.takeovers).then(|| self.takeovers.pop_due(watermark)).flatten();
            let Some((_, key, stamp)) = due else { break };
            self.take_over(&key, stamp);
        }
        if is_due(&self.takeovers) || (turn.requests.frontier.has_ended() && !self.versions.clear_some()) {
            turn.unfinished(Timestamp::MAX);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.versions, &mut self.takeovers, &mut self.waiting]
    }

    fn restored(&mut self) -> Result<()> {
        let versions = self.versions.iter().flat_map(|(.., versions)| versions.range(..));
        versions.for_each(|(_, version)| self.scale.note(version));
        Ok(())
    }
}
