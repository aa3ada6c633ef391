use std::mem::take;
use std::sync::Arc;

use redbrook_core::broker::{Settlement, Verdict};

use super::backlog::Entry;

/// One topic's verdicts, on their way to the broker. One batch is sent at a time, and the next gathers meanwhile: a
/// quiet consumer settles at once, and a busy one in bulk. Batches are numbered from 1.
#[derive(Default)]
pub(super) struct Outbox {
    gathering: Vec<Settlement>,
    tickets: Vec<usize>,
    sent: u64,
    in_flight: Option<Summary>,
}

/// The holds that a batch ends.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) count: usize,
    pub(super) bytes: usize,
    pub(super) acked: u64,
    pub(super) dead_lettered: u64,
    pub(super) released: u64,
}

impl Outbox {
    /// Replaces the entry's earlier verdict, if that has not been sent.
    pub(super) fn push(&mut self, entry: &mut Entry, verdict: Verdict) {
        match entry.verdict_at {
            Some((batch, place)) if batch > self.sent => self.gathering[place].verdict = verdict,
            _ => {
                entry.verdict_at = Some((self.sent + 1, self.gathering.len()));
                self.gathering.push(Settlement { delivery: Arc::clone(&entry.delivery), verdict });
                self.tickets.push(entry.ticket);
            }
        }
    }

    /// The next batch and the tickets of the holds that it ends, unless one is in flight.
    pub(super) fn send(&mut self) -> Option<(Vec<Settlement>, Vec<usize>)> {
        if self.in_flight.is_some() || self.gathering.is_empty() {
            return None;
        }
        let (mut summary, mut ended) = (Summary::default(), Vec::with_capacity(self.tickets.len()));
        for (Settlement { delivery, verdict }, ticket) in self.gathering.iter().zip(self.tickets.drain(..)) {
            match verdict {
                Verdict::Hold(_) => continue,
                Verdict::Ack => summary.acked += 1,
                Verdict::DeadLetter { .. } => summary.dead_lettered += 1,
                Verdict::Release(_) => summary.released += 1,
                Verdict::Retry { .. } => {}
            }
            summary.count += 1;
            summary.bytes += delivery.message.size();
            ended.push(ticket);
        }
        self.sent += 1;
        self.in_flight = Some(summary);
        Some((take(&mut self.gathering), ended))
    }

    pub(super) fn confirm(&mut self) -> Summary {
        self.in_flight.take().unwrap_or_default()
    }

    /// The batch that has the latest verdict.
    pub(super) fn latest(&self) -> u64 {
        self.sent + u64::from(!self.gathering.is_empty())
    }

    pub(super) fn has_confirmed(&self, batch: u64) -> bool {
        batch + u64::from(self.in_flight.is_some()) <= self.sent
    }

    pub(super) fn is_idle(&self) -> bool {
        self.has_confirmed(self.latest())
    }
}
