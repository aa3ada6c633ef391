//! A full inbox holds its sender up only for as long as the reader is busy.

use std::time::Duration;

use redbrook_flow::{Collect, Items, Job, MemoryStore, Windows};
use tokio::time::Instant;

use crate::paused::simulate;

/// Paused time passes only while everything waits. These records fill the inbox ten times.
#[test]
fn a_sender_does_not_wait_for_its_readers_commit_interval() {
    simulate(1, async {
        let (job, rows, start) = (Job::new("test"), Collect::new(), Instant::now());
        job.read(Items::new((0..100_000).map(|_| "x".repeat(200))))
            .key_by(|_| ())
            .window(Windows::count(50_000))
            .reduce(|first, _| first)
            .write(rows.clone());
        assert_eq!(job.run(MemoryStore::new()).await.unwrap().run.written, 2);
        assert!(start.elapsed() < Duration::from_millis(400), "{:?}", start.elapsed());
    });
}
