//! What a consumer knows of one partition.

use std::sync::{Mutex, MutexGuard};

use redbrook_core::broker::Notice;
use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Member;
use super::holds::Holds;
use crate::entries::{EntryId, Pager};
use crate::queue::BATCH;
use crate::queue::scripts::Place;
use crate::script::millis;
use crate::server::lock;

pub(super) struct Partition {
    pub(super) index: u32,
    pub(super) place: Place,
    /// Where the group starts again if it vanishes.
    origin: EntryId,
    /// Held through each call that can gain or lose the lease, so that their replies are applied in order.
    pub(super) turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

pub(super) struct State {
    index: u32,
    pub(super) holds: Holds,
    pub(super) notices: Vec<Notice>,
    pub(super) backlog: Option<Backlog>,
    /// Whether the stream may have entries that the group has not read.
    pub(super) is_unread: bool,
    /// When to run `look.lua` next. `None` is at once.
    pub(super) look_at: Option<Instant>,
    /// The group has read at least this far.
    pub(super) delivered: EntryId,
    /// The last ring of the bell that a look has answered.
    pub(super) rung: EntryId,
    pub(super) pager: Pager,
    pub(super) lease: Option<Lease>,
    pub(super) epoch: u64,
    has_passed_on_stop: bool,
}

/// Why entries may be pending for this consumer that it does not hold.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Backlog {
    /// An earlier consumer of this name, or an earlier owner, left them.
    Inherited,
    /// The reply that brought them was lost.
    Unseen,
}

/// An ordered group's partition, in this consumer's hands.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    /// No later than the server ends it, unless it is renewed.
    pub(super) until: Instant,
    pub(super) is_yielding: bool,
}

/// What `member.lua` and `look.lua` report.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    stop: bool,
    dealt: bool,
    owns: bool,
    gained: bool,
    pub(super) backlog: bool,
    pub(super) unread: bool,
    pub(super) delivered: String,
    pub(super) rung: String,
    pub(super) look_in: u64,
}

impl Status {
    pub(super) fn read(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(Error::failed)
    }
}

impl Partition {
    pub(super) fn new(index: u32, place: Place, origin: EntryId) -> Self {
        let state = State {
            index,
            holds: Holds::default(),
            notices: Vec::new(),
            backlog: Some(Backlog::Inherited),
            is_unread: false,
            look_at: None,
            delivered: EntryId::default(),
            rung: EntryId::default(),
            pager: Pager::new(BATCH),
            lease: None,
            epoch: 0,
            has_passed_on_stop: false,
        };
        Self { index, place, origin, turn: Default::default(), state: Mutex::new(state) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The options of `member.lua`.
    pub(super) fn introduction(&self, member: &Member, state: &State) -> Value {
        json!({
            "consumer": member.membership.consumer,
            "session": member.session,
            "claim_after": millis(member.claim_after),
            "ordered": member.membership.ordered,
            "partition": self.index,
            "origin": self.origin.to_string(),
            "epoch": state.lease.map(|_| state.epoch),
        })
    }
}

impl State {
    pub(super) fn may_read(&self, is_ordered: bool) -> bool {
        !is_ordered || self.lease.is_some_and(|lease| !lease.is_yielding)
    }

    pub(super) fn is_yielding(&self) -> bool {
        self.lease.is_some_and(|lease| lease.is_yielding)
    }

    /// Takes in the reply to a call, which has kept the consumer alive `until` then.
    pub(super) fn heed(&mut self, status: &Status, until: Instant) {
        if status.stop && !std::mem::replace(&mut self.has_passed_on_stop, true) {
            self.notices.push(Notice::Stop);
        }
        if !status.owns {
            self.lose_lease();
        }
        if status.gained {
            self.epoch += 1;
            self.lease = Some(Lease { until, is_yielding: false });
            self.backlog = Some(Backlog::Inherited);
        }
        if let Some(lease) = &mut self.lease {
            lease.until = until;
            if !status.dealt && !std::mem::replace(&mut lease.is_yielding, true) {
                self.notices.push(Notice::Yield { partition: self.index, epoch: self.epoch });
            }
        }
    }

    pub(super) fn lose_lease(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        if !(lease.is_yielding && self.holds.is_empty()) {
            self.notices.push(Notice::Revoked { partition: self.index, epoch: self.epoch });
        }
        self.holds.clear();
        (self.is_unread, self.look_at) = (false, None);
    }

    /// After a failed call, which may have taken entries.
    pub(super) fn doubt(&mut self) {
        self.backlog.get_or_insert(Backlog::Unseen);
        (self.is_unread, self.look_at) = (false, None);
    }

    pub(super) fn report_skipped(&mut self, stream: &str, count: u64) {
        if count > 0 {
            let detail = format!("entries of the stream {stream}, trimmed before they were read");
            self.notices.push(Notice::Lost { count, detail });
        }
    }

    pub(super) fn report_lost(&mut self, stream: &str, tickets: &[String]) {
        let which = match tickets {
            [] => return,
            [only] => only.clone(),
            [first, .., last] => format!("{first} to {last}"),
        };
        let detail = format!("{which} of the stream {stream}, trimmed or deleted while pending");
        self.notices.push(Notice::Lost { count: tickets.len() as u64, detail });
    }
}
