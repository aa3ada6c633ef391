//! The replication slots that outlive a job, if no worker can drop them when it is deleted.

use std::sync::Arc;

use redbrook_core::store::Store;
use redbrook_core::{ErrorKind, Result};
use redbrook_flow::StoredJob;

/// How to drop each slot of a stored job.
pub(crate) async fn advice(store: &Arc<dyn Store>, job: &str) -> Result<Vec<String>> {
    let stored = match StoredJob::find(Arc::clone(store), job).await {
        // Deleting is the way out of damaged state.
        Err(error) if error.kind() == ErrorKind::Damaged => None,
        found => found?,
    };
    let sources = stored.iter().flat_map(StoredJob::sources);
    Ok(sources.filter_map(|source| redbrook_connectors::slot::advice(source, job)).collect())
}

/// The detail of a deletion's entry in the audit log.
pub(crate) fn audited(detail: &str, advice: &[String]) -> String {
    advice.iter().fold(detail.into(), |detail, line| format!("{detail}; {line}"))
}
