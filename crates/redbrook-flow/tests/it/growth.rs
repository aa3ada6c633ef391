//! Sources that gain splits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redbrook_core::source::{Extent, Source, Split};
use redbrook_core::{ErrorKind, Result};
use redbrook_flow::{Collect, Items, Job, MemoryStore, Outcome};
use tokio::time::sleep;

use crate::harness::{NOW, simulate};
use crate::live::until;
use crate::orders::{self, Order, Row, order};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Shows only the first of its splits.
#[derive(Clone)]
struct Growing {
    items: Items<Order>,
    shown: Arc<AtomicUsize>,
    interval: Option<Duration>,
}

impl Growing {
    fn new(splits: usize) -> Self {
        Self { items: Items::open(splits), shown: Arc::new(1.into()), interval: Some(LOOK_EVERY) }
    }

    fn show(&self, splits: usize) {
        self.shown.store(splits, Ordering::SeqCst);
    }

    fn revenue(&self, rows: &Collect<Row>) -> Job {
        let job = Job::new("test").partitions(2).lease(Duration::from_millis(400)).clock_from(NOW);
        orders::revenue(orders::timed(&job, self.clone())).write(rows.clone());
        job
    }
}

impl Source for Growing {
    type Item = Order;
    type Position = usize;
    type Reader = <Items<Order> as Source>::Reader;

    fn name(&self) -> String {
        self.items.name()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Ok(self.items.splits().await?.into_iter().take(self.shown.load(Ordering::SeqCst)).collect())
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.interval
    }

    async fn open(&self, split: Split<usize>) -> Result<Self::Reader> {
        assert!(split.position.is_some() || split.is_added == (split.name != "items:0"), "{split:?}");
        self.items.open(split).await
    }
}

fn sorted(rows: &Collect<Row>) -> Vec<Row> {
    let mut rows = rows.records();
    rows.sort();
    rows
}

#[test]
fn workers_take_on_new_splits_and_count_each_record_once_through_crashes() {
    for seed in 0..40 {
        simulate(seed, async {
            let (source, rows, store) = (Growing::new(4), Collect::new(), MemoryStore::new());
            let mut dice = fastrand::Rng::with_seed(seed);
            let start = async || source.revenue(&rows).start(store.clone()).await.unwrap();
            let mut workers = vec![start().await, start().await];
            for shown in 1..=4 {
                source.show(shown);
                for split in 0..shown {
                    source.items.extend(split, (0..3).map(|shop| order(shop, 1, 7)));
                    sleep(Duration::from_millis(dice.u64(..700))).await;
                }
                if dice.bool() {
                    drop(workers.swap_remove(dice.usize(..2)));
                    workers.push(start().await);
                }
            }
            for worker in &workers {
                until(worker, |status| status.total.read == 30).await;
            }
            source.items.close();
            for worker in workers {
                assert_eq!(worker.wait().await.unwrap().outcome, Outcome::Finished, "seed {seed}");
            }
            assert_eq!(sorted(&rows), [0, 1, 2].map(|shop| (shop, 0, 10, 70)), "seed {seed}");
        });
    }
}

#[test]
fn a_handle_keeps_its_pause_and_its_counts() {
    simulate(1, async {
        let (source, rows) = (Growing::new(2), Collect::new());
        let job = source.revenue(&rows).reset(true).start(MemoryStore::new()).await.unwrap();
        source.items.extend(0, [order(1, 0, 7)]);
        until(&job, |status| status.run.read == 1).await;
        let tasks = job.status().tasks.len();
        job.pause();
        source.items.extend(1, [order(1, 0, 7)]);
        source.show(2);
        until(&job, |status| status.tasks.len() == tasks + 1).await;
        sleep(5 * LOOK_EVERY).await;
        job.commit_now().await.unwrap();
        assert!(job.status().paused && job.status().run.read == 1);
        job.resume();
        source.items.close();
        assert_eq!(job.wait().await.unwrap().run.read, 2);
        assert_eq!(rows.records(), [(1, 0, 2, 14)]);
    });
}

#[test]
fn splits_that_came_between_runs_need_no_upgrade_unless_the_source_is_fixed() {
    simulate(1, async {
        let (source, rows, store) = (Growing::new(3), Collect::new(), MemoryStore::new());
        (0..3).for_each(|split| source.items.extend(split, [order(1, 0, 7)]));
        let run = |source: &Growing, extent| source.revenue(&rows).extent(extent).run(store.clone());
        run(&source, Extent::CatchUp).await.unwrap();
        source.show(2);
        let fixed = Growing { interval: None, ..source.clone() };
        assert_eq!(run(&fixed, Extent::Drain).await.unwrap_err().kind(), ErrorKind::Invalid);
        run(&source, Extent::Drain).await.unwrap();
        assert_eq!(rows.records(), [(1, 0, 2, 14)]);

        source.show(3);
        assert_eq!(run(&source, Extent::Drain).await.unwrap().outcome, Outcome::AlreadyFinished);
    });
}

#[test]
fn a_reset_elsewhere_still_ends_the_run() {
    simulate(1, async {
        let (source, rows, store) = (Growing::new(1), Collect::new(), MemoryStore::new());
        let first = source.revenue(&rows).start(store.clone()).await.unwrap();
        let _second = source.revenue(&rows).reset(true).start(store).await.unwrap();
        assert_eq!(first.wait().await.unwrap().outcome, Outcome::Replaced);
    });
}
