//! Savepoints, restores and upgrades.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::source::Extent;
use redbrook_core::{ErrorKind, Result};
use redbrook_flow::aggregate::count;
use redbrook_flow::{Collect, FolderStore, Items, Job, MemoryStore, Outcome, Savepoints, Summary, Tumbling};
use redbrook_testkit::FaultyStore;

use crate::harness::{self, Crash, simulate};
use crate::live::{revenue, until};
use crate::orders::{self, Order, Row};

/// The revenue job, with half of its input there.
struct Halfway {
    all: Vec<Vec<Order>>,
    store: MemoryStore,
    input: Items<Order>,
    rows: Collect<Row>,
}

impl Halfway {
    fn new(seed: u64) -> Self {
        let (all, input) = (orders::random(seed, 2, 60), Items::open(2));
        (0..2).for_each(|split| input.extend(split, all[split][..30].to_vec()));
        Self { all, store: MemoryStore::new(), input, rows: Collect::new() }
    }

    async fn caught_up(seed: u64) -> Self {
        let halfway = Self::new(seed);
        halfway.job().extent(Extent::CatchUp).run(halfway.store.clone()).await.unwrap();
        halfway
    }

    fn job(&self) -> Job {
        revenue(&self.input, self.rows.clone())
            .batch_size(4)
            .snapshot_every(100)
            .commit_interval(Duration::ZERO)
            .lease(Duration::from_secs(1))
    }

    fn feed_the_rest(&self) {
        (0..2).for_each(|split| self.input.extend(split, self.all[split][30..].to_vec()));
    }

    async fn drain(&self, job: Job) -> Result<Summary> {
        job.extent(Extent::Drain).run(self.store.clone()).await
    }

    fn savepoints(&self) -> Savepoints {
        Savepoints::of(self.store.clone(), "test").unwrap()
    }

    async fn assert_exact(&self, summary: Summary) {
        let late = orders::late_orders(&harness::dead_letters(self.store.clone(), "test").await);
        let total = summary.total;
        assert_eq!(
            (total.read, total.written, total.late),
            (120, self.rows.records().len() as u64, late.len() as u64)
        );
        assert_eq!((self.rows.sorted(), late), orders::expected(&self.all));
    }
}

proptest! {
    #![proptest_config(harness::cases(60))]

    #[test]
    fn an_upgrade_of_a_crashed_job_carries_what_was_in_flight(seed: u64, point in 0..150_usize, partitions in 1..6_usize) {
        simulate(seed, async {
            let (test, crash) = (Halfway::new(seed), Crash::after(point));
            let old = test.job().start(crash.on(test.store.clone())).await.unwrap();
            _ = tokio::time::timeout(Duration::from_secs(1), crash.happened()).await;
            drop(old);
            test.feed_the_rest();
            let summary = test.drain(test.job().version("2").partitions(partitions).upgrade(true)).await.unwrap();
            test.assert_exact(summary).await;
        });
    }

    #[test]
    fn a_savepoint_of_a_busy_job_is_of_one_instant(seed: u64, after_millis in 0..400_u64) {
        simulate(seed, async {
            let test = Halfway::new(seed);
            let slow = FaultyStore::new(test.store.clone(), |_| async {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(0..10))).await;
                Ok(())
            });
            test.feed_the_rest();
            let job = test.job().start(slow).await.unwrap();
            tokio::time::sleep(Duration::from_millis(after_millis)).await;
            test.savepoints().take("busy").await.unwrap();
            let before = test.rows.records();
            until(&job, |status| status.run.read == 120).await;

            let after = Collect::new();
            test.drain(revenue(&test.input, after.clone()).restore("busy")).await.unwrap();
            assert_eq!(job.wait().await.unwrap().outcome, Outcome::Replaced);
            let mut rows = [before, after.records()].concat();
            rows.sort_unstable();
            assert_eq!(rows, orders::expected(&test.all).0);
        });
    }
}

