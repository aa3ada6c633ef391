//! State as format 1 stored it, field by field. Only the migration reads it.

use async_trait::async_trait;
use bytes::Bytes;

use crate::{JobId, Result, TaskId};

/// What a store has of format 1 that the calls of [`TaskLog`](super::TaskLog) do not reach.
#[async_trait]
pub trait Format1: Send + Sync {
    /// Some of a step's state, from the start or from the cursor of the last page. The pages hold every field at
    /// least once.
    async fn fields(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        cursor: Option<Bytes>,
    ) -> Result<Page<Field>>;

    /// The value of one field of a step's state, if it has that field.
    async fn field(&self, job: &JobId, task: TaskId, step: &str, name: Bytes) -> Result<Option<Bytes>>;
}

/// A field of a step's state, and its value.
pub type Field = (Bytes, Bytes);

/// Part of a long list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    /// There may be none, even when more follow.
    pub items: Vec<T>,
    /// Where the next page starts, or `None` after the last.
    pub cursor: Option<Bytes>,
}
