use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::Timestamp;
use tokio::time::Instant;

/// Where processing time comes from.
#[derive(Clone, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    /// It follows Tokio's, and showed this time at this instant.
    Tokio(Timestamp, Instant),
    Manual(ManualClock),
}

impl Clock {
    pub(crate) fn now(&self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Tokio(time, started) => *time + started.elapsed(),
            Self::Manual(clock) => clock.now(),
        }
    }
}

/// For tests: a [clock](crate::Job::clock) that stands still until it is advanced. Clones share their time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<Timestamp>>);

impl ManualClock {
    /// One that shows `time`.
    pub fn at(time: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    /// The time that it shows.
    pub fn now(&self) -> Timestamp {
        *self.0.lock()
    }

    /// Moves it on. A job notices at its next [`commit_now`](crate::JobHandle::commit_now), if not before.
    pub fn advance(&self, by: Duration) {
        let mut time = self.0.lock();
        *time = *time + by;
    }
}