#[test]
fn running_workers_hand_over_to_an_upgrade_and_two_upgrades_make_one() {
    simulate(1, async {
        let test = Halfway::new(1);
        let old = test.job().start(test.store.clone()).await.unwrap();
        until(&old, |status| status.run.read == 60).await;
        let upgrade = || test.job().partitions(5).upgrade(true).start(test.store.clone());
        let (first, second) = tokio::try_join!(upgrade(), upgrade()).unwrap();
        assert_eq!(old.wait().await.unwrap().outcome, Outcome::Replaced);
        test.feed_the_rest();
        test.input.close();
        assert_eq!(first.wait().await.unwrap().outcome, Outcome::Finished);
        test.assert_exact(second.wait().await.unwrap()).await;
    });
}

#[test]
fn an_upgrade_that_crashes_anywhere_has_happened_or_not() {
    let crashes = |&point: &usize| {
        simulate(2, async {
            let (test, crash) = (Halfway::caught_up(2).await, Crash::after(point));
            let crashed = tokio::select! {
                biased;
                () = crash.happened() => true,
                started = test.job().partitions(3).upgrade(true).start(crash.on_every_call(test.store.clone())) => {
                    started.map(|_| false).unwrap()
                }
            };
            test.feed_the_rest();
            let summary = match test.drain(test.job()).await {
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    test.drain(test.job().partitions(3)).await
                }
                old_plan => old_plan,
            };
            test.assert_exact(summary.unwrap()).await;
            crashed
        })
    };
    assert!((0..).step_by(3).take_while(crashes).count() > 30);
}

#[test]
fn a_new_step_starts_empty_beside_one_that_keeps_its_state() {
    simulate(3, async {
        let (test, counts) = (Halfway::caught_up(3).await, Collect::new());
        test.feed_the_rest();
        let job = Job::new("test").partitions(2).upgrade(true);
        let orders = orders::timed(&job, test.input.clone()).filter(|_| true);
        let counted = orders.clone().key_by(|_| ()).window(Tumbling::days(1)).aggregate(count()).id("new");
        orders::revenue(orders).write(test.rows.clone());
        counted.map(|day| day.value).write(counts.clone());
        test.drain(job).await.unwrap();
        assert_eq!((test.rows.sorted(), counts.records()), (orders::expected(&test.all).0, vec![60]));
    });
}

#[test]
fn a_step_cannot_be_removed_with_records_on_their_way_to_it() {
    let outcomes = (0..30).map(|point| {
        simulate(1, async {
            let (store, rows, crash) = (MemoryStore::new(), Collect::new(), Crash::after(point));
            let job = |is_keyed| {
                let job = Job::new("test").partitions(2).batch_size(5).lease(Duration::from_secs(1));
                let numbers = job.read(Items::new(0..20_u8));
                let numbers =
                    if is_keyed { numbers.key_by(|n| *n).running(count()).map(|(n, _)| n) } else { numbers };
                numbers.write(rows.clone());
                job
            };
            let old = job(true).start(crash.on(store.clone())).await.unwrap();
            _ = tokio::time::timeout(Duration::from_secs(1), crash.happened()).await;
            drop(old);
            let refusal = job(false).upgrade(true).run(store.clone()).await.err();
            if let Some(refusal) = &refusal {
                assert!(refusal.to_string().contains("--catch-up"), "{refusal}");
                job(true).run(store).await.unwrap();
            }
            assert_eq!(rows.sorted(), Vec::from_iter(0..20));
            refusal.is_some()
        })
    });
    assert!(outcomes.filter(|&was_refused| was_refused).count() > 0);
}

#[test]
fn an_upgrade_that_cannot_use_the_state_changes_nothing() {
    simulate(4, async {
        let test = Halfway::caught_up(4).await;
        for (seconds, cause) in [(20, "give it a new id"), (10, "cannot be read")] {
            let job = Job::new("test").version("2").upgrade(true);
            let keyed = orders::timed(&job, test.input.clone()).key_by(|order| order.shop);
            keyed.window(Tumbling::seconds(seconds)).reduce(|order, _| order).discard();
            let error = test.drain(job).await.unwrap_err().to_string();
            assert!(error.contains("window-1") && error.contains(cause), "{error}");
        }
        test.feed_the_rest();
        test.assert_exact(test.drain(test.job()).await.unwrap()).await;
    });
}

