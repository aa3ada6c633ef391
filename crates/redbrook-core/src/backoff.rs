use std::time::Duration;

use crate::{Error, Result};

/// How often to try something, and how long to wait in between.
///
/// ```
/// # use std::time::Duration;
/// # use redbrook_core::Backoff;
/// let backoff = Backoff::fixed(Duration::from_secs(2)).attempts(3);
/// assert_eq!(backoff.after(2), Some(Duration::from_secs(2)));
/// assert_eq!(backoff.after(3), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    attempts: Option<u32>,
    jitter: bool,
}

impl Backoff {
    /// Ten attempts, with waits that double from a second to a minute, and jitter.
    pub const fn exponential() -> Self {
        Self {
            first: Duration::from_secs(1),
            longest: Duration::from_secs(60),
            attempts: Some(10),
            jitter: true,
        }
    }

    /// Ten attempts, always `wait` apart.
    pub const fn fixed(wait: Duration) -> Self {
        Self { first: wait, longest: wait, attempts: Some(10), jitter: false }
    }

    /// The first wait, and the one at which doubling stops.
    #[must_use]
    pub const fn between(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// The number of attempts, counting the first.
    #[must_use]
    pub const fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Never gives up.
    #[must_use]
    pub const fn forever(self) -> Self {
        Self { attempts: None, ..self }
    }

    /// Whether each wait is shortened by up to a half, at random, so that those who failed together do not
    /// try again together.
    #[must_use]
    pub const fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }

    /// The wait after `failures` attempts have failed, or `None` when no attempt is left.
    pub fn after(&self, failures: u32) -> Option<Duration> {
        if self.attempts.is_some_and(|attempts| failures >= attempts) {
            return None;
        }
        let doublings = failures.saturating_sub(1).min(64);
        let wait = (0..doublings).fold(self.first, |wait, _| wait.saturating_mul(2)).min(self.longest);
        Some(if self.jitter { wait - (wait / 2).mul_f64(fastrand::f64()) } else { wait })
    }

    /// Refuses settings that cannot be meant.
    pub fn check(&self) -> Result<()> {
        if self.attempts == Some(0) {
            return Err(Error::invalid("a backoff has 0 attempts; use 1 to try once and never again"));
        }
        if self.first.is_zero() || self.longest < self.first {
            let Self { first, longest, .. } = self;
            return Err(Error::invalid(format!(
                "a backoff goes from {first:?} to {longest:?}; the first wait must be above zero and at most the longest"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_and_then_saturates() {
        let backoff = Backoff::exponential().jitter(false).forever();
        let waits = [1, 2, 3, 70, u32::MAX].map(|failures| backoff.after(failures).unwrap().as_secs());
        assert_eq!(waits, [1, 2, 4, 60, 60]);
    }

    #[test]
    fn jitter_takes_off_at_most_a_half() {
        let waits = Duration::from_secs(2)..=Duration::from_secs(4);
        assert!((0..100).all(|_| waits.contains(&Backoff::exponential().after(3).unwrap())));
    }

    #[test]
    fn zero_is_refused() {
        assert!(Backoff::exponential().attempts(0).check().is_err());
        assert!(Backoff::fixed(Duration::ZERO).check().is_err());
        assert!(Backoff::exponential().check().is_ok());
    }
}
