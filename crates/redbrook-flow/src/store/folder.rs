//! The store in a folder.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redbrook_core::{Error, Result, TaskId};
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::task::spawn_blocking;

use super::embedded::{Embedded, implement_store};
use super::folder_file::FolderFile;
use super::folder_transaction::{self, Request};
use super::storage::{Durable, Limits, Maps, Storage};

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
        let file = spawn_blocking(move || FolderFile::open(path)).await.map_err(Error::failed).flatten();
        let file = Arc::new(Mutex::new(file.map_err(|error| error.at(&name))?));
        let storage = Arc::new(Folder { name, file, waiting: Arc::default(), turn: Arc::default() });
        Ok(Self(Embedded { storage, live: Arc::default() }))
    }
}

implement_store!(FolderStore, Folder, Reach::Disk);

struct Folder {
    name: String,
    file: Arc<Mutex<FolderFile>>,
    /// One for each caller, in order. Those that wait together share a sync.
    waiting: Arc<Mutex<Vec<Request>>>,
    /// Held by the one thread that serves them. No caller waits for it, since one that is not polled would keep it.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Storage for Folder {
    const LIMITS: Limits = Limits { dead_letters: u64::MAX, log_bytes: 8 << 20 };

    async fn transact<R: Send + 'static>(
        &self,
        _: Option<TaskId>,
        durable: Durable,
        work: impl FnOnce(&mut dyn Maps) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let ((give, value), (reply, outcome)) = (oneshot::channel(), oneshot::channel());
        let work = Box::new(|maps: &mut dyn Maps| work(maps).map(|value| drop(give.send(value))));
        self.waiting.lock().push(Request { durable, work, reply });
        if let Ok(turn) = self.turn.clone().try_lock_owned() {
            let (waiting, file) = (self.waiting.clone(), Arc::downgrade(&self.file));
            spawn_blocking(move || serve(turn, &waiting, &file));
        }
        let panicked = |_| Error::failed("a transaction panicked");
        outcome.await.map_err(panicked).flatten().map_err(|error| error.at(self))?;
        value.await.map_err(panicked)
    }
}

/// Runs transactions for as long as requests are waiting. Those that need no sync go apart, so that reads still work when
/// the disk is too full for a commit. It has the file only for a caller, so that a dropped store can be opened at once.
fn serve(turn: OwnedMutexGuard<()>, waiting: &Mutex<Vec<Request>>, file: &Weak<Mutex<FolderFile>>) {
    loop {
        let mut waiting = waiting.lock();
        waiting.retain(|request| !request.reply.is_closed());
        let Some((durable, file)) = waiting.first().and_then(|first| Some((first.durable, file.upgrade()?)))
        else {
            // Before `waiting` is unlocked, or a request could come between the two and find nobody to serve it.
            return drop(turn);
        };
        let requests = waiting.extract_if(.., |request| request.durable == durable).collect();
        drop(waiting);
        // Its callers learn of a panic from their dropped replies.
        drop(catch_unwind(AssertUnwindSafe(|| folder_transaction::run(file, durable, requests))));
    }
}
