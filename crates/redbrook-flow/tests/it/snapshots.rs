//! What whole jobs leave in the store, and what goes on while they write snapshots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use redbrook_core::source::Extent;
use redbrook_core::store::{Commit, TaskLog};
use redbrook_core::{TaskId, Timestamp};
use redbrook_flow::{Collect, Items, Job, MemoryStore, Savepoints, StoredJob};
use redbrook_testkit::FaultyStore;
use tokio::time::sleep;

use crate::harness::{self, Crash, simulate};

type Update = (u32, Option<String>);

const ROW: usize = 100;

fn stock(updates: &Items<Update>) -> Job {
    let job = Job::new("test").partitions(1).lease(Duration::from_secs(1));
    job.read(updates.clone()).key_by(|(key, _)| *key).into_table_with(|(_, row)| row).expose("stock");
    job
}

fn row(version: u32) -> Option<String> {
    Some(format!("{version:0ROW$}"))
}

/// Fills the table with so many rows, and then removes all but ten.
fn rise_and_fall(rows: u32) -> impl Iterator<Item = Update> {
    (0..rows).map(|key| (key, row(key))).chain((10..rows).map(|key| (key, None)))
}

/// Of the blobs of the task that has the table.
async fn stored_bytes(store: &MemoryStore) -> usize {
    let (job, task) = (harness::job_id(store, "test").await, TaskId { stage: 1, index: 0 });
    let mut bytes = 0;
    for name in store.list_blobs(&job, task).await.unwrap().1 {
        bytes += store.read_blobs(&job, task, &[name]).await.unwrap().remove(0).unwrap().len();
    }
    bytes
}

async fn assert_ten_rows_and_no_more(store: &MemoryStore) {
    let stored = StoredJob::open(store.clone(), "test").await.unwrap();
    for key in 0..20 {
        assert_eq!(stored.get("stock", &key).await.unwrap(), row(key).filter(|_| key < 10));
    }
    let bytes = stored_bytes(store).await;
    assert!((10 * ROW..15 * ROW).contains(&bytes), "{bytes} bytes");
}

fn counting(store: &MemoryStore, counts: fn(&Commit) -> bool) -> (FaultyStore, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let observer = move |commit: &Commit| _ = counter.fetch_add(counts(commit).into(), Ordering::Relaxed);
    (FaultyStore::observing(store.clone(), observer), count)
}

#[test]
fn an_idle_job_collects_its_garbage_and_then_commits_nothing() {
    simulate(1, async {
        let (updates, store) = (Items::open(1), MemoryStore::new());
        let (counted, commits) = counting(&store, |_| true);
        updates.extend(0, rise_and_fall(30_000));
        let job = stock(&updates).start(counted).await.unwrap();
        sleep(Duration::from_secs(5)).await;
        assert_ten_rows_and_no_more(&store).await;

        job.commit_now().await.unwrap();
        commits.store(0, Ordering::Relaxed);
        sleep(Duration::from_secs(100)).await;
        assert_eq!(commits.load(Ordering::Relaxed), 0);
    });
}

#[test]
fn a_run_that_catches_up_collects_its_garbage_before_it_ends() {
    simulate(1, async {
        let (updates, store) = (Items::open(1), MemoryStore::new());
        for part in rise_and_fall(1_000).collect::<Vec<_>>().chunks(1_000) {
            updates.extend(0, part.to_vec());
            stock(&updates).extent(Extent::CatchUp).run(store.clone()).await.unwrap();
        }
        assert_ten_rows_and_no_more(&store).await;
    });
}

#[test]
fn a_finished_job_leaves_no_garbage_wherever_a_worker_crashed() {
    let crashes_at = |&point: &usize| {
        simulate(1, async {
            let (store, crash) = (MemoryStore::new(), Crash::after(point));
            let job = || {
                let job = stock(&Items::new(rise_and_fall(24))).snapshot_every(1_000);
                job.batch_size(8).commit_interval(Duration::ZERO)
            };
            let has_crashed = tokio::select! {
                biased;
                () = crash.happened() => true,
                summary = job().run(crash.on(store.clone())) => summary.map(|_| false).unwrap(),
            };
            job().run(store.clone()).await.unwrap();
            assert_ten_rows_and_no_more(&store).await;
            has_crashed
        })
    };
    assert!((0..).take_while(crashes_at).count() > 40);
}

