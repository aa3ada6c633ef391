//! The names and checksums of a task's blobs, and how to read them.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::{PAGE_ITEMS, Store};
use redbrook_core::{Error, JobId, Result, TaskId};
use xxhash_rust::xxh3::xxh3_64;

pub(super) const CHECKSUM_BYTES: usize = 8;

/// Reads one task's blobs.
#[async_trait]
pub(crate) trait Blobs: Send + Sync {
    /// Those of the first of `names`: at least one. It fails if one is missing.
    async fn page(&self, names: &[String]) -> Result<Vec<Bytes>>;

    /// Waits until what this commit added can be read.
    async fn until_committed(&self, _epoch: u64) {}
}

/// A task's blobs, straight from the store.
pub(crate) struct InStore<'a> {
    pub store: &'a dyn Store,
    pub job: &'a JobId,
    pub task: TaskId,
}

#[async_trait]
impl Blobs for InStore<'_> {
    async fn page(&self, names: &[String]) -> Result<Vec<Bytes>> {
        let names = &names[..names.len().min(PAGE_ITEMS)];
        let page = self.store.read_blobs(self.job, self.task, names).await?;
        let found = |(blob, name): (Option<Bytes>, &String)| {
            blob.ok_or_else(|| damaged(format_args!("blob {name} of task {} is missing", self.task)))
        };
        page.into_iter().zip(names).map(found).collect()
    }
}

pub(super) fn log_name(number: u64) -> String {
    format!("log/{number}")
}

pub(super) fn block_name(snapshot: u64, block: u32) -> String {
    format!("snapshot/{snapshot}/{block}")
}

/// Appends the checksum. The `salt` ties it to one place, so that a blob cannot pass for another.
pub(super) fn seal(mut body: Vec<u8>, salt: u64) -> Bytes {
    let checksum = xxh3_64(&body) ^ salt;
    body.reserve_exact(CHECKSUM_BYTES);
    body.extend_from_slice(&checksum.to_le_bytes());
    // The memory store keeps the buffer.
    body.into_boxed_slice().into()
}

/// The bodies of the sealed blobs with these names and salts.
pub(super) async fn read_sealed(
    blobs: &dyn Blobs,
    wanted: impl IntoIterator<Item = (String, u64)>,
) -> Result<Vec<Bytes>> {
    let (names, salts): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    let mut bodies = Vec::with_capacity(names.len());
    while bodies.len() < names.len() {
        for blob in blobs.page(&names[bodies.len()..]).await? {
            let (name, salt) = (&names[bodies.len()], salts[bodies.len()]);
            match blob.split_last_chunk() {
                Some((body, checksum)) if xxh3_64(body) ^ salt == u64::from_le_bytes(*checksum) => {
                    bodies.push(blob.slice(..body.len()));
                }
                _ => return Err(wrong_checksum(name)),
            }
        }
    }
    Ok(bodies)
}

/// The bodies of these blobs of the log.
pub(super) async fn read_log(
    blobs: &dyn Blobs,
    mut numbers: impl Iterator<Item = u64>,
) -> Result<Vec<Bytes>> {
    let mut bodies = Vec::new();
    // A page at a time, since a damaged progress may name any number of them.
    loop {
        let page: Vec<_> =
            numbers.by_ref().take(PAGE_ITEMS).map(|number| (log_name(number), number)).collect();
        if page.is_empty() {
            return Ok(bodies);
        }
        bodies.extend(read_sealed(blobs, page).await?);
    }
}

pub(super) fn wrong_checksum(name: &str) -> Error {
    damaged(format_args!("blob {name} does not match its checksum"))
}

pub(super) fn damaged(evidence: impl std::fmt::Display) -> Error {
    Error::damaged(format!(
        "{evidence}; something other than the job has changed the store, so restore a savepoint or reset the job"
    ))
}
