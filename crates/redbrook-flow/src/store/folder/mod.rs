//! The store in a folder: a journal of changes in append-only segments, and its catalog in memory.
//!
//! One thread serves all calls, in turn. It appends each change as a `frame` of the `journal`, and between calls does the
//! `compaction`. A second thread, the `syncer`, waits for the disk, and notes in the `head` how far the journal is durable.

mod compaction;
mod disk;
mod files;
mod format1;
mod frame;
mod head;
mod journal;
mod loans;
mod recovery;
mod syncer;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};

use redbrook_core::store::{Format1, Reach, Store};
use redbrook_core::{Error, Result};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use self::compaction::Compactor;
use self::disk::Disk;
use super::embedded::Embedded;
use super::medium::{Backend, Durable};

const SEGMENT_BYTES: u64 = 32 << 20;

/// A store in a folder on this machine, which outlasts crashes and power cuts.
///
/// One process at a time has it, until the last clone is dropped. The next one takes over at once, even after
/// a kill. When the disk is full, calls fail with [`Unavailable`](redbrook_core::ErrorKind::Unavailable), and
/// work again once there is space.
pub type FolderStore = Embedded<Folder>;

impl FolderStore {
    /// Opens the store in a folder, and makes both if they are missing.
    ///
    /// # Errors
    ///
    /// If the store is open already, is damaged or has a newer format, or if the folder cannot be written.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let name = format!("folder {}", path.display());
        let disk = spawn_blocking(move || recovery::open(&path, SEGMENT_BYTES)).await.map_err(Error::failed);
        let disk = disk.flatten().map_err(|error| error.at(&name))?;
        let (requests, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("redbrook-store".into()).spawn(move || serve(disk, &queue));
        let thread = Some(thread.map_err(|error| Error::failed(error).at(&name))?);
        let backend = Arc::new(Folder { name, requests, thread });
        Ok(Self { backend, ephemeral: Arc::default(), wakers: Arc::default() })
    }
}

impl Store for FolderStore {
    fn name(&self) -> String {
        self.backend.to_string()
    }

    fn reach(&self) -> Reach {
        Reach::Disk
    }

    fn format1(&self) -> Option<&dyn Format1> {
        Some(self)
    }
}

/// Where a [`FolderStore`] keeps its bytes.
pub struct Folder {
    name: String,
    /// It holds one for each caller, at most.
    requests: Sender<Request>,
    thread: Option<JoinHandle<()>>,
}

enum Request {
    Call(Box<dyn FnOnce(&mut Disk) + Send>),
    Close,
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Backend for Folder {
    type Medium = Disk;

    async fn run<R: Send + 'static>(
        &self,
        durable: Durable,
        work: impl FnOnce(&mut Disk) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (reply, outcome) = oneshot::channel();
        let call = move |disk: &mut Disk| {
            if !reply.is_closed() {
                disk.call(durable, work, move |outcome| drop(reply.send(outcome)));
            }
        };
        // If the thread is gone, the reply is dropped with the request.
        drop(self.requests.send(Request::Call(Box::new(call))));
        let outcome = outcome.await.map_err(|_| Error::failed("the thread that writes it has panicked"));
        outcome.flatten().map_err(|error| error.at(self))
    }
}

/// Waits for the files to be closed, so that the folder can be opened again at once.
impl Drop for Folder {
    fn drop(&mut self) {
        drop(self.requests.send(Request::Close));
        // A panic has been reported to every caller.
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn serve(mut disk: Disk, queue: &Receiver<Request>) {
    let mut compactor = Compactor::new(&disk);
    loop {
        match queue.recv_timeout(compactor.pause()) {
            Ok(Request::Call(call)) => call(&mut disk),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Request::Close) | Err(RecvTimeoutError::Disconnected) => return compactor.finish(&mut disk),
        }
        compactor.step(&mut disk);
    }
}