#[test]
fn reads_from_outside_and_savepoints_keep_up_with_a_job_that_compacts() {
    const KEYS: u32 = 40;
    simulate(1, async {
        let (updates, store) = (Items::open(1), MemoryStore::new());
        let (counted, blocks) =
            counting(&store, |commit| commit.added.iter().any(|it| it.name.starts_with("snap")));
        let slow = |store: FaultyStore| FaultyStore::new(store, |_| sleep(Duration::from_millis(2)).map(Ok));
        updates.extend(0, (0..KEYS).map(|key| (key, row(0))));
        let job = stock(&updates).snapshot_every(1_000).start(slow(counted)).await.unwrap();
        sleep(Duration::from_secs(1)).await;

        let (heads, store_of_reader) = (Arc::new(AtomicUsize::new(0)), store.clone());
        let counter = heads.clone();
        let watched = FaultyStore::new(store_of_reader, move |point| {
            counter.fetch_add((point.call == "head" && point.after).into(), Ordering::Relaxed);
            async { Ok(()) }
        });
        let stored = StoredJob::open(slow(watched), "test").await.unwrap();
        let writing = async {
            for version in 1..=400 {
                updates.extend(0, [(version % KEYS, row(version))]);
                sleep(Duration::from_millis(5)).await;
            }
        };
        let reading = async {
            let mut seen = vec![row(0); KEYS as usize];
            for key in (0..KEYS).cycle().take(100) {
                let (now, entries) =
                    (stored.get("stock", &key).await.unwrap(), stored.state("stock", &key).await.unwrap());
                assert!(now >= seen[key as usize] && Some(entries[0].decode().unwrap()) >= now);
                seen[key as usize] = now;
            }
        };
        let saving = async {
            sleep(Duration::from_millis(1_500)).await;
            Savepoints::of(store.clone(), "test").unwrap().take("busy").await.unwrap();
        };
        tokio::join!(writing, reading, saving);
        assert!(
            blocks.load(Ordering::Relaxed) > 20 && heads.load(Ordering::Relaxed) > 200,
            "no read was repeated"
        );

        job.stop().await.unwrap();
        stock(&updates)
            .partitions(3)
            .upgrade(true)
            .restore("busy")
            .extent(Extent::Drain)
            .run(store.clone())
            .await
            .unwrap();
        let stored = StoredJob::open(store, "test").await.unwrap();
        for version in 361..=400 {
            assert_eq!(stored.get("stock", &(version % KEYS)).await.unwrap(), row(version));
        }
    });
}

#[test]
fn commits_are_bounded_by_bytes_and_not_by_the_number_of_fields() {
    let sizes = |row_bytes: usize, rows: u32| {
        let (sizes, commits) = std::sync::mpsc::channel();
        let observer = move |commit: &Commit| {
            let log = commit.added.iter().filter(|blob| blob.name.starts_with("log/"));
            log.for_each(|blob| sizes.send(blob.bytes.len()).unwrap());
        };
        let updates = Items::new((0..rows).map(|key| (key, Some("x".repeat(row_bytes)))));
        let job = stock(&updates).batch_size(128);
        simulate(1, job.run(FaultyStore::observing(MemoryStore::new(), observer))).unwrap();
        commits.try_iter().max().unwrap()
    };
    assert!(sizes(0, 100_000) > 20_000 * 12);
    assert!(sizes(1_000, 10_000) < 2_500_000);
}

#[test]
fn the_records_of_a_join_are_shown_by_key_and_follow_their_keys_through_a_rescale() {
    type Record = (u32, i64);
    const KEYS: u32 = 7;
    let record = |second: i64| (second as u32 % KEYS, second);
    simulate(1, async {
        let (left, right, pairs, store) =
            (Items::open(1), Items::open(1), Collect::new(), MemoryStore::new());
        let job = |partitions| {
            let job = Job::new("test").partitions(partitions).upgrade(true).snapshot_every(200);
            let [left, right] = [&left, &right].map(|items: &Items<Record>| {
                job.read(items.clone()).event_time(|record| Timestamp::from_secs(record.1), Duration::ZERO)
            });
            let joined =
                left.interval_join(right, |it| Some(it.0), |it| Some(it.0)).after(Duration::from_secs(30));
            joined.inner().id("pairs").map(|(left, right)| (left.1, right.1)).write(pairs.clone());
            job
        };
        for (round, partitions) in (0..).zip([2, 2, 5, 5, 1, 3]) {
            for items in [&left, &right] {
                items.extend(0, (round * 20..(round + 1) * 20).map(record));
            }
            job(partitions).extent(Extent::CatchUp).run(store.clone()).await.unwrap();
        }

        // The left records of the last 30 seconds may still find a match.
        let entries = StoredJob::open(store.clone(), "test").await.unwrap().state("pairs", &3).await.unwrap();
        let mut times: Vec<_> =
            entries.iter().filter(|it| it.table == 0).map(|it| it.entry["time"].clone()).collect();
        times.sort_by_key(ToString::to_string);
        assert_eq!(times, [94, 101, 108, 115].map(|second| serde_json::json!(Timestamp::from_secs(second))));

        job(4).extent(Extent::Drain).run(store).await.unwrap();
        let matches =
            |left: i64| (left..=(left + 30).min(119)).step_by(KEYS as usize).map(move |right| (left, right));
        assert_eq!(pairs.sorted(), Vec::from_iter((0..120).flat_map(matches)));
    });
}
