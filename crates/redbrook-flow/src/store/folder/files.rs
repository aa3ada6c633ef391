//! The names of the files in a store's folder, its lock, and what errors of the file system mean for a job.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use redbrook_core::{Error, Result};

pub(super) const HEAD: &str = "store.head";
/// The head of a store that is still being made.
pub(super) const DRAFT: &str = "store.head.new";
const LOCK: &str = "store.lock";

/// A folder that this process has to itself.
pub(super) struct Files {
    pub folder: PathBuf,
    _lock: File,
}

impl Files {
    pub(super) fn lock(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(explain)?;
        // Later calls must not depend on the working directory.
        let folder = fs::canonicalize(folder).map_err(explain)?;
        let lock = File::create(folder.join(LOCK)).map_err(explain)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::failed(
                "it is in use, and only one process at a time can have it; stop the other one, \
                 choose another folder, or share the job through Redis",
            ),
            TryLockError::Error(error) => explain(error),
        })?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        self.path(name).try_exists().map_err(explain)
    }

    pub(super) fn segment(&self, number: u64) -> PathBuf {
        self.path(&segment_name(number))
    }

    /// The size of each segment, by its number.
    pub(super) fn segments(&self) -> io::Result<BTreeMap<u64, u64>> {
        let mut sizes = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if let Some(number) = entry.file_name().to_str().and_then(segment_number) {
                sizes.insert(number, entry.metadata()?.len());
            }
        }
        Ok(sizes)
    }

    /// Makes the names of the files durable.
    pub(super) fn sync(&self) -> io::Result<()> {
        if cfg!(unix) { File::open(&self.folder)?.sync_all() } else { Ok(()) }
    }
}

pub(super) fn segment_name(number: u64) -> String {
    format!("store-{number:08}.segment")
}

fn segment_number(name: &str) -> Option<u64> {
    let number = name.strip_prefix("store-")?.strip_suffix(".segment")?.parse().ok()?;
    (segment_name(number) == name).then_some(number)
}

pub(super) fn damaged(file: &str, cause: impl Display) -> Error {
    Error::damaged(format!(
        "{file} is damaged ({cause}); restore the folder from a backup, or delete it to start its jobs afresh"
    ))
}

pub(super) fn explain(error: io::Error) -> Error {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

    match error.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => {
            Error::unavailable(format!("the disk is full ({error}); free some space"))
        }
        _ => Error::failed(format!("{error}; the store needs a folder that it can read and write")),
    }
}
