//! The batch being made, and the position after it.

use std::time::Duration;

use redbrook_core::source::Flow;
use redbrook_core::{Cause, Origin, Timestamp};
use tokio::sync::watch;
use tokio::time::Instant;

use super::contract::Unreadable;
use super::{Changes, ChangesPosition, Health, Phase};
use crate::database::Change;
use crate::database::change::batch;
use crate::reading::Outlet;

/// A lag beyond this is logged, this often.
const WORRYING_LAG: Duration = Duration::from_secs(60);

pub(super) struct Output {
    pub(super) position: ChangesPosition,
    pub(super) changes: Vec<Change>,
    unreadable: Vec<(Origin, Cause)>,
    size: usize,
    outlet: Outlet<Change, ChangesPosition>,
    limit: usize,
    batch_bytes: usize,
    max_record_size: usize,
    /// What the last batch said.
    given: Option<(ChangesPosition, Flow)>,
    health: watch::Sender<Health>,
    warned_at: Option<Instant>,
}

impl Output {
    pub(super) fn new(
        position: ChangesPosition,
        outlet: Outlet<Change, ChangesPosition>,
        source: &Changes,
        batch_bytes: usize,
    ) -> Self {
        let (health, max_record_size) = (source.health.clone(), source.max_record_size);
        let (changes, unreadable, size, given, warned_at) = Default::default();
        Self {
            position,
            changes,
            unreadable,
            size,
            limit: outlet.limit(),
            batch_bytes,
            max_record_size,
            outlet,
            given,
            health,
            warned_at,
        }
    }

    pub(super) fn push(&mut self, change: Result<Change, Unreadable>) {
        match change {
            Ok(change) => {
                self.size += change.size();
                self.changes.push(change);
            }
            Err(Unreadable { source, raw, cause }) => {
                self.size += raw.len();
                self.unreadable.push((Origin { place: source.place(), raw }, cause.into()));
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.changes.len() + self.unreadable.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.limit || self.size >= self.batch_bytes
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.health.send_modify(|health| health.phase = phase);
    }

    /// Gives the batch to the job, unless it would tell it nothing new.
    pub(super) async fn give(&mut self, flow: Flow) {
        self.position.is_last = flow == Flow::Ended;
        self.position.count(&mut self.changes);
        let news = Some((self.position.clone(), flow));
        if self.len() == 0 && self.given == news {
            return;
        }
        self.report(flow);
        let mut batch =
            batch(std::mem::take(&mut self.changes), self.position.clone(), flow, self.max_record_size);
        batch.unreadable.append(&mut self.unreadable);
        (self.size, self.given) = (0, news);
        self.outlet.give(batch).await;
        self.limit = self.outlet.limit();
    }

    fn report(&mut self, flow: Flow) {
        let health = match (flow, self.changes.last().filter(|change| !change.source.snapshot)) {
            (Flow::Behind, None) => return,
            (Flow::Behind, Some(Change { source, .. })) => {
                let lag = Timestamp::now().since(Timestamp::from_millis(source.ts_ms));
                if lag > WORRYING_LAG && self.warned_at.is_none_or(|at| at.elapsed() > WORRYING_LAG) {
                    tracing::warn!(
                        "the job is {} s behind its database, in {}",
                        lag.as_secs(),
                        source.place()
                    );
                    self.warned_at = Some(Instant::now());
                }
                Health { phase: Phase::CatchingUp, lag }
            }
            _ => Health { phase: Phase::CaughtUp, lag: Duration::ZERO },
        };
        self.health.send_replace(health);
    }
}
