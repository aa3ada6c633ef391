use std::collections::hash_map::Entry as Place;
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use redbrook_core::broker::{Delivery, Tally};
use tokio::time::Instant;

use super::Order;

/// A held message that has no final verdict yet.
pub(super) struct Entry {
    /// Its place in the link's list of what is held.
    pub(super) ticket: usize,
    pub(super) delivery: Arc<Delivery>,
    /// What the broker has, or is about to have, on record.
    pub(super) tally: Tally,
    /// See [`Attempt::excused`](super::attempt::Attempt::excused).
    pub(super) excused: u32,
    pub(super) arrived: Instant,
    /// The outbox's batch that has its latest verdict, and the place in that batch.
    pub(super) verdict_at: Option<(u64, usize)>,
}

/// Messages that must wait for one another.
#[derive(PartialEq, Eq, Hash)]
enum Lane {
    Key(Bytes),
    Partition(u32),
}

/// The messages of one topic that are waiting to start.
pub(super) struct Backlog {
    order: Order,
    ready: VecDeque<Entry>,
    /// A lane is here while its first message is ready, running or resting. These are the ones behind that.
    lanes: HashMap<Lane, VecDeque<Entry>>,
    /// Waiting for a retry, by due time and ticket.
    resting: BTreeMap<(Instant, usize), Entry>,
}

impl Backlog {
    pub(super) fn new(order: Order) -> Self {
        Self { order, ready: VecDeque::new(), lanes: HashMap::default(), resting: BTreeMap::new() }
    }

    pub(super) fn ready(&self) -> &VecDeque<Entry> {
        &self.ready
    }

    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(&mut Entry) -> bool) -> Option<Entry> {
        self.ready.pop_front_if(wanted)
    }

    pub(super) fn admit(&mut self, entry: Entry) {
        match self.lane_of(&entry).map(|lane| self.lanes.entry(lane)) {
            Some(Place::Occupied(lane)) => return lane.into_mut().push_back(entry),
            Some(Place::Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.ready.push_back(entry);
    }

    /// Lets the message behind `entry`, which was the first of its lane, have its turn.
    pub(super) fn advance(&mut self, entry: &Entry) {
        let Some(lane) = self.lane_of(entry) else { return };
        // Put back under this message's copy of the key, since an old copy would keep its whole reply alive.
        let Some(mut behind) = self.lanes.remove(&lane) else { return };
        if let Some(next) = behind.pop_front() {
            self.ready.push_back(next);
            self.lanes.insert(lane, behind);
        }
    }

    /// Takes `entry` back until `due`. It keeps its turn.
    pub(super) fn rest(&mut self, entry: Entry, due: Instant) {
        self.resting.insert((due, entry.ticket), entry);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.resting.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn wake(&mut self, now: Instant) {
        while let Some(first) = self.resting.first_entry().filter(|first| first.key().0 <= now) {
            self.ready.push_back(first.remove());
        }
    }

    /// Takes out the waiting messages that are `unwanted`, the first of each lane before those behind it.
    pub(super) fn withdraw(&mut self, unwanted: impl Fn(&Delivery) -> bool) -> Vec<Entry> {
        let split = |queue: &mut VecDeque<Entry>| {
            let (out, kept): (VecDeque<_>, _) =
                take(queue).into_iter().partition(|entry: &Entry| unwanted(&entry.delivery));
            *queue = kept;
            out
        };
        let behind: Vec<_> = self.lanes.values_mut().flat_map(split).collect();
        let resting = self.resting.extract_if(.., |_, entry| unwanted(&entry.delivery));
        let mut withdrawn: Vec<_> = resting.map(|(_, entry)| entry).chain(split(&mut self.ready)).collect();
        withdrawn.iter().for_each(|first| self.advance(first));
        withdrawn.extend(behind);
        withdrawn
    }

    fn lane_of(&self, entry: &Entry) -> Option<Lane> {
        match self.order {
            Order::Any => None,
            Order::Key => entry.delivery.message.key.clone().map(Lane::Key),
            Order::Partition => Some(Lane::Partition(entry.delivery.partition)),
        }
    }
}
