use std::collections::{BTreeMap, HashMap};

use redbrook_core::broker::{Delivery, Tally};
use tokio::time::Instant;

use super::topic::{Log, Stored};

/// How far one group is with one partition.
#[derive(Default)]
pub(super) struct Progress {
    /// The offset of the first unread message.
    next: u64,
    /// By offset: those that were fetched, and are to be fetched again at once.
    returned: BTreeMap<u64, Pending>,
    /// By due time and offset.
    retries: BTreeMap<(Instant, u64), Pending>,
    /// By offset, with their holders.
    held: HashMap<u64, (u64, Pending)>,
    /// In an ordered group, the member that has the partition, and whether it has been asked to give it up.
    pub(super) owner: Option<u64>,
    pub(super) yielding: bool,
    pub(super) epoch: u64,
}

/// A message that the group has read, but is not done with.
pub(super) struct Pending {
    pub(super) tally: Tally,
    /// A replayed dead letter, which needs nothing from the log.
    pub(super) replayed: Option<Stored>,
}

impl Progress {
    pub(super) fn at(next: u64) -> Self {
        Self { next, ..Self::default() }
    }

    /// Gives `member` its next message, and counts in `lost` those before it that were trimmed away.
    pub(super) fn take(&mut self, log: &Log, member: u64, lost: &mut u64) -> Option<Delivery> {
        *lost += log.first.saturating_sub(self.next);
        self.next = self.next.max(log.first);
        loop {
            let (offset, pending) = self.returned.pop_first().or_else(|| {
                log.get(self.next)?;
                self.next += 1;
                Some((self.next - 1, Pending { tally: Tally::FIRST, replayed: None }))
            })?;
            let Some(stored) = pending.replayed.as_ref().or_else(|| log.get(offset)) else {
                *lost += 1;
                continue;
            };
            let mut delivery = Delivery::new(offset.to_string(), stored.message.clone());
            (delivery.receipt, delivery.epoch) = (offset, self.epoch);
            (delivery.tally, delivery.published_at) = (pending.tally, Some(stored.at));
            self.held.insert(offset, (member, pending));
            return Some(delivery);
        }
    }

    /// The record of `delivery`, if `member` still holds it.
    pub(super) fn held_by(&mut self, member: u64, delivery: &Delivery) -> Option<&mut Pending> {
        let (holder, pending) = self.held.get_mut(&delivery.receipt)?;
        (*holder == member && delivery.epoch == self.epoch).then_some(pending)
    }

    pub(super) fn end_hold(&mut self, offset: u64) -> Option<Pending> {
        self.held.remove(&offset).map(|(_, pending)| pending)
    }

    pub(super) fn give_back(&mut self, offset: u64, pending: Pending, due: Option<Instant>) {
        match due {
            Some(due) => self.retries.insert((due, offset), pending),
            None => self.returned.insert(offset, pending),
        };
    }

    /// Takes everything from a member that is gone or silent.
    pub(super) fn abandon(&mut self, member: u64) {
        for (offset, (_, pending)) in self.held.extract_if(|_, (holder, _)| *holder == member) {
            self.returned.insert(offset, Pending { tally: pending.tally.abandoned(), ..pending });
        }
        self.owner = self.owner.filter(|&owner| owner != member);
    }

    pub(super) fn wake(&mut self, now: Instant) {
        while let Some(first) = self.retries.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, offset), pending) = first.remove_entry();
            self.returned.insert(offset, pending);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.retries.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn is_empty(&self, log: &Log) -> bool {
        self.next >= log.end() && self.returned.is_empty() && self.retries.is_empty() && !self.holds_any()
    }
}
