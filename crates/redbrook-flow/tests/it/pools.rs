//! Sources whose splits are many, or come and go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::source::{Batch, Extent, Flow, Listed, Reader, Reopen, Source, Split};
use redbrook_core::{Backoff, Result, Timestamp};
use redbrook_flow::aggregate::first;
use redbrook_flow::{Calls, Collect, Job, JobStatus, MemoryBudget, MemoryStore, Stream, Tumbling};
use tokio::time::sleep;

use crate::harness::{self, NOW, simulate};
use crate::live::until;
use crate::orders::{self, Order, Row, order};

/// Like a folder of files.
#[derive(Clone)]
struct Folder {
    inside: Arc<Mutex<Inside>>,
    is_pooled: bool,
    follows: bool,
}

#[derive(Default)]
struct Inside {
    files: BTreeMap<String, Vec<Order>>,
    open: usize,
    most_open: usize,
    openings: usize,
}

impl Folder {
    fn of(files: impl IntoIterator<Item = Vec<Order>>) -> Self {
        let folder = Self { inside: Arc::default(), is_pooled: true, follows: false };
        files.into_iter().enumerate().for_each(|(number, orders)| folder.add(number, orders));
        folder
    }

    fn followed(self) -> Self {
        Self { follows: true, ..self }
    }

    fn add(&self, file: usize, orders: impl IntoIterator<Item = Order>) {
        self.inside.lock().files.entry(format!("file-{file:04}")).or_default().extend(orders);
    }

    fn delete(&self, file: usize) {
        self.inside.lock().files.remove(&format!("file-{file:04}"));
    }

    fn revenue(&self, rows: &Collect<Row>) -> Job {
        let job = Job::new("test").partitions(2).lease(Duration::from_millis(400)).clock_from(NOW);
        orders::revenue(orders::timed(&job, self.clone())).write(rows.clone());
        job
    }
}

impl Source for Folder {
    type Item = Order;
    type Position = usize;
    type Reader = OpenFile;

    fn name(&self) -> String {
        "folder".into()
    }

    fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.follows.then_some(Duration::from_secs(2))
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Ok(self.inside.lock().files.keys().cloned().collect())
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let listed = |(name, orders): (&String, &Vec<Order>)| {
            let mut listed = Listed::new(name.clone());
            (listed.version, listed.quiet_for) = (Some(orders.len() as u64), Duration::from_secs(1));
            listed
        };
        Ok(self.inside.lock().files.iter().map(listed).collect())
    }

    async fn open(&self, split: Split<usize>) -> Result<OpenFile> {
        let mut inside = self.inside.lock();
        (inside.open, inside.openings) = (inside.open + 1, inside.openings + 1);
        inside.most_open = inside.most_open.max(inside.open);
        let waits = self.follows && split.extent == Extent::All;
        Ok(OpenFile {
            inside: self.inside.clone(),
            name: split.name,
            next: split.position.unwrap_or(0),
            waits,
        })
    }
}

struct OpenFile {
    inside: Arc<Mutex<Inside>>,
    name: String,
    next: usize,
    waits: bool,
}

impl Reader<Order, usize> for OpenFile {
    async fn read(&mut self, limit: usize) -> Result<Batch<Order, usize>> {
        let inside = self.inside.lock();
        let unread = inside.files.get(&self.name).map_or(&[][..], |orders| &orders[self.next..]);
        let orders = unread[..limit.min(unread.len())].to_vec();
        self.next += orders.len();
        let flow = match (orders.len() < unread.len(), self.waits) {
            (true, _) => Flow::Behind,
            (false, true) => Flow::CaughtUp,
            (false, false) => Flow::Ended,
        };
        let mut batch = Batch::new(orders, self.next, flow);
        batch.reopen = Some(Reopen::WhenChanged);
        Ok(batch)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.inside.lock().open -= 1;
    }
}

/// Files that overlap in time, follow each other, or are empty, in no order.
fn assorted(seed: u64) -> Vec<Vec<Order>> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut files = orders::random(seed, 12, 30);
    for file in &mut files {
        let start = dice.i64(0..4) * 50;
        file.truncate(dice.choice([0, 1, 2, 3, 30, 30]).unwrap());
        file.iter_mut().for_each(|order| order.second += start);
    }
    files
}

/// A file of a minute's orders, ten to the second.
fn minute(minute: i64) -> Vec<Order> {
    (0..600).map(|n| order(n as u8 % 5, minute * 60 + n / 10, 1)).collect()
}

fn slowly(orders: Stream<Order>) -> Stream<Order> {
    orders.map_async(Calls::concurrent(4), async |order: Order| {
        sleep(Duration::from_millis(order.cents as u64 % 70)).await;
        Ok::<_, String>(order)
    })
}

fn timed(orders: Stream<Order>) -> Stream<Order> {
    orders
        .event_time(|order| Timestamp::from_secs(order.second), Duration::from_secs(orders::MAX_DELAY as u64))
}

