use std::time::Duration;

use redbrook_core::{Error, Result};
use tokio::time::Instant;

use crate::later;

/// The timetable of a stop, and its cause if that is an error.
pub(super) struct Stop {
    allowed: Duration,
    began: Option<Instant>,
    error: Option<Error>,
}

impl Stop {
    pub(super) fn new(allowed: Duration) -> Self {
        Self { allowed, began: None, error: None }
    }

    /// Says whether this call began it.
    pub(super) fn begin(&mut self, now: Instant) -> bool {
        let first = self.began.is_none();
        self.began.get_or_insert(now);
        first
    }

    pub(super) fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// When handlers are dropped, which leaves time to give their messages back.
    pub(super) fn cut_off(&self) -> Option<Instant> {
        let reserve = (self.allowed / 5).min(Duration::from_secs(1));
        self.began.map(|began| later(began, self.allowed - reserve))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.began.map(|began| later(began, self.allowed))
    }

    pub(super) fn alarms(&self) -> impl Iterator<Item = Instant> + use<> {
        self.cut_off().into_iter().chain(self.deadline())
    }

    /// The first error is what the consumer returns. Later ones are logged.
    pub(super) fn note(&mut self, error: Error) {
        match self.error {
            None => self.error = Some(error),
            Some(_) => tracing::error!("while a consumer was stopping: {error}"),
        }
    }

    pub(super) fn into_result(self) -> Result<()> {
        self.error.map_or(Ok(()), Err)
    }
}
