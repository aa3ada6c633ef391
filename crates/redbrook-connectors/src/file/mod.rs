//! Local files, read and written exactly once.

mod folders;
mod follow;
mod known;
mod listing;
mod pass;
mod pattern;
mod peers;
mod position;
mod rotation;
mod sink;
mod snapshot;
mod source;
mod staging;
mod survey;
mod text;
mod writer;

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use redbrook_core::Error;

pub use self::pattern::matches;
pub use self::position::FilePosition;
pub use self::sink::{FileSink, binary_format};
pub use self::source::FileSource;

/// A path as the user wrote it, which names the file wherever the job is started from, and where that leads.
#[derive(Clone, Debug)]
struct Location {
    written: PathBuf,
    folder: PathBuf,
}

impl Location {
    fn new(path: impl Into<PathBuf>) -> Self {
        Self { written: path.into(), folder: PathBuf::new() }
    }

    /// One name for `out.jsonl` and `./out.jsonl`, since an upgrade knows a file by it.
    fn name(&self) -> String {
        let parts = self.written.components().filter(|part| *part != Component::CurDir);
        parts.collect::<PathBuf>().display().to_string()
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.written)
    }

    fn read_error(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(format!("cannot read {}: {cause}", self.path().display()))
    }
}

/// The same for all files where the system has no such numbers.
fn inode(metadata: &fs::Metadata) -> u64 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    0
}

/// Whether `path` leads into one of `folders`, or nowhere.
fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let Ok(file) = path.canonicalize() else { return true };
    folders.iter().flat_map(|folder| folder.canonicalize()).any(|folder| file.starts_with(folder))
}

/// What is at `path`, if that is anything but a file. It is asked before opening, which blocks on a pipe.
fn other_than_file(path: &Path) -> Option<&'static str> {
    let metadata = fs::metadata(path).ok().filter(|metadata| !metadata.is_file())?;
    Some(if metadata.is_dir() { "a folder" } else { "a pipe or a device" })
}

/// A panic under the lock has stopped the job anyway.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