#[test]
fn each_record_is_judged_by_its_own_split_whatever_the_batches_and_crashes() {
    for seed in 0..120 {
        let files = assorted(seed);
        let folder = Folder::of(files.clone());
        let mut ran = harness::run(seed, |job| {
            let orders = job.read(folder.clone());
            orders::revenue(timed(if seed % 3 == 0 { slowly(orders) } else { orders }))
        });
        ran.rows.sort();
        assert_eq!(
            (ran.rows, orders::late_orders(&ran.dead_letters)),
            orders::expected(&files),
            "seed {seed}"
        );
    }
}

#[test]
fn ties_go_by_split_and_then_by_position() {
    let folder = Folder::of((0..20).map(|file| (0..5).map(|n| order(1, 3, file * 10 + n + 1)).collect()));
    for seed in 0..10 {
        let ran = harness::run(seed, |job| {
            let orders = orders::timed(job, folder.clone()).key_by(|order| order.shop);
            orders
                .window(Tumbling::seconds(10))
                .aggregate(first(|order: &Order| Some(order.cents)))
                .map(|it| it.value)
        });
        assert_eq!(ran.rows, [Some(1)], "seed {seed}");
    }
}

fn keyed_fields(status: &JobStatus) -> u64 {
    status.tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
}

#[test]
fn a_backfill_goes_by_event_time_with_few_splits_open() {
    simulate(1, async {
        // Their names are in the reverse order of their times.
        let (folder, times) = (Folder::of((0..300).rev().map(minute)), Collect::new());
        let job = Job::new("test").clock_from(NOW).batch_size(100).memory(MemoryBudget::new(4 << 20));
        let orders = orders::timed(&job, folder.clone());
        orders.clone().map(|order| order.second).write(times.clone());
        orders::revenue(orders).discard();
        let total = job.run(MemoryStore::new()).await.unwrap().total;
        assert_eq!((total.read, total.late), (180_000, 0));

        let inside = folder.inside.lock();
        assert!(
            inside.most_open <= 8 && inside.openings <= 3 * 300,
            "{} {}",
            inside.most_open,
            inside.openings
        );
        // Beyond the first two of each file, no record comes more than a few files early.
        for (read, second) in (0..).zip(&times.records()[600..]) {
            assert!(second - read / 10 < 10 * 60, "record {read} is of second {second}");
        }
    });
}

#[test]
fn splits_come_and_go_without_a_restart_or_a_trace() {
    simulate(1, async {
        let (folder, rows) = (Folder::of([minute(0)]).followed(), Collect::new());
        let job = folder.revenue(&rows).start(MemoryStore::new()).await.unwrap();
        // Each comes before the last has gone idle.
        for file in 1..=30 {
            sleep(Duration::from_secs(20)).await;
            folder.add(file, minute(file as i64));
            folder.delete(file - 1);
        }
        let status = until(&job, |status| status.total.read == 31 * 600).await;
        assert!(rows.records().len() >= 25 * 30 && keyed_fields(&status) < 6 * 30, "{status:?}");

        let status = until(&job, |status| status.tasks[0].idle).await;
        sleep(Duration::from_secs(1)).await;
        let openings = folder.inside.lock().openings;
        let before = job.status().tasks[0].clone();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(
            (job.status().tasks[0].commits, folder.inside.lock().openings),
            (before.commits, openings)
        );
        // The last file's position and watermark, and the watermark of the whole.
        assert_eq!((status.tasks.len(), before.state_fields, status.total.late), (3, 3, 0));
    });
}

#[test]
fn workers_read_each_record_of_a_followed_pool_once_through_crashes() {
    for seed in 0..30 {
        simulate(seed, async {
            let (folder, rows, store) = (Folder::of([vec![]]).followed(), Collect::new(), MemoryStore::new());
            let mut dice = fastrand::Rng::with_seed(seed);
            let start = async || folder.revenue(&rows).batch_size(2).start(store.clone()).await.unwrap();
            let mut workers = vec![start().await, start().await];
            for _ in 0..10 {
                folder.add(dice.usize(..6), (0..3).map(|shop| order(shop, 1, 7)));
                sleep(Duration::from_millis(dice.u64(..3000))).await;
                if dice.bool() {
                    drop(workers.swap_remove(dice.usize(..2)));
                    workers.push(start().await);
                }
            }
            until(&workers[0], |status| status.total.read == 30).await;
            drop(workers);
            folder.revenue(&rows).extent(Extent::Drain).run(store).await.unwrap();
            assert_eq!(rows.sorted(), [0, 1, 2].map(|shop| (shop, 0, 10, 70)), "seed {seed}");
        });
    }
}

#[test]
fn followed_splits_without_event_times_take_turns() {
    simulate(1, async {
        let long = (0..12).map(|_| vec![order(0, 0, 69); 5_000]);
        let (folder, orders) = (Folder::of(long.chain([vec![order(1, 0, 1)]])).followed(), Collect::new());
        let job = Job::new("test").clock_from(NOW).batch_size(10);
        slowly(job.read(folder)).write(orders.clone());
        let job = job.start(MemoryStore::new()).await.unwrap();
        until(&job, |status| status.total.written > 1_000).await;
        assert!(orders.records().contains(&order(1, 0, 1)));
    });
}

