use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::stream::Stream;

/// One of a job's two kinds of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeDomain {
    /// The records' own times. It moves with the watermark, and alike on every run.
    Event,
    /// The worker's clock.
    Processing,
}

/// How long state lives after it was last written. Reading it does not lengthen its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl {
    pub(crate) domain: TimeDomain,
    pub(crate) life: Duration,
}

impl Ttl {
    /// So long after the event time of the record that wrote it.
    pub const fn event_time(life: Duration) -> Self {
        Self { domain: TimeDomain::Event, life }
    }

    /// So long by the worker's clock, which also runs while the job is stopped.
    pub const fn processing_time(life: Duration) -> Self {
        Self { domain: TimeDomain::Processing, life }
    }

    /// Refuses a TTL that the state of `what` cannot have on this stream.
    pub(crate) fn check<T: Send + 'static>(self, what: &str, stream: &Stream<T>) {
        if self.life < Duration::from_micros(1) {
            stream.refuse(format!("the TTL of {what} is {:?}; it must be at least 1µs", self.life));
        }
        if self.domain == TimeDomain::Event {
            stream.require_event_time(&format!("the TTL of {what}"));
        }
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
