//! Seeded runs on paused time. The simulation uses this too.

use std::time::Duration;

use redbrook_core::Timestamp;

/// What the clock shows when a test's job starts: 2030-01-01.
pub(crate) const NOW: Timestamp = Timestamp::from_secs(1_893_456_000);

/// Runs a future on one thread and on paused time, and fails it if it is stuck.
pub(crate) fn simulate<T>(seed: u64, future: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let limited = async { tokio::time::timeout(Duration::from_secs(3_600), future).await };
    runtime.block_on(limited).unwrap_or_else(|_| panic!("seed {seed}: no end in an hour of simulated time"))
}
