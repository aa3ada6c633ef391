//! Large entries and items, and many dead letters.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redbrook_core::source::{Extent, Flow, Reader, Split};
use redbrook_core::{Source, Text, TooLarge};
use redbrook_flow::{Job, JobStatus, StoredJob};
use redbrook_testkit::{PATIENCE, eventually};

use crate::support::*;

const BATCH_BYTES: usize = 10_000;
const MAX_RECORD_SIZE: usize = 20_000;

/// Small ones, which invite a large batch, and then large ones, one of them too large.
fn sizes() -> Vec<usize> {
    [vec![10; 600], vec![5_000; 100], vec![100_000], vec![10; 50]].concat()
}

async fn assert_read_in_bounded_batches(source: impl Source<Item = String>) {
    let mut split = Split::new(job(), "in", None, Extent::Drain);
    split.batch_bytes = BATCH_BYTES;
    let mut reader = source.open(split).await.unwrap();
    let (mut read, mut rejected, mut flow) = (Vec::new(), Vec::new(), Flow::Behind);
    while flow != Flow::Ended {
        let batch = reader.read(1_000).await.unwrap();
        let bytes: usize = batch.records.iter().map(String::len).sum();
        assert!(bytes <= 8 * BATCH_BYTES && bytes <= batch.bytes, "{bytes} in a batch of {}", batch.bytes);
        read.extend(batch.records.iter().map(String::len));
        rejected.extend(batch.unreadable);
        flow = batch.flow;
    }
    assert_eq!(read, Vec::from_iter(sizes().into_iter().filter(|&size| size < MAX_RECORD_SIZE)));
    let [(origin, cause)] = &rejected[..] else { panic!("{rejected:?}") };
    assert_eq!((origin.raw.len(), cause.downcast_ref()), (1024, Some(&TooLarge { limit: MAX_RECORD_SIZE })));
}

#[tokio::test]
async fn a_stream_is_read_in_batches_of_bounded_size() {
    let (server, redis) = started();
    sizes().into_iter().for_each(|size| server.query::<()>(&["XADD", "in", "*", "data", &"x".repeat(size)]));
    assert_read_in_bounded_batches(redis.stream("in").payload(Text).max_record_size(MAX_RECORD_SIZE)).await;
}

#[tokio::test]
async fn a_list_is_read_in_batches_of_bounded_size_also_from_its_staging_stream() {
    let (server, redis) = started();
    sizes().into_iter().for_each(|size| server.query::<()>(&["RPUSH", "in", &"x".repeat(size)]));
    // Nothing is confirmed, so the second reader finds every item staged.
    for _ in 0..2 {
        assert_read_in_bounded_batches(redis.list("in").payload(Text).max_record_size(MAX_RECORD_SIZE)).await;
    }
}

#[tokio::test]
async fn a_job_that_rejects_everything_waits_until_its_dead_letters_are_replayed_or_deleted() {
    let (server, redis) = started();
    let large = "x".repeat(1 << 20);
    (0..100).for_each(|_| server.query::<()>(&["XADD", "in", "*", "data", &large]));
    let (job, is_mended) = (Job::new("strict"), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let judge = move |_: &String| if mended.load(Relaxed) { Ok(true) } else { Err("no good") };
    // The pause stops the table's reader too, and a replay must not wait for that.
    let table = job.read(redis.stream("table").json::<u8>()).key_by(|&key| key).into_table();
    let judged = job.read(redis.stream("in").payload::<String, _>(Text)).try_filter(judge);
    judged.map(|text| text.len()).lookup(table, |_| Some(0)).left().discard();
    let job = job.start(redis.store()).await.unwrap();
    let stored = StoredJob::open(redis.store(), "strict").await.unwrap();
    let paused_after = async |read: u64| {
        let says_why = |cause: String| cause.contains("nearly every record") && cause.contains("no good");
        let is_paused = |status: JobStatus| status.total.read >= read && status.waiting.is_some_and(says_why);
        eventually("the pause", async || is_paused(job.status())).await;
        job.commit_now().await.unwrap();
        job.status().total.read
    };
    let first = paused_after(32).await;
    assert!(first < 48, "{first}");
    stored.delete_dead_letters(None).await.unwrap();
    assert!(paused_after(first + 32).await < 96);

    is_mended.store(true, Relaxed);
    stored.replay(None, PATIENCE).await.unwrap().unwrap();
    eventually("the rest", async || job.status().total.read == 100).await;
    assert_eq!(job.status().dead_letters, 0);
}
