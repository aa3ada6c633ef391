//! Large entries and items.

use redbrook_core::source::{Extent, Flow, Reader, Split};
use redbrook_core::{Source, Text, TooLarge};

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