#[test]
fn savepoints_are_listed_kept_and_deleted() {
    simulate(5, async {
        let test = Halfway::caught_up(5).await;
        let savepoints = test.savepoints();
        let names =
            async || Vec::from_iter(savepoints.list().await.unwrap().into_iter().map(|saved| saved.name));
        for name in ["c", "a", "b"] {
            assert!(savepoints.take(name).await.unwrap().bytes > 0);
        }
        assert!(savepoints.take("a").await.unwrap_err().to_string().contains("has a savepoint a"));
        assert_eq!(savepoints.keep_last(2).await.unwrap()[0].name, "c");
        test.drain(test.job().reset(true)).await.unwrap();
        assert_eq!(names().await, ["a", "b"]);
        savepoints.delete("a").await.unwrap();
        let error = test.drain(test.job().restore("a")).await.unwrap_err().to_string();
        assert!(error.contains(r#"no savepoint "a"; it has ["b"]"#), "{error}");
    });
}

#[tokio::test]
async fn a_file_moves_a_job_to_another_store_unless_it_is_damaged() {
    let (test, folder) = (Halfway::caught_up(6).await, tempfile::tempdir().unwrap());
    let (whole, damaged) = (folder.path().join("whole"), folder.path().join("damaged"));
    test.savepoints().export(&whole).await.unwrap();
    let bytes = std::fs::read(&whole).unwrap();
    let mut flipped = bytes.clone();
    flipped[bytes.len() - 100] ^= 1;
    for (content, cause) in [
        (&flipped[..], "damaged"),
        (&bytes[..bytes.len() - 3], "cut short"),
        (b"text", "no savepoint"),
        (b"redbrook savepoint 3\n", "format 3"),
    ] {
        std::fs::write(&damaged, content).unwrap();
        let error = test.drain(test.job().restore_file(&damaged)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let untouched = test.job().extent(Extent::CatchUp).run(test.store.clone()).await.unwrap();
    assert_eq!((untouched.run.read, untouched.total.read), (0, 60));

    test.feed_the_rest();
    let elsewhere = FolderStore::open(folder.path().join("store")).await.unwrap();
    let job = test.job().partitions(3).upgrade(true).restore_file(&whole).extent(Extent::Drain);
    assert_eq!(job.run(elsewhere).await.unwrap().run.read, 60);
    assert_eq!(test.rows.sorted(), orders::expected(&test.all).0);
}

#[tokio::test]
async fn a_restore_commits_a_large_state_in_bounded_parts() {
    let (folder, input, rows) = (tempfile::tempdir().unwrap(), Items::open(1), Collect::new());
    let job = || {
        let job = Job::new("test").partitions(1).extent(Extent::CatchUp);
        let counts = job.read(input.clone()).key_by(|number: &u32| *number).running(count());
        counts.filter(|(_, count)| *count == 2).write(rows.clone());
        job
    };
    let (store, file) = (FolderStore::open(&folder).await.unwrap(), folder.path().join("savepoint"));
    input.extend(0, 0..100_000);
    job().run(store.clone()).await.unwrap();
    Savepoints::of(store, "test").unwrap().export(&file).await.unwrap();

    let most = Arc::new(AtomicUsize::new(0));
    let elsewhere = FaultyStore::observing(MemoryStore::new(), {
        let most = most.clone();
        move |commit| {
            _ = most.fetch_max(commit.added.iter().map(|it| it.bytes.len()).sum(), Ordering::Relaxed)
        }
    });
    input.extend(0, (0..100_000).step_by(400));
    job().restore_file(&file).run(elsewhere).await.unwrap();
    assert_eq!(rows.records().len(), 250);
    let most = most.load(Ordering::Relaxed);
    assert!((1..=1_100_000).contains(&most), "a commit of {most} bytes");
}
