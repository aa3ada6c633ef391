use std::time::Duration;

use redbrook_core::{Backoff, Error, Result};

/// Each lost race is another writer's success, so only a flood of writes to one key uses these up.
const TRIES: Backoff =
    Backoff::exponential().between(Duration::from_millis(1), Duration::from_millis(100)).attempts(1_000);

/// Paces a writer that reads, decides, and writes only if nothing has changed meanwhile.
#[derive(Default)]
pub(crate) struct Races(u32);

impl Races {
    /// Waits before the next try, or fails if there have been too many.
    pub(crate) async fn lost(&mut self) -> Result<()> {
        self.0 += 1;
        let wait = TRIES.after(self.0).ok_or_else(|| Error::unavailable("others keep writing it first"))?;
        tokio::time::sleep(wait).await;
        Ok(())
    }
}
