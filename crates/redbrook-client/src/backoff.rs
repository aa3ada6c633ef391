use std::time::Duration;

use tokio::time::Instant;

use crate::Retry;

/// Delays that double up to a limit, with jitter so that many clients do not return at once.
pub(crate) struct Backoff {
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub(crate) fn new(retry: &Retry) -> Self {
        Self { next: retry.reconnect_min, limit: retry.reconnect_max }
    }

    pub(crate) fn delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.limit);
        delay - (delay / 2).mul_f64(fastrand::f64())
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }
}

/// `start + span`, where a span too long for the clock means never.
pub(crate) fn deadline(start: Instant, span: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 24 * 3600);
    start + span.min(THIRTY_YEARS)
}
