//! The store in a folder.

use std::fmt;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use redb::{Database, Durability, ReadableTable, Table, TableDefinition};
use redbrook_core::store::Field;
use redbrook_core::{Error, Result, TaskId};
use tokio::sync::Mutex;

use super::embedded::{Embedded, implement_store};
use super::folder_file::{FolderFile, explain};
use super::storage::{Durable, Maps, Storage};

/// All maps are in one table, each key behind the name of its map.
const MAPS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("maps");

/// A store in a folder on this machine, which outlasts crashes and power cuts.
///
/// One process at a time has it, until the last clone is dropped. The next one takes over at once, even after
/// a kill. When the disk is full, calls fail with [`Unavailable`](redbrook_core::ErrorKind::Unavailable), and
/// work again once there is space.
#[derive(Clone)]
pub struct FolderStore(Embedded<Folder>);

impl FolderStore {
    /// Opens the store in a folder, and makes both if they are missing. It reads the whole store, to check it.
    ///
    /// # Errors
    ///
    /// If the store is open already, is damaged or has a newer format, or if the folder cannot be written.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let name = format!("folder {}", path.display());
        let file = blocking(move || FolderFile::open(path)).await.map_err(|error| error.at(&name))?;
        let storage = Arc::new(Folder { name, file: Arc::new(Mutex::new(file)) });
        Ok(Self(Embedded { storage, live: Arc::default() }))
    }
}

implement_store!(FolderStore, Folder, Reach::Disk);

struct Folder {
    name: String,
    /// Callers queue here, in order, rather than each on a thread of its own.
    file: Arc<Mutex<FolderFile>>,
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Storage for Folder {
    const DEAD_LETTER_LIMIT: u64 = u64::MAX;

    async fn transact<R: Send + 'static>(
        &self,
        _: Option<TaskId>,
        durable: Durable,
        work: impl FnOnce(&mut dyn Maps) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let mut file = self.file.clone().lock_owned().await;
        let result = blocking(move || file.with_database(|database| transact(database, durable, work))).await;
        result.map_err(|error| error.at(self))
    }
}

async fn blocking<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}

fn transact<R>(
    database: &Database,
    durable: Durable,
    work: impl FnOnce(&mut dyn Maps) -> Result<R>,
) -> Result<R> {
    let mut transaction = database.begin_write().map_err(explain)?;
    let durability = if durable == Durable::Now { Durability::Immediate } else { Durability::None };
    transaction.set_durability(durability).map_err(explain)?;
    let mut maps = Transaction { table: transaction.open_table(MAPS).map_err(explain)?, changed: false };
    let result = work(&mut maps)?;
    let changed = maps.changed;
    drop(maps);
    // A repeat has nothing to sync: the first try did, or it failed and the file was synced on reopening.
    if changed {
        transaction.commit().map_err(explain)?
    } else {
        transaction.abort().map_err(explain)?
    }
    Ok(result)
}

struct Transaction<'a> {
    table: Table<'a, &'static [u8], &'static [u8]>,
    changed: bool,
}

impl Maps for Transaction<'_> {
    fn get(&self, map: &[u8], key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.table.get(&*[map, key].concat()).map_err(explain)?;
        Ok(value.map(|value| Bytes::copy_from_slice(value.value())))
    }

    fn scan(&self, map: &[u8], after: Option<&[u8]>, visit: &mut dyn FnMut(Field) -> bool) -> Result<()> {
        let after = after.map(|key| [map, key].concat());
        let start = after.as_deref().map_or(Bound::Included(map), Bound::Excluded);
        for entry in self.table.range((start, Bound::Unbounded)).map_err(explain)? {
            let (key, value) = entry.map_err(explain)?;
            let Some(key) = key.value().strip_prefix(map) else { break };
            if !visit((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value.value()))) {
                break;
            }
        }
        Ok(())
    }

    fn put(&mut self, map: &[u8], key: &[u8], value: &Bytes) -> Result<()> {
        self.changed = true;
        self.table.insert(&*[map, key].concat(), &**value).map(drop).map_err(explain)
    }

    fn remove(&mut self, map: &[u8], key: &[u8]) -> Result<()> {
        self.changed = true;
        self.table.remove(&*[map, key].concat()).map(drop).map_err(explain)
    }

    fn clear(&mut self, prefix: &[u8]) -> Result<()> {
        self.changed = true;
        let end = [prefix, &[u8::MAX]].concat();
        self.table.retain_in(prefix..&*end, |_, _| false).map_err(explain)
    }
}
