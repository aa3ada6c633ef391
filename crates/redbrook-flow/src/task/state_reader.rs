use std::collections::HashSet;

use bytes::Bytes;
use redbrook_core::store::{Field, Store};
use redbrook_core::{Error, JobId, Result, TaskId};
use xxhash_rust::xxh3::xxh3_128;

/// Reads one step's stored state page by page, each field once, and checks that none is missing.
pub(crate) struct StateReader<'a> {
    store: &'a dyn Store,
    job: &'a JobId,
    task: TaskId,
    step: &'a str,
    expected: usize,
    /// `None` after the last page.
    cursor: Option<Option<Bytes>>,
    /// Pages may repeat a field.
    seen: HashSet<u128, foldhash::fast::RandomState>,
}

impl<'a> StateReader<'a> {
    pub(crate) fn new(
        store: &'a dyn Store,
        job: &'a JobId,
        task: TaskId,
        step: &'a str,
        expected: usize,
    ) -> Self {
        Self {
            store,
            job,
            task,
            step,
            expected,
            cursor: (expected > 0).then_some(None),
            seen: HashSet::default(),
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Field>>> {
        let Some(cursor) = self.cursor.take() else {
            let (found, expected) = (self.seen.len(), self.expected);
            if found == expected {
                return Ok(None);
            }
            return Err(Error::damaged(format!(
                "it has {found} fields, and {expected} were committed; something other than the job has changed the \
                 store, so restore a savepoint or reset the job"
            )));
        };
        let mut page = self.store.state(self.job, self.task, self.step, cursor).await?;
        page.items.retain(|(name, _)| self.seen.insert(xxh3_128(name)));
        self.cursor = page.cursor.map(Some);
        Ok(Some(page.items))
    }
}
