use redbrook_core::Timestamp;
use tokio::time::Instant;

/// Processing time: the system's, or one that follows Tokio's from a given start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock(Option<(Timestamp, Instant)>);

impl Clock {
    pub(crate) fn starting_at(time: Timestamp) -> Self {
        Self(Some((time, Instant::now())))
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.0.map_or_else(Timestamp::now, |(time, started)| time + started.elapsed())
    }
}
