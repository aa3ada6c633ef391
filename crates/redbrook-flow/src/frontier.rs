use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

/// How far a stream has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Frontier {
    /// Records before this time are late. [`Timestamp::MAX`] is the end of input.
    pub watermark: Timestamp,
    /// With event time: it has been silent for long, and holds no one back. Without: it has no backlog.
    pub idle: bool,
}

impl Frontier {
    pub(crate) const START: Self = Self { watermark: Timestamp::MIN, idle: false };
    pub(crate) const END: Self = Self { watermark: Timestamp::MAX, idle: false };
    /// The highest watermark that is not the end of input.
    pub(crate) const LAST_WATERMARK: Timestamp = Timestamp::from_micros(i64::MAX - 1);

    pub(crate) fn has_ended(self) -> bool {
        self.watermark == Timestamp::MAX
    }

    /// The frontier of several streams together: the slowest active one's or, when all that go on are idle, the
    /// furthest one's, so that the result does not depend on the order in which they fell silent.
    pub(crate) fn of(frontiers: impl IntoIterator<Item = Self>) -> Self {
        let rank = |frontier: &Self| match frontier.idle {
            false => (0, frontier.watermark.as_micros()),
            true => (1, !frontier.watermark.as_micros()),
        };
        frontiers.into_iter().filter(|frontier| !frontier.has_ended()).min_by_key(rank).unwrap_or(Self::END)
    }
}

/// Whether every record of this time has come, apart from late ones.
pub(crate) fn has_passed(watermark: Timestamp, time: Timestamp) -> bool {
    time < watermark || watermark == Timestamp::MAX
}

impl Default for Frontier {
    fn default() -> Self {
        Self::START
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64, idle: bool) -> Frontier {
        Frontier { watermark: Timestamp::from_secs(seconds), idle }
    }

    #[test]
    fn the_slowest_active_stream_decides() {
        assert_eq!(Frontier::of([at(1, true), at(7, false), at(5, false), Frontier::END]), at(5, false));
    }

    #[test]
    fn idle_streams_do_not_end_with_the_others() {
        assert_eq!(Frontier::of([at(-1, true), at(3, true), Frontier::END]), at(3, true));
        assert_eq!(Frontier::of([Frontier::END, Frontier::END]), Frontier::END);
    }
}
