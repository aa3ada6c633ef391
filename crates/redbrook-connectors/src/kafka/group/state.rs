//! What a member's threads and its callers share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redbrook_core::broker::{Delivery, Notice};
use redbrook_core::{Error, ErrorKind};
use tokio::sync::Notify;

use super::ledger::Ledger;
use super::polled::Polled;
use crate::kafka::metadata_client::Mark;
use crate::kafka::threads::lock;

/// The most that waits between librdkafka and the consumer, give or take one batch.
const MOST_WAITING: usize = 2048;
const MOST_WAITING_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    /// Wakes the poller: there is room, a partition has been settled, or the phase has changed.
    pub for_poller: Condvar,
    /// Wakes the committer: the phase has changed.
    pub for_committer: Condvar,
    /// Wakes a fetch.
    pub for_fetch: Notify,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Running,
    /// No fetch waits any more.
    Interrupted,
    /// The last offsets are being committed.
    Closing,
    /// Nobody is listening, and nothing more is committed.
    Dropped,
}

#[derive(Default)]
pub(super) struct State {
    pub phase: Phase,
    /// The partitions that the member has, by [number](super::Terms::lane).
    pub lanes: BTreeMap<u32, Lane>,
    /// Counts assignments.
    pub epoch: u64,
    pub notices: Vec<Notice>,
    pub trouble: Option<Error>,
    /// Whether the group's topic of replays exists.
    pub has_replays: bool,
    inbox: VecDeque<Polled>,
    inbox_bytes: usize,
}

pub(super) struct Lane {
    pub epoch: u64,
    pub ledger: Ledger,
    /// Messages that are fetched and not settled.
    pub held: usize,
    pub committed: Option<Mark>,
    pub is_leaving: bool,
}

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits on `signal` until `is_over`, or the member closes, or `limit` has passed.
    pub(super) fn wait(
        &self,
        signal: &Condvar,
        limit: Duration,
        is_over: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let goes_on = |state: &mut State| state.phase < Phase::Closing && !is_over(state);
        signal.wait_timeout_while(self.lock(), limit, goes_on).unwrap_or_else(PoisonError::into_inner).0
    }

    pub(super) fn enter(&self, phase: Phase) {
        let mut state = self.lock();
        state.phase = state.phase.max(phase);
        self.for_poller.notify_all();
        self.for_committer.notify_all();
        self.for_fetch.notify_one();
    }

    /// An error that stops the consumer is never replaced.
    pub(super) fn report(&self, error: Error) {
        let trouble = &mut self.lock().trouble;
        if trouble.as_ref().is_none_or(|known| known.kind() == ErrorKind::Unavailable) {
            *trouble = Some(error);
        }
        self.for_fetch.notify_one();
    }
}

impl State {
    /// Whether the inbox is filled to less than one part in `parts`.
    pub(super) fn has_room(&self, parts: usize) -> bool {
        self.inbox.len() < MOST_WAITING / parts && self.inbox_bytes < MOST_WAITING_BYTES / parts
    }

    pub(super) fn admit(&mut self, polled: Polled) {
        if self.lanes.get_mut(&polled.lane).is_some_and(|lane| lane.ledger.admit(polled.offset)) {
            self.inbox_bytes += polled.message.size();
            self.inbox.push_back(polled);
        }
    }

    pub(super) fn take(&mut self, limit: usize) -> Vec<Arc<Delivery>> {
        let mut taken = Vec::with_capacity(limit.min(self.inbox.len()));
        for polled in self.inbox.drain(..limit.min(self.inbox.len())) {
            self.inbox_bytes -= polled.message.size();
            if let Some(lane) = self.lanes.get_mut(&polled.lane) {
                lane.held += 1;
                taken.push(Arc::new(polled.into_delivery(lane.epoch)));
            }
        }
        taken
    }

    /// Drops what waits in the inbox for partitions that are leaving. Their ledgers keep it open.
    pub(super) fn drop_leaving(&mut self) {
        self.inbox.retain(|polled| self.lanes.get(&polled.lane).is_some_and(|lane| !lane.is_leaving));
        self.inbox_bytes = self.inbox.iter().map(|polled| polled.message.size()).sum();
    }

    /// Its partition, unless that has been lost since it was fetched.
    pub(super) fn lane_of(&mut self, delivery: &Delivery) -> Option<&mut Lane> {
        self.lanes.get_mut(&delivery.partition).filter(|lane| lane.epoch == delivery.epoch)
    }

    /// Ends the hold on a message, which stays open unless it `is_done`. Says whether a handover was waiting for that.
    pub(super) fn settle(&mut self, delivery: &Delivery, is_done: bool) -> bool {
        let Some(lane) = self.lane_of(delivery) else { return false };
        if !is_done || lane.ledger.finish(delivery.receipt) {
            lane.held = lane.held.saturating_sub(1);
        }
        lane.is_leaving && lane.held == 0
    }
}
