//! How attempts are counted, above all after a crash.
//!
//! A dead consumer's messages include the one that killed it, if any did, and many that were only near. Running each
//! alone would tell them apart, but would make every `SIGKILL` cost a prefetch of serial work. So they first run
//! together again. Only those that are running at a second death, or are at their last attempt, run alone, and only a
//! death while alone can give a message up.

use redbrook_core::Backoff;
use redbrook_core::broker::{Suspicion, Tally};

/// An attempt that is about to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attempt {
    /// What the broker must have on record before it starts.
    pub(super) tally: Tally,
    /// Earlier attempts that ended in a crash with no proof against this message. If this one ends at all, they were
    /// not its doing, and do not count.
    pub(super) excused: u32,
}

impl Attempt {
    /// The attempt that is due for a message with `tally`.
    pub(super) fn after(tally: Tally, backoff: &Backoff) -> Self {
        let attempt = tally.attempt.saturating_add(1);
        let (suspicion, excused) = match tally.suspicion {
            Suspicion::None => return Self { tally, excused: 0 },
            Suspicion::Held if backoff.after(attempt).is_some() => (Suspicion::Running, 1),
            Suspicion::Held => (Suspicion::Alone, 1),
            Suspicion::Running => (Suspicion::Alone, 2),
            Suspicion::Alone => (Suspicion::Alone, 0),
        };
        Self { tally: Tally { attempt, suspicion }, excused }
    }

    pub(super) fn is_alone(self) -> bool {
        self.tally.suspicion == Suspicion::Alone
    }
}

/// Whether a message with `tally` has been shown to kill its consumer, and has no attempt left.
pub(super) fn is_fatal(tally: Tally, backoff: &Backoff) -> bool {
    tally.suspicion == Suspicion::Alone && backoff.after(tally.attempt).is_none()
}

/// `tally`, for an attempt that goes on or is cut short with other messages about.
pub(super) fn in_company(tally: Tally) -> Tally {
    Tally { suspicion: tally.suspicion.min(Suspicion::Running), ..tally }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each attempt of a message that always kills its consumer runs alone.
    fn attempts_of_a_killer(limit: u32) -> Vec<bool> {
        let backoff = Backoff::exponential().attempts(limit);
        let (mut tally, mut alone) = (Tally::FIRST, Vec::new());
        while !is_fatal(tally, &backoff) {
            let attempt = Attempt::after(tally, &backoff);
            alone.push(attempt.is_alone());
            tally = attempt.tally.abandoned();
        }
        alone
    }

    #[test]
    fn a_killer_gets_its_attempts_and_the_last_is_alone() {
        assert_eq!(attempts_of_a_killer(5), [false, false, true, true, true]);
        assert_eq!(attempts_of_a_killer(3), [false, false, true]);
        assert_eq!(attempts_of_a_killer(2), [false, true]);
    }

    #[test]
    fn one_crash_is_no_proof_even_with_one_attempt() {
        assert_eq!(attempts_of_a_killer(1), [false, true]);
    }
}
