//! Windows on input that has not ended, on Tokio's paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redbrook_core::store::IntoStore;
use redbrook_flow::trigger::Every;
use redbrook_flow::{Collect, EventTime, Hopping, JobHandle, MemoryStore, Tumbling, Windows};
use redbrook_testkit::FaultyStore;
use tokio::time::sleep;

use super::*;

type Build = fn(KeyedStream<u8, Click>) -> WindowedStream<u8, Click>;

struct Live {
    clicks: Items<Click>,
    rows: Collect<Row>,
    handle: JobHandle,
}

impl Live {
    /// The clock starts at second 0, and no record may be delayed.
    async fn start(splits: usize, windows: Build) -> Self {
        Self::start_on(MemoryStore::new(), 0, splits, windows).await
    }

    /// For clicks that are to move the watermark, which does not pass the clock.
    async fn start_later(splits: usize, windows: Build) -> Self {
        Self::start_on(MemoryStore::new(), 10_000, splits, windows).await
    }

    async fn start_on(store: impl IntoStore, second: i64, splits: usize, windows: Build) -> Self {
        let (clicks, results) = (Items::open(splits), Collect::new());
        let job = Job::new("live").partitions(2).clock_from(Timestamp::from_secs(second));
        let time =
            EventTime::new(|click: &Click| Timestamp::from_secs(click.second)).idle_after(seconds(600));
        let keyed = job.read(clicks.clone()).event_time_with(time).key_by(|click| click.key);
        rows(windows(keyed)).write(results.clone());
        Self { clicks, rows: results, handle: job.start(store).await.unwrap() }
    }

    /// Sends clicks whose ids are their seconds, and gives all rows once the job has had a second for them.
    async fn send(&self, split: usize, key: u8, at: &[i64]) -> Vec<Row> {
        self.clicks.extend(split, at.iter().map(|&second| Click { second, id: second as u32, key }));
        self.after(1).await
    }

    async fn after(&self, wait: i64) -> Vec<Row> {
        sleep(seconds(wait)).await;
        self.rows.sorted()
    }

    /// The number of fields that the window's tasks have stored.
    async fn state_fields(&self) -> u64 {
        self.handle.commit_now().await.unwrap();
        let tasks = self.handle.status().tasks;
        tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
    }
}

