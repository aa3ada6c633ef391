//! The files of a store's folder: locking, making, checking and reopening them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use redb::{Builder, Database, ReadableTable, TableDefinition};
use redbrook_core::{Error, ErrorKind, Result};

const DATA_FILE: &str = "store.redb";
const LOCK_FILE: &str = "store.lock";

const ABOUT: TableDefinition<&str, u32> = TableDefinition::new("redbrook");
const FORMAT_KEY: &str = "format";
const FORMAT: u32 = 1;

/// Tasks hold their state in memory, so little is read twice.
const CACHE_BYTES: usize = 16 << 20;

pub(super) struct FolderFile {
    path: PathBuf,
    /// `None` after an I/O error, from which redb recovers only by reopening.
    database: Option<Database>,
    /// Held while the database is closed too, and dropped after it.
    _lock: File,
}

impl FolderFile {
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(explain)?;
        // Reopening must not depend on the working directory.
        let folder = fs::canonicalize(folder).map_err(explain)?;
        let lock = File::create(folder.join(LOCK_FILE)).map_err(explain)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::failed(
                "it is in use, and only one process at a time can have it; stop the other one, \
                 choose another folder, or share the job through Redis",
            ),
            TryLockError::Error(error) => explain(error),
        })?;
        let path = folder.join(DATA_FILE);
        if !path.try_exists().map_err(explain)? {
            create(&folder, &path).map_err(explain)?;
        }
        Ok(Self { database: Some(open_database(&path)?), path, _lock: lock })
    }

    pub(super) fn with_database<R>(&mut self, work: impl FnOnce(&Database) -> Result<R>) -> Result<R> {
        let database = self.database.take().map_or_else(|| open_database(&self.path), Ok)?;
        let result = work(&database);
        if !matches!(result.as_ref().map_err(Error::kind), Err(ErrorKind::Unavailable | ErrorKind::Failed)) {
            self.database = Some(database);
        }
        result
    }
}

/// The file gets its name only when it is whole, so an empty or partial one is damage, never a fresh start.
fn create(folder: &Path, path: &Path) -> Result<(), redb::Error> {
    let draft = path.with_extension("new");
    File::create(&draft)?;
    let database = Builder::new().set_cache_size(CACHE_BYTES).create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(ABOUT)?.insert(FORMAT_KEY, FORMAT)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(draft, path)?;
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

fn open_database(path: &Path) -> Result<Database> {
    let database = Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path);
    let database = database.map_err(explain)?;
    let transaction = database.begin_write().map_err(explain)?;
    let about = transaction.open_table(ABOUT).map_err(explain)?;
    match about.get(FORMAT_KEY).map_err(explain)?.map(|format| format.value()) {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => {
            return Err(Error::invalid(format!(
                "{DATA_FILE} has format {format}, and this version of Redbrook reads only format {FORMAT}; \
                 upgrade Redbrook, or choose another folder"
            )));
        }
        _ => return Err(damaged("it is not a Redbrook store")),
    }
    drop(about);
    // Syncs whatever a killed process had written and not yet synced.
    transaction.commit().map_err(explain)?;
    Ok(database)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::damaged(format!(
        "{DATA_FILE} is damaged ({cause}); restore it from a backup, or delete it to start its jobs afresh"
    ))
}

/// Says what an error of redb or of the file system means for a job.
pub(super) fn explain(error: impl Into<redb::Error>) -> Error {
    use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};

    match error.into() {
        redb::Error::Io(error) => match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                Error::unavailable(format!("the disk is full ({error}); free some space"))
            }
            InvalidData | UnexpectedEof => damaged(error),
            _ => Error::failed(format!("{error}; the store needs a folder that it can read and write")),
        },
        // The first error was swallowed by a write in passing. The call's repeat meets it, if it lasts.
        error @ redb::Error::PreviousIo => Error::unavailable(error),
        redb::Error::Corrupted(cause) => damaged(cause),
        error => Error::failed(error),
    }
}
