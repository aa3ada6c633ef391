//! A worker stops dead around each phase, and what it had staged is committed long after its successor's work.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;

use super::*;

const COUNT: u64 = 40;

/// Hangs for good at one of the points around the phases, and hands over what it has staged by then.
struct Crashing {
    files: BatchFiles,
    points_left: AtomicUsize,
    crashed: mpsc::Sender<Option<(BatchId, NamedTempFile)>>,
}

impl Crashing {
    fn is_due(&self) -> bool {
        self.points_left.fetch_sub(1, Ordering::Relaxed) == 0
    }

    async fn crash<T>(&self, staged: Option<(BatchId, NamedTempFile)>) -> T {
        self.crashed.send(staged).await.unwrap();
        std::future::pending().await
    }
}

impl TwoPhaseSink for Crashing {
    type Item = u64;
    type Prepared = NamedTempFile;

    fn name(&self) -> String {
        self.files.name()
    }

    fn encode(&self, number: &u64, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.files.encode(number, out)
    }

    async fn prepare(&self, id: &BatchId, records: &Records) -> Result<NamedTempFile> {
        if self.is_due() { self.crash(None).await } else { self.files.prepare(id, records).await }
    }

    async fn commit(&self, id: &BatchId, staged: NamedTempFile) -> Result<()> {
        if self.is_due() {
            return self.crash(Some((id.clone(), staged))).await;
        }
        self.files.commit(id, staged).await?;
        if self.is_due() { self.crash(None).await } else { Ok(()) }
    }

    fn is_local(&self) -> bool {
        self.files.is_local()
    }
}

fn in_small_batches(sink: impl TwoPhaseSink<Item = u64>) -> Job {
    squares(COUNT, sink).batch_size(10).commit_interval(Duration::ZERO).lease(Duration::from_millis(100))
}

/// In the order of the files' names.
fn published(folder: &Path) -> Vec<u64> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    let text: String = names.iter().map(|name| fs::read_to_string(folder.join(name)).unwrap()).collect();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn each_record_is_published_once_wherever_a_worker_stops() {
    let expected: Vec<u64> = (0..COUNT).map(|number| number * number).collect();
    // Three points for each of four batches.
    for point in 0..12 {
        let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
        let (files, (crashed, mut crash)) = (BatchFiles { folder: folder.path().into() }, mpsc::channel(1));
        let crashing = Crashing { files: files.clone(), points_left: point.into(), crashed };
        let staged = tokio::select! {
            Some(staged) = crash.recv() => staged,
            ended = in_small_batches(crashing).run(store.clone()) => panic!("no point {point}: {ended:?}"),
        };
        assert_eq!(published(folder.path()), expected[..(point + 1) / 3 * 10], "at point {point}");

        in_small_batches(files.clone()).run(store).await.unwrap();
        if let Some((id, staged)) = staged {
            files.commit(&id, staged).await.unwrap();
        }
        assert_eq!(published(folder.path()), expected, "after a crash at point {point}");
    }
}