#[tokio::test(start_paused = true)]
async fn the_watermark_leaves_no_state_behind_it() {
    let kinds: [Build; 5] = [
        |keyed| keyed.window(Tumbling::seconds(10)),
        |keyed| keyed.window(Hopping::of(seconds(30), seconds(10))),
        |keyed| keyed.window(Hopping::of(seconds(30), seconds(10))).allowed_lateness(seconds(20)),
        |keyed| keyed.window(Windows::sessions(seconds(5))).trigger(Every::event_time(seconds(50))),
        |keyed| keyed.window(Tumbling::seconds(10)).trigger(Every::processing_time(seconds(500))),
    ];
    for windows in kinds {
        let (live, fresh) = (Live::start_later(1, windows).await, Live::start_later(1, windows).await);
        live.send(0, 1, &[1, 2, 14, 9, 25]).await;
        assert!(live.state_fields().await > 0);
        live.send(0, 2, &[1_000]).await;
        fresh.send(0, 2, &[1_000]).await;
        assert_eq!(live.state_fields().await, fresh.state_fields().await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_count_window_leaves_no_state() {
    let live = Live::start(1, |keyed| keyed.window(Windows::count(2))).await;
    assert_eq!(live.send(0, 0, &[1]).await, []);
    assert_eq!(live.send(0, 0, &[2]).await.len(), 1);
    assert_eq!(live.state_fields().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_session_stays_open_until_the_watermark_is_past_its_end() {
    let live = Live::start_later(1, |keyed| keyed.window(Windows::sessions(seconds(10)))).await;
    live.send(0, 0, &[0]).await;
    assert_eq!(live.send(0, 1, &[10]).await, []);
    live.send(0, 0, &[10]).await;
    assert_eq!(live.send(0, 1, &[20, 21]).await, [(0, 0, 20, Timing::OnTime, vec![0, 10])]);
}

#[tokio::test(start_paused = true)]
async fn an_update_waits_for_a_slow_split_and_then_for_nothing() {
    let live =
        Live::start_later(2, |keyed| keyed.window(Tumbling::seconds(10)).allowed_lateness(seconds(60))).await;
    assert_eq!(live.send(0, 0, &[1, 15, 2]).await, []);
    let first = |timing, ids: &[u32]| (0, 0, 10, timing, ids.to_vec());
    let rows = [first(Timing::OnTime, &[1, 3]), first(Timing::Update, &[1, 2, 3])];
    assert_eq!(live.send(1, 0, &[3, 12]).await, rows);
    assert_eq!(live.send(0, 0, &[4]).await[2], first(Timing::Update, &[1, 2, 3, 4]));
}

#[tokio::test(start_paused = true)]
async fn a_split_that_wakes_behind_the_others_counts_in_the_windows_that_are_open() {
    let live = Live::start(2, |keyed| keyed.window(Hopping::of(seconds(20), seconds(10)))).await;
    live.after(500).await;
    live.send(0, 1, &[25]).await;
    live.after(200).await;
    live.send(1, 0, &[5, 15]).await;
    live.clicks.close();
    assert_eq!(live.handle.wait().await.unwrap().total.late, 1);
    let rows = live.rows.sorted().into_iter().filter(|row| row.0 == 0);
    assert_eq!(Vec::from_iter(rows), [(0, 10, 30, Timing::OnTime, vec![15])]);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_closes_while_a_split_wakes_is_overlapped_by_no_other() {
    let delays = Arc::new(AtomicBool::new(false));
    let is_to_delay = delays.clone();
    let store = FaultyStore::new(MemoryStore::new(), move |point| {
        let is_delayed = point.call == "commit" && is_to_delay.swap(false, Ordering::Relaxed);
        async move {
            if is_delayed {
                sleep(seconds(3)).await;
            }
            Ok(())
        }
    });
    let live = Live::start_on(store, 0, 2, |keyed| keyed.window(Windows::sessions(seconds(10)))).await;
    live.after(500).await;
    live.send(0, 0, &[0]).await;
    live.after(200).await;
    delays.store(true, Ordering::Relaxed);
    live.send(1, 0, &[8, 16]).await;
    assert_eq!(live.send(0, 1, &[12]).await, [(0, 0, 10, Timing::OnTime, vec![0])]);
    live.after(10).await;
    live.clicks.close();
    assert_eq!(live.handle.wait().await.unwrap().total.late, 1);
    let rows = live.rows.sorted().into_iter().filter(|row| row.0 == 0).map(|row| (row.1, row.2, row.4));
    assert_eq!(Vec::from_iter(rows), [(0, 10, vec![0]), (16, 26, vec![16])]);
}

#[tokio::test(start_paused = true)]
async fn processing_time_windows_close_by_the_clock() {
    let live = Live::start(1, |keyed| keyed.window(Tumbling::seconds(10)).processing_time()).await;
    live.send(0, 0, &[900, 1]).await;
    assert_eq!(live.after(8).await, []);
    assert_eq!(live.after(2).await, [(0, 0, 10, Timing::OnTime, vec![1, 900])]);
    assert_eq!(live.state_fields().await, 0);
    live.send(0, 0, &[2]).await;
    live.clicks.close();
    assert_eq!(live.after(1).await[1], (0, 10, 20, Timing::OnTime, vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_processing_time_session_ends_a_gap_after_its_last_record() {
    let live = Live::start(1, |keyed| keyed.window(Windows::sessions(seconds(10))).processing_time()).await;
    live.send(0, 0, &[1]).await;
    live.after(7).await;
    live.send(0, 0, &[2]).await;
    assert_eq!(live.after(8).await, []);
    assert_eq!(live.after(2).await, [(0, 0, 18, Timing::OnTime, vec![1, 2])]);
}

#[tokio::test(start_paused = true)]
async fn early_results_by_the_clock_come_only_after_new_records() {
    let live =
        Live::start(1, |keyed| keyed.window(Tumbling::hours(1)).trigger(Every::processing_time(seconds(10))))
            .await;
    assert_eq!(live.send(0, 0, &[1, 2]).await, []);
    let early = (0, 0, 3_600, Timing::Early, vec![1, 2]);
    assert_eq!(live.after(60).await, std::slice::from_ref(&early));
    live.send(0, 0, &[3]).await;
    live.clicks.close();
    assert_eq!(live.after(60).await, [early, (0, 0, 3_600, Timing::OnTime, vec![1, 2, 3])]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_hardly_repeat_are_counted_and_come_in_order() {
    const KEYS: u32 = 30_000;
    let (job, results) = (Job::new("wide").partitions(1), Collect::new());
    job.read(Items::new((0..3 * KEYS).map(|n| (n * 7 % KEYS, i64::from(n / KEYS) * 6))))
        .event_time(|&(_, second)| Timestamp::from_secs(second), seconds(60))
        .key_by(|&(key, _)| key)
        .window(Tumbling::seconds(10))
        .aggregate(redbrook_flow::aggregate::count())
        .map(|window| (window.window_start.as_secs(), window.key, window.value))
        .write(results.clone());
    job.run(MemoryStore::new()).await.unwrap();
    let expected = [(0, 2), (10, 1)].map(|(start, count)| (0..KEYS).map(move |key| (start, key, count)));
    assert!(results.records().into_iter().eq(expected.into_iter().flatten()));
}
