//! Holds back the changes of a row that every row of the other side meets, such as a scalar subquery's.

use std::hash::Hash;
use std::time::Duration;

use redbrook_core::Timestamp;
use tokio::time::Instant;

use super::{Arrival, RIGHT};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::operators::contract::Turn;
use crate::state::{Bag, Table};

/// After a probe, changes wait so many times as long as it took. So probes get a quarter of the task's time at most, and
/// a change to a quiet job does not wait at all.
const PAUSE: u32 = 3;

/// A probe may have been held up, as by an outage, which says nothing about the next.
const LONGEST_PAUSE_PER_TURN: Duration = Duration::from_millis(10);

pub(super) struct Deferred<K, T> {
    /// The net change of each row.
    changes: Bag<K, T, Stamp>,
    /// The [`since`](crate::operators::contract::Context::since) of the oldest.
    since: u64,
    /// When the last were let go, and how many turns they have had, until they are dealt with.
    probing: Option<(Instant, u32)>,
    paused_until: Instant,
}

impl<K: Key, T: Data + Eq + Hash> Deferred<K, T> {
    pub(super) fn new() -> Self {
        Self { changes: Bag::default(), since: 0, probing: None, paused_until: Instant::now() }
    }

    fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Takes the changes that have arrived, and gives those that are due.
    pub(super) fn pass(&mut self, arrived: Vec<Arrival<K, T>>, turn: &Turn<'_>) -> Vec<Arrival<K, T>> {
        if self.is_empty() {
            self.since = turn.task.since;
        }
        for Event { stamp, value: (key, change), .. } in arrived {
            let Some(key) = key else { continue };
            match self.changes.find(&key, &change.row) {
                Some((id, weight, _)) => self.changes.set_weight(id, weight + change.weight),
                None => _ = self.changes.add(key, change, stamp),
            }
        }
        let is_due = || self.probing.is_none() && self.paused_until <= Instant::now();
        if self.is_empty() || !(turn.inputs[RIGHT].frontier.has_ended() || is_due()) {
            return Vec::new();
        }
        self.probing = Some((Instant::now(), 0));
        let ids = Vec::from_iter(self.changes.iter().map(|(id, _)| id));
        let due = ids.into_iter().filter_map(|id| self.changes.remove(id));
        due.map(|(key, change, stamp)| Event::made(stamp, (Some(key), change))).collect()
    }

    /// Ends a turn, after which a probe may be unfinished.
    pub(super) fn hold_back(&mut self, is_unfinished: bool, turn: &mut Turn<'_>) {
        if let Some((began, turns)) = self.probing {
            let turns = turns.saturating_add(1);
            self.paused_until =
                Instant::now() + (began.elapsed() * PAUSE).min(LONGEST_PAUSE_PER_TURN * turns);
            self.probing = is_unfinished.then_some((began, turns));
        }
        if !self.is_empty() {
            turn.more_to_come(Timestamp::MIN);
            (turn.requests.owes, turn.requests.owes_changes) = (Some(self.since), true);
            turn.wake_at(turn.task.now + self.paused_until.saturating_duration_since(Instant::now()));
        }
    }

    pub(super) fn table(&mut self) -> &mut dyn Table {
        &mut self.changes
    }
}
