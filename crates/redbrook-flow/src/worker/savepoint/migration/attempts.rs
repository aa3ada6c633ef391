//! Remembers the generations that were begun in the place of one of format 1.
//!
//! If such an attempt dies and a worker of the old release starts, that worker tidies up after it. But it knows nothing
//! of blobs, and would leave them in the store with no manifest that names them.

use std::time::Duration;

use redbrook_core::store::Store;
use redbrook_core::{Error, Result};

use crate::shared::manifest::{Leftover, Manifest};

const REMEMBERED_FOR: Duration = Duration::from_secs(365 * 86_400);

fn topic(job: &str) -> String {
    format!("migrations:{job}")
}

/// Notes that `new` is about to be built, and gives the earlier attempts, which are over.
pub(in crate::worker) async fn begin(
    store: &dyn Store,
    job: &str,
    old: &Manifest,
    new: &Manifest,
) -> Result<Vec<Leftover>> {
    if !super::is_due(old) {
        return Ok(Vec::new());
    }
    let earlier = store.reports(&topic(job)).await?;
    let attempt = serde_json::to_vec(&new.as_leftover()).map_err(Error::failed)?;
    store.put_report(&topic(job), &new.generation.to_string(), attempt.into(), REMEMBERED_FOR).await?;
    earlier.iter().map(|(_, attempt)| serde_json::from_slice(attempt).map_err(Error::damaged)).collect()
}

/// Forgets them all, once a manifest of the newest format has taken them over.
pub(in crate::worker) async fn end(store: &dyn Store, job: &str, old: &Manifest) -> Result<()> {
    if super::is_due(old) {
        for (name, attempt) in store.reports(&topic(job)).await? {
            store.put_report(&topic(job), &name, attempt, Duration::ZERO).await?;
        }
    }
    Ok(())
}
