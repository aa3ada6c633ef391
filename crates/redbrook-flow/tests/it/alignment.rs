//! Watermark alignment between sources.

use std::time::Duration;

use redbrook_core::source::{Batch, Extent, Flow, Reader, Split};
use redbrook_core::{Result, Source, Timestamp};
use redbrook_flow::{EventTime, Items, Job, JobHandle, MemoryBudget, MemoryStore, Stream};
use tokio::time::sleep;

use crate::harness::{NOW, simulate};
use crate::live::until;
use crate::orders::{self, Order, order};

const BUDGET: usize = 4 << 20;
const RECORDS: u64 = 200_000;

/// Has a backlog, and never gets through it.
struct Stuck;

impl Source for Stuck {
    type Item = Order;
    type Position = ();
    type Reader = Self;

    fn name(&self) -> String {
        "stuck".into()
    }

    async fn open(&self, _: Split<()>) -> Result<Self> {
        Ok(Self)
    }
}

impl Reader<Order, ()> for Stuck {
    async fn read(&mut self, _: usize) -> Result<Batch<Order, ()>> {
        sleep(Duration::from_secs(10)).await;
        Ok(Batch::new(Vec::new(), (), Flow::Behind))
    }
}

fn job() -> Job {
    Job::new("test").partitions(2).clock_from(NOW).memory(MemoryBudget::new(BUDGET))
}

/// A hundred orders to the second.
fn plenty() -> impl Iterator<Item = Order> {
    (0..RECORDS as i64).map(|n| order(1, n / 100, 1))
}

fn with_a_fast_source(job: Job, other: impl FnOnce(&Job) -> Stream<Order>) -> Job {
    orders::revenue(orders::timed(&job, Items::new(plenty())).union(other(&job))).discard();
    job
}

/// Its records take more than their own size, and it may be one batch beyond a quarter of the budget.
#[track_caller]
fn assert_paused(job: &JobHandle, beyond: u64, words: &str) {
    let status = job.status();
    let most = (BUDGET / 4 / size_of::<Order>() + 1024) as u64;
    assert!((beyond + most / 4..beyond + most).contains(&status.total.read), "{:?}", status.total);
    assert!(status.bottleneck.sentence.contains(words), "{}", status.bottleneck);
}

#[test]
fn a_fast_source_waits_for_one_with_a_backlog() {
    simulate(1, async {
        let job = with_a_fast_source(job(), |job| orders::timed(job, Stuck));
        let job = job.start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(100)).await;
        assert_paused(&job, 0, "catching up on stuck. Watermark alignment has paused items:0 until stuck");
        assert_eq!(job.status().held_by.as_deref(), Some("stuck"));
    });
}

#[test]
fn a_source_that_waits_commits_what_the_other_needs() {
    simulate(1, async {
        let seldom = job().commit_interval(Duration::from_secs(3_600));
        let job = with_a_fast_source(seldom, |job| orders::timed(job, Stuck));
        let job = job.start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(100)).await;
        assert_paused(&job, 0, "Watermark alignment has paused items:0");
    });
}

#[test]
fn a_fast_source_waits_for_a_silent_one_until_that_speaks_or_is_idle() {
    for workers in [1, 2] {
        simulate(1, async {
            let (quiet, store, mut jobs) = (Items::open(1), MemoryStore::new(), Vec::new());
            for _ in 0..workers {
                let job = with_a_fast_source(job(), |job| orders::timed(job, quiet.clone()));
                jobs.push(job.start(store.clone()).await.unwrap());
            }
            sleep(Duration::from_secs(30)).await;
            assert_paused(&jobs[0], 0, "Watermark alignment has paused items:0");
            quiet.extend(0, [order(1, 1000, 1)]);
            sleep(Duration::from_secs(50)).await;
            assert_paused(&jobs[0], 100_000, "counts as idle");
            assert_eq!(until(&jobs[0], |status| status.total.read > RECORDS).await.total.late, 0);
        });
    }
}

#[test]
fn a_run_that_is_to_end_waits_for_no_silent_source() {
    for extent in [Extent::CatchUp, Extent::Drain] {
        simulate(1, async {
            let never_idle = EventTime::new(|_: &Order| Timestamp::MIN).idle_after(Duration::MAX);
            let job = with_a_fast_source(job(), |job| job.read(Items::open(1)).event_time_with(never_idle));
            assert_eq!(job.extent(extent).run(MemoryStore::new()).await.unwrap().total.read, RECORDS);
        });
    }
}

#[test]
fn a_longer_max_delay_pauses_no_one() {
    simulate(1, async {
        let (live, hour) = (Items::open(1), Duration::from_secs(3_600));
        live.extend(0, [order(1, 2_000, 1)]);
        let time_of = |order: &Order| Timestamp::from_secs(order.second);
        let job = with_a_fast_source(job(), |job| job.read(live).event_time(time_of, hour));
        let job = job.start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        assert_eq!(job.status().total.read, RECORDS + 1);
    });
}

#[test]
fn a_table_does_not_wait_for_a_stream_that_waits_for_it() {
    simulate(1, async {
        let job = job();
        let (shops, orders) = (job.read(Items::new(plenty())), orders::timed(&job, Items::new(plenty())));
        let timed_shops = shops.clone().event_time(|shop| Timestamp::from_secs(shop.second), Duration::ZERO);
        orders::revenue(timed_shops.union(orders.clone())).discard();
        orders
            .lookup(shops.key_by(|shop| shop.shop).into_table(), |order| Some(order.shop))
            .inner()
            .discard();
        assert_eq!(job.run(MemoryStore::new()).await.unwrap().total.read, 2 * RECORDS);
    });
}
