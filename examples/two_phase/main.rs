//! A two-phase sink: each batch is written under a temporary name, and renamed when it is whole.
//!
//! ```sh
//! cargo run -p redbrook --example two_phase -- squares
//! ```

#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use redbrook::sink::Records;
use redbrook::two_phase::{BatchId, TwoPhase, TwoPhaseSink};
use redbrook::{Cause, Error, Items, Job, MemoryStore, Result};
use tempfile::NamedTempFile;

/// A folder with a file for each batch. Readers skip names that start with a dot, and leave the files in place:
/// they are the record of what is published.
#[derive(Clone)]
struct BatchFiles {
    folder: PathBuf,
}

impl BatchFiles {
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.folder.clone();
        let outcome = tokio::task::spawn_blocking(|| work(folder)).await.map_err(Error::failed)?;
        outcome.map_err(|cause| Error::failed(cause).at(self.name()))
    }
}

impl TwoPhaseSink for BatchFiles {
    type Item = u64;
    type Prepared = NamedTempFile;

    fn name(&self) -> String {
        format!("folder {}", self.folder.display())
    }

    fn encode(&self, number: &u64, out: &mut Vec<u8>) -> Result<(), Cause> {
        Ok(writeln!(out, "{number}")?)
    }

    /// Each attempt has a file of its own. With one name for all, a worker that has lost its task could empty the
    /// file just as its successor renames it.
    async fn prepare(&self, _: &BatchId, records: &Records) -> Result<NamedTempFile> {
        let lines = records.bytes().clone();
        self.on_disk(move |folder| {
            fs::create_dir_all(&folder)?;
            let mut staged = NamedTempFile::with_prefix_in(".staged-", folder)?;
            staged.write_all(&lines)?;
            staged.as_file().sync_all()?;
            Ok(staged)
        })
        .await
    }

    async fn commit(&self, id: &BatchId, staged: NamedTempFile) -> Result<()> {
        let name = format!("{id}.txt");
        self.on_disk(move |folder| match staged.persist_noclobber(folder.join(name)) {
            Err(refusal) if refusal.error.kind() != io::ErrorKind::AlreadyExists => Err(refusal.error),
            // A repeat syncs too, since the first attempt may not have got that far.
            _ => File::open(folder)?.sync_all(),
        })
        .await
    }

    fn is_local(&self) -> bool {
        true
    }
}

fn squares(count: u64, sink: impl TwoPhaseSink<Item = u64>) -> Job {
    let job = Job::new("squares");
    job.read(Items::new(0..count)).map(|number| number * number).write(TwoPhase::new(sink));
    job
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).ok_or_else(|| Error::invalid("name a folder to write to"))?;
    let summary = squares(100_000, BatchFiles { folder: folder.into() }).run(MemoryStore::new()).await?;
    eprintln!("{} squares written", summary.run.written);
    Ok(())
}
