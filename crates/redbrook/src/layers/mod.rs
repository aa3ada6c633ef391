//! Wrappers that put a [rate limit](limited) or [dedupe](deduped) in front of a consumer's handler.
//!
//! Each gives a handler, so they nest. Put dedupe outermost, and duplicates use no permits.

mod dedupe;
mod limit;

use std::time::Duration;

use redbrook_core::{Backoff, ErrorKind, Result};

pub use self::dedupe::{Deduped, deduped};
pub use self::limit::{Limited, limited};

const OUTAGE: Backoff =
    Backoff::exponential().between(Duration::from_millis(50), Duration::from_secs(2)).forever();

/// Repeats a call while the server is unavailable. That is no fault of the message, and must not use up its attempts.
async fn patiently<T, Call: Future<Output = Result<T>>>(call: impl Fn() -> Call) -> Result<T> {
    let mut failures = 0u32;
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                if failures == 0 {
                    tracing::warn!("a message waits for the server: {error}");
                }
                failures = failures.saturating_add(1);
                tokio::time::sleep(OUTAGE.after(failures).unwrap_or_default()).await;
            }
            result => return result,
        }
    }
}