#[test]
fn no_split_goes_idle_in_the_catch_up_that_read_it() {
    for is_pooled in [true, false] {
        simulate(1, async {
            let backlog = (0..6_000).map(|second| order(2, second, 69)).collect();
            let folder = Folder { is_pooled, ..Folder::of([vec![order(1, 0, 1), order(1, 1, 1)], backlog]) };
            let store = MemoryStore::new();
            let catch_up = async || {
                let job = Job::new("test").clock_from(NOW).batch_size(10);
                orders::revenue(timed(slowly(job.read(folder.clone())))).discard();
                job.extent(Extent::CatchUp).run(store.clone()).await.unwrap().total
            };
            let began = tokio::time::Instant::now();
            catch_up().await;
            assert!(began.elapsed() > Duration::from_secs(90), "it must outlast idle_after");
            folder.add(0, [order(1, 2, 1)]);
            let total = catch_up().await;
            assert_eq!((total.read, total.late), (6_003, 0));
        });
    }
}

#[test]
fn a_catch_up_opens_only_what_has_changed() {
    simulate(1, async {
        let (folder, rows, store) = (Folder::of((0..50).map(minute)), Collect::new(), MemoryStore::new());
        let catch_up = async || {
            let summary = folder.revenue(&rows).extent(Extent::CatchUp).run(store.clone()).await.unwrap();
            (summary.run.read, std::mem::take(&mut folder.inside.lock().openings))
        };
        assert_eq!(catch_up().await.0, 30_000);
        assert_eq!(catch_up().await, (0, 0));
        folder.add(49, [order(1, 3000, 1)]);
        folder.add(50, [order(1, 3001, 1)]);
        assert_eq!(catch_up().await, (2, 2));
    });
}

#[test]
fn a_dead_letter_names_its_split_on_any_worker() {
    simulate(1, async {
        let (folder, store) = (Folder::of([vec![], vec![]]).followed(), MemoryStore::new());
        let start = async || {
            let job = Job::new("test").partitions(8).clock_from(NOW);
            let keyed = orders::timed(&job, folder.clone()).key_by(|order| order.shop);
            let refuse = async |_: Order| Err::<(), _>("refused");
            keyed.map_async(Calls::concurrent(1).retry(Backoff::exponential().attempts(1)), refuse).discard();
            job.start(store.clone()).await.unwrap()
        };
        let workers = [start().await, start().await];
        for worker in &workers {
            until(worker, |status| status.tasks[1..].iter().filter(|task| task.here).count() == 4).await;
        }
        folder.add(1, (0..20).map(|shop| order(shop, 1, 1)));
        until(&workers[0], |status| status.total.rejected == 20).await;
        let mut places =
            Vec::from_iter(harness::dead_letters(store, "test").await.into_iter().map(|it| it.place));
        let mut expected = Vec::from_iter((1..=20).map(|record| format!("file-0001, record {record}")));
        places.sort();
        expected.sort();
        assert_eq!(places, expected);
    });
}

#[test]
fn positions_and_watermarks_move_into_a_pool_and_out_of_it() {
    for seed in 0..24 {
        simulate(seed, async {
            let (files, rows, store) = (orders::random(seed, 4, 60), Collect::new(), MemoryStore::new());
            let folder = Folder::of(files.iter().map(|file| file[..20].to_vec()));
            let job = |is_pooled| {
                let job = Job::new("test").partitions(2).batch_size(7).clock_from(NOW);
                let orders = slowly(job.read(Folder { is_pooled, ..folder.clone() }));
                orders::revenue(timed(orders)).write(rows.clone());
                job.lease(Duration::from_millis(400))
            };
            // It is killed while records wait in the async step of each task.
            let killed = job(false).extent(Extent::CatchUp).start(store.clone()).await.unwrap();
            sleep(Duration::from_millis(110 + 10 * seed)).await;
            drop(killed);
            (0..4).for_each(|file| folder.add(file, files[file][20..40].to_vec()));
            job(true).extent(Extent::CatchUp).run(store.clone()).await.unwrap();
            (0..4).for_each(|file| folder.add(file, files[file][40..].to_vec()));
            job(seed % 2 == 0).version("2").upgrade(true).run(store.clone()).await.unwrap();
            let late = orders::late_orders(&harness::dead_letters(store, "test").await);
            assert_eq!((rows.sorted(), late), orders::expected(&files), "seed {seed}");
        });
    }
}

#[test]
fn a_split_far_ahead_of_a_silent_one_waits_until_that_is_idle() {
    simulate(1, async {
        let long = (1..300).flat_map(minute).collect();
        let (folder, rows) = (Folder::of([minute(0), long]).followed(), Collect::new());
        let job =
            folder.revenue(&rows).memory(MemoryBudget::new(4 << 20)).start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        let status = job.status();
        assert!(status.run.read < 30_000, "{:?}", status.run);
        assert_eq!(status.held_by.as_deref(), Some("file-0000"));
        assert!(status.bottleneck.sentence.contains("paused folder, which is far ahead of file-0000"));
        until(&job, |status| status.run.read == 180_000).await;
    });
}
