use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::{Backoff, Cause};
use redbrook_flow::aggregate::count;
use redbrook_flow::{Calls, Collect, Items, Job, MemoryStore, OnFailure, Stream, Tumbling};
use tokio::time::{Instant, sleep};

use super::{Live, Record, mistake, secs, sorted, splits, timed, with_watermarks};
use crate::harness::{cases, run, try_run};

async fn slowly(record: Record) -> Result<Record, Cause> {
    sleep(Duration::from_millis(record.2.into())).await;
    Ok(record)
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn results_keep_their_order(seed: u64, splits in splits(false), concurrency in 1..6_usize, keyed: bool) {
        let mut ran = run(seed, |job| {
            let (records, calls) = (timed(job, Items::in_splits(splits.clone())), Calls::concurrent(concurrency));
            let first = if keyed { records.key_by(|r| r.0).map_async(calls, slowly) } else { records.map_async(calls, slowly) };
            first.map_async(Calls::concurrent(1), slowly)
        });
        let mut expected = splits.concat();
        expected.sort_by_key(|r| r.0);
        ran.rows.sort_by_key(|r| r.0);
        prop_assert_eq!((ran.rows, ran.state_fields), (expected, 0));
    }

    #[test]
    fn the_watermark_does_not_overtake_a_call(seed: u64, splits in splits(true)) {
        let ran = run(seed, |job| {
            let called = timed(job, Items::in_splits(splits.clone())).key_by(|r| r.2).map_async(Calls::concurrent(3), slowly);
            called.key_by(|_| ()).window(Tumbling::seconds(5)).aggregate(count()).map(|w| (w.window_end.as_secs(), w.value))
        });
        let mut expected = BTreeMap::new();
        for ((_, time, _), watermark) in splits.iter().flat_map(|split| with_watermarks(split)) {
            let end = time.div_euclid(5) * 5 + 5;
            if end > watermark {
                *expected.entry(end).or_insert(0) += 1;
            }
        }
        prop_assert_eq!(sorted(ran.rows), Vec::from_iter(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_reached_and_held_across_small_batches() {
    let (running, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (job, seen, started) = (Job::new("test").batch_size(3), most.clone(), Instant::now());
    let call = move |_| {
        let running = running.clone();
        seen.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
        async move {
            sleep(secs(1)).await;
            Ok::<_, Cause>(running.fetch_sub(1, Relaxed))
        }
    };
    job.read(Items::new(0..500)).map_async(Calls::concurrent(10), call).discard();
    job.run(MemoryStore::new()).await.unwrap();
    assert_eq!((most.load(Relaxed), started.elapsed().as_secs()), (10, 50));
}

#[tokio::test(start_paused = true)]
async fn a_slow_step_commits_and_stops_within_a_batch_and_the_next_run_goes_on() {
    let live = Live::new(1);
    let records: Vec<Record> = (0..1_000).map(|time| (0, time, 250)).collect();
    live.input.extend(0, records.clone());
    let build = |records: Stream<Record>| records.key_by(|r| r.0).map_async(Calls::concurrent(1), slowly);
    let (job, started) = (live.start(build).await, Instant::now());
    live.rows.wait_for(3).await;
    assert!(started.elapsed() < secs(2));
    job.stop().await.unwrap();
    assert!(started.elapsed() < secs(13) && live.rows.records().len() < 60);
    assert_eq!(live.feed(&live.start(build).await, []).await, 0);
    assert_eq!(live.rows.records(), records);
}

#[tokio::test(start_paused = true)]
async fn a_full_step_holds_back_the_windows_that_feed_it() {
    let live = Live::new(1);
    live.input.extend(0, (0..10_000).map(|time| (0, time, 0)));
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let build = |records: Stream<Record>| {
        let windows = records.key_by(|r| r.0).window(Tumbling::seconds(1)).aggregate(count());
        let counted = windows.map(move |_| (0, counter.fetch_add(1, Relaxed) as i64, 250));
        counted.map_async(Calls::concurrent(1), slowly)
    };
    let _job = live.start(build).await;
    live.rows.wait_for(20).await;
    assert!(made.load(Relaxed) <= 2_048);
}

/// Record 1 fails twice, 2 always fails, and 3 hangs.
fn troubled(job: &Job, on_failure: OnFailure) -> Stream<u8> {
    let attempts = AtomicUsize::new(0);
    let calls = Calls::concurrent(2).timeout(secs(5)).retry(Backoff::fixed(secs(1)).attempts(3));
    job.read(Items::new(0..5)).map_async(calls.on_failure(on_failure), move |n| {
        let fails = n == 2 || (n == 1 && attempts.fetch_add(1, Relaxed) < 2);
        async move {
            sleep(secs(if n == 3 { 6 } else { 0 })).await;
            if fails { Err("refused") } else { Ok(n) }
        }
    })
}

#[test]
fn after_its_retries_a_record_goes_by_the_policy() {
    let ran = run(1, |job| troubled(job, OnFailure::DeadLetter));
    assert_eq!(ran.rows, [0, 1, 4]);
    let letters: Vec<_> = ran.dead_letters.iter().map(|letter| (&*letter.record, &*letter.cause)).collect();
    let timed_out = "the call took longer than its timeout of 5s (the last of 3 attempts)";
    assert_eq!(letters, [("2", "refused (the last of 3 attempts)"), ("3", timed_out)]);

    let ran = run(1, |job| troubled(job, OnFailure::Skip));
    assert_eq!((ran.rows, ran.dead_letters), (vec![0, 1, 4], vec![]));

    let error = try_run(1, |job| troubled(job, OnFailure::Fail)).err().unwrap().to_string();
    assert!(error.contains("record 3: refused") && error.contains("async-1"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_call_fails_the_job() {
    let job = Job::new("test");
    let call = async |n: u8| if n == 0 { Ok::<_, Cause>(n) } else { panic!("a bug") };
    job.read(Items::new([0, 1])).map_async(Calls::concurrent(2), call).write(Collect::new());
    assert!(job.run(MemoryStore::new()).await.unwrap_err().to_string().contains("a bug"));
}

#[test]
fn mistakes_are_refused() {
    let with = |calls| mistake(|records| records.map_async(calls, slowly));
    assert!(with(Calls::concurrent(0)).contains("concurrency is 0"));
    assert!(with(Calls::concurrent(1).timeout(secs(0))).contains("timeout is 0"));
    assert!(with(Calls::concurrent(1).retry(Backoff::exponential().attempts(0))).contains("0 attempts"));
}
