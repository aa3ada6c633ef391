//! The messages of one partition that a consumer holds.

use std::time::Duration;

use foldhash::HashMap;
use redbrook_core::broker::Delivery;
use tokio::time::Instant;

use crate::queue::ticket::Ticket;

#[derive(Default)]
pub(super) struct Holds {
    by_ticket: HashMap<Ticket, Hold>,
    last_receipt: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Hold {
    /// Tells this hold from an earlier one on the same entry.
    receipt: u64,
    renewed_at: Instant,
    /// Whether the server may have a tally for it, which an acknowledgement must clear.
    pub(super) has_tally: bool,
    /// Whether a verdict that ends it has been sent, so that it is no news if the entry is gone.
    pub(super) is_ending: bool,
}

/// One hold on an entry.
#[derive(Clone, Copy)]
pub(super) struct Grip {
    pub(super) ticket: Ticket,
    receipt: u64,
}

impl Grip {
    #[inline]
    pub(super) fn of(delivery: &Delivery) -> Option<Self> {
        Some(Self { ticket: Ticket::parse(&delivery.id).ok()?, receipt: delivery.receipt })
    }
}

impl Holds {
    /// Returns the receipt. After a long silence a consumer can claim what it still holds; then the hold goes on.
    #[inline]
    pub(super) fn begin(&mut self, ticket: Ticket, has_tally: bool, now: Instant) -> u64 {
        self.last_receipt += 1;
        let new = Hold { receipt: self.last_receipt, renewed_at: now, has_tally, is_ending: false };
        let hold = self.by_ticket.entry(ticket).or_insert(new);
        if hold.is_ending {
            *hold = new;
        }
        hold.has_tally |= has_tally;
        hold.receipt
    }

    #[inline]
    pub(super) fn get(&mut self, grip: Grip) -> Option<&mut Hold> {
        self.by_ticket.get_mut(&grip.ticket).filter(|hold| hold.receipt == grip.receipt)
    }

    #[inline]
    pub(super) fn end(&mut self, grip: Grip) {
        if self.get(grip).is_some() {
            self.by_ticket.remove(&grip.ticket);
        }
    }

    pub(super) fn is_older_than(&mut self, grip: Grip, age: Duration, now: Instant) -> bool {
        self.get(grip).is_some_and(|hold| now.duration_since(hold.renewed_at) >= age)
    }

    pub(super) fn renew(&mut self, grip: Grip, now: Instant) {
        if let Some(hold) = self.get(grip) {
            hold.renewed_at = now;
        }
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.by_ticket.keys()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_ticket.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.by_ticket.clear();
    }
}
