//! What an embedded store needs of the place where it keeps its bytes: named, ordered maps.

use bytes::Bytes;
use redbrook_core::store::{Field, Page};
use redbrook_core::{Error, Result, TaskId};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) const PAGE_ITEMS: usize = 1_000;
const PAGE_BYTES: usize = 4 << 20;

/// Whether a transaction's writes must outlast a power cut by the time it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durable {
    Now,
    Later,
}

/// How much a store keeps for each task.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub dead_letters: u64,
    /// Of changes to its state that are not merged yet.
    pub log_bytes: usize,
}

pub(super) trait Storage: Send + Sync + 'static {
    const LIMITS: Limits;

    /// Runs `work` on the maps of a task or, without one, on the manifests. No other work sees those maps
    /// until it has ended. It must make all of its checks before its first write.
    fn transact<R: Send + 'static>(
        &self,
        task: Option<TaskId>,
        durable: Durable,
        work: impl FnOnce(&mut dyn Maps) -> Result<R> + Send + 'static,
    ) -> impl Future<Output = Result<R>> + Send;
}

/// Ordered maps from bytes to bytes. No map's name may begin with another's.
pub(super) trait Maps {
    fn get(&self, map: &[u8], key: &[u8]) -> Result<Option<Bytes>>;

    /// Shows `visit` the entries whose keys follow `after`, in order, for as long as it returns true.
    fn scan(&self, map: &[u8], after: Option<&[u8]>, visit: &mut dyn FnMut(Field) -> bool) -> Result<()>;

    fn put(&mut self, map: &[u8], key: &[u8], value: &Bytes) -> Result<()>;

    fn remove(&mut self, map: &[u8], key: &[u8]) -> Result<()>;

    /// Empties every map whose name is `prefix` and more, where the next byte is never `0xff`.
    fn clear(&mut self, prefix: &[u8]) -> Result<()>;
}

impl dyn Maps + '_ {
    /// Up to `most` entries, and at least one if there are any. The cursor is the last one's key.
    pub(super) fn page(&self, map: &[u8], after: Option<&[u8]>, most: usize) -> Result<Page<Field>> {
        let mut page = Page { items: Vec::new(), cursor: None };
        let mut size = 0;
        self.scan(map, after, &mut |(key, value)| {
            size += key.len() + value.len();
            if page.items.len() + 1 == most || size >= PAGE_BYTES {
                page.cursor = Some(key.clone());
            }
            page.items.push((key, value));
            page.cursor.is_none()
        })?;
        Ok(page)
    }

    pub(super) fn all(&self, map: &[u8], after: Option<&[u8]>) -> Result<Vec<Field>> {
        let mut entries = Vec::new();
        self.scan(map, after, &mut |entry| {
            entries.push(entry);
            true
        })?;
        Ok(entries)
    }

    pub(super) fn load<T: DeserializeOwned>(&self, map: &[u8], key: &[u8]) -> Result<Option<T>> {
        let unreadable = |error| Error::damaged(format!("a record of the store is unreadable: {error}"));
        self.get(map, key)?.map(|bytes| rmp_serde::from_slice(&bytes).map_err(unreadable)).transpose()
    }

    pub(super) fn save(&mut self, map: &[u8], key: &[u8], record: &impl Serialize) -> Result<()> {
        self.put(map, key, &rmp_serde::to_vec_named(record).map_err(Error::failed)?.into())
    }
}

/// Numbers are kept big-endian, so that they sort as bytes.
pub(super) fn number(key: &[u8]) -> Result<u64> {
    let unreadable = |_| Error::damaged(format!("the store holds {key:?} where a number belongs"));
    key.try_into().map(u64::from_be_bytes).map_err(unreadable)
}
