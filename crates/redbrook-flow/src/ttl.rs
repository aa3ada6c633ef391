use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// One of a job's two kinds of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeDomain {
    /// The records' own times. It moves with the watermark, and alike on every run.
    Event,
    /// The worker's clock.
    Processing,
}

/// How long state lives after it was last written. Reading it does not extend that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl {
    pub(crate) domain: TimeDomain,
    pub(crate) duration: Duration,
}

impl Ttl {
    /// So long after the event time of the record that wrote it.
    pub const fn event_time(duration: Duration) -> Self {
        Self { domain: TimeDomain::Event, duration }
    }

    /// So long by the worker's clock, which also runs while the job is stopped.
    pub const fn processing_time(duration: Duration) -> Self {
        Self { domain: TimeDomain::Processing, duration }
    }
}

impl fmt::Display for TimeDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Event => "event time",
            Self::Processing => "processing time",
        })
    }
}
