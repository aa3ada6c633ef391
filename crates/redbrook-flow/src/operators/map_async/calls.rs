//! The rules by which an async step calls its function.

use std::time::Duration;

use redbrook_core::{Backoff, Cause, Error, Result};
use tokio::time::{sleep, timeout};

const MOST_CONCURRENT: usize = 4_096;

/// How [`Stream::map_async`](crate::Stream::map_async) calls its function.
///
/// ```
/// # use std::time::Duration;
/// # use redbrook_core::Backoff;
/// # use redbrook_flow::{Calls, OnFailure};
/// let calls = Calls::concurrent(64)
///     .timeout(Duration::from_secs(2))
///     .retry(Backoff::exponential().attempts(5))
///     .on_failure(OnFailure::Fail);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Calls {
    pub(super) concurrency: usize,
    timeout: Duration,
    retry: Option<Backoff>,
    pub(super) on_failure: OnFailure,
}

/// What becomes of a record whose last attempt has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// It is rejected, with the last error as its cause.
    #[default]
    DeadLetter,
    /// It is dropped. The log has a running count.
    Skip,
    /// The job stops. The next run tries the record again.
    Fail,
}

impl Calls {
    /// At most `concurrency` calls at once in each task, from 1 to 4,096. Unless told otherwise, a record gets one
    /// attempt of up to 30 s, and goes to the dead letters if that fails.
    pub fn concurrent(concurrency: usize) -> Self {
        Self { concurrency, timeout: Duration::from_secs(30), retry: None, on_failure: OnFailure::default() }
    }

    /// How long each attempt may take. Then its future is dropped, and it has failed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Tries again after an error or a timeout. A call keeps its place among the concurrent ones while it waits,
    /// so a service that is down gets fewer calls, not more.
    pub fn retry(self, backoff: Backoff) -> Self {
        Self { retry: Some(backoff), ..self }
    }

    /// What to do when no attempt is left.
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MOST_CONCURRENT).contains(&self.concurrency) {
            return Err(Error::invalid(format!(
                "an async step's concurrency is {}; it must be from 1 to {MOST_CONCURRENT}",
                self.concurrency
            )));
        }
        if self.timeout.is_zero() {
            return Err(Error::invalid("an async step's timeout is 0; it must be above zero"));
        }
        self.retry.as_ref().map_or(Ok(()), Backoff::check)
    }

    /// Makes attempts until one succeeds or none is left.
    pub(crate) async fn make<U, E: Into<Cause>, F>(&self, mut attempt: impl FnMut() -> F) -> Result<U, String>
    where
        F: Future<Output = Result<U, E>>,
    {
        let mut failures: u32 = 0;
        loop {
            let cause = match timeout(self.timeout, attempt()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(cause)) => cause.into().to_string(),
                Err(_) => format!("the call took longer than its timeout of {:?}", self.timeout),
            };
            failures = failures.saturating_add(1);
            match self.retry.and_then(|backoff| backoff.after(failures)) {
                Some(wait) => sleep(wait).await,
                None if failures == 1 => return Err(cause),
                None => return Err(format!("{cause} (the last of {failures} attempts)")),
            }
        }
    }
}
