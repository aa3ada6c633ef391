//! A folder as the [`Medium`] of a store.

use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::frame::Extent;
use super::head::Position;
use super::journal::Journal;
use super::loans::{Loans, MIN_LOAN_BYTES};
use crate::store::catalog::{Catalog, Change};
use crate::store::medium::{Durable, Medium, Payload, Purpose};

/// How much output is held on to, so as to know it again when it is posted. Its task holds it until then anyway.
const HELD_OUTPUT_BYTES: usize = 64 << 20;
/// How much of the inboxes is held on to, to spare their readers the disk.
const HELD_INBOX_BYTES: usize = 8 << 20;

pub(in crate::store) struct Disk {
    pub(super) catalog: Catalog<Stored>,
    pub(super) journal: Journal,
    loans: Loans,
    room_for_output: Arc<Semaphore>,
    room_for_inboxes: Arc<Semaphore>,
    /// The end of the last change that had to be durable at once.
    promised: Position,
}

/// A payload on disk. Its extents may be shared with others.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::store) struct Stored {
    pub(super) extents: Vec<Extent>,
    #[serde(skip)]
    held: Option<Arc<Held>>,
}

/// The loans of a payload's extents, in their order.
struct Held {
    parts: Vec<Bytes>,
    _room: OwnedSemaphorePermit,
}

impl Disk {
    pub(super) fn new(catalog: Catalog<Stored>, journal: Journal) -> Self {
        Self {
            catalog,
            promised: journal.end(),
            journal,
            loans: Loans::default(),
            room_for_output: Arc::new(Semaphore::new(HELD_OUTPUT_BYTES)),
            room_for_inboxes: Arc::new(Semaphore::new(HELD_INBOX_BYTES)),
        }
    }

    /// Does the work of one call, and replies when that is as durable as it must be.
    pub(super) fn call<R: Send + 'static>(
        &mut self,
        durable: Durable,
        work: impl FnOnce(&mut Self) -> Result<R>,
        reply: impl FnOnce(Result<R>) + Send + 'static,
    ) {
        let before = self.journal.end();
        match self.journal.syncer.check().and_then(|()| work(self)) {
            Ok(answer) if durable == Durable::Now => {
                if self.journal.end() != before {
                    self.promised = self.journal.end();
                }
                self.journal.syncer.after(self.promised, move |synced| reply(synced.map(|()| answer)));
            }
            outcome => reply(outcome),
        }
    }

    /// Writes the staged bytes, with no change to the catalog.
    pub(super) fn flush(journal: &mut Journal) -> Result<()> {
        journal.append(&[] as &[Change<Stored>])
    }

    fn place(&mut self, part: &Bytes) -> Extent {
        let known = self.loans.find(part).filter(|extent| self.journal.has_segment(extent.segment));
        known.unwrap_or_else(|| self.journal.stage(part.clone()))
    }
}

impl Medium for Disk {
    type Payload = Stored;

    const MAX_DEAD_LETTERS: u64 = u64::MAX;

    fn catalog(&self) -> &Catalog<Stored> {
        &self.catalog
    }

    fn stage(&mut self, mut parts: Vec<Bytes>, purpose: Purpose) -> Stored {
        parts.retain(|part| !part.is_empty());
        let extents = Vec::from_iter(parts.iter().map(|part| self.place(part)));
        let room = match purpose {
            Purpose::Outbox => Some(&self.room_for_output),
            Purpose::Inbox => Some(&self.room_for_inboxes),
            Purpose::Keeping => None,
        };
        let size = parts.iter().map(Bytes::len).sum::<usize>();
        let room = room.filter(|_| size >= MIN_LOAN_BYTES);
        let room = room.and_then(|room| room.clone().try_acquire_many_owned(size.try_into().ok()?).ok());
        let held = room.map(|_room| {
            let loans = parts.into_iter().zip(&extents).map(|(part, &extent)| self.loans.lend(part, extent));
            Arc::new(Held { parts: loans.collect(), _room })
        });
        Stored { extents, held }
    }

    fn apply(&mut self, change: Change<Stored>) -> Result<()> {
        self.journal.append(std::slice::from_ref(&change))?;
        self.catalog.apply(change)
    }

    fn load(&self, payload: &Stored) -> Result<Bytes> {
        if let Some([whole]) = payload.held.as_ref().map(|held| &held.parts[..]) {
            return Ok(whole.clone());
        }
        let mut bytes = Vec::with_capacity(payload.size());
        payload.extents.iter().try_for_each(|extent| self.journal.read(extent, &mut bytes))?;
        Ok(if let [whole] = payload.extents[..] {
            self.loans.lend(bytes.into(), whole)
        } else {
            bytes.into()
        })
    }
}

impl Payload for Stored {
    fn size(&self) -> usize {
        self.extents.iter().map(|extent| extent.len as usize).sum()
    }
}
