//! Runs a job to its end in a way that a seed decides: batch sizes, commit points, snapshots, partitions and crashes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use proptest::test_runner::{Config, RngSeed};
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{DeadLetter, JobId, Result};
use redbrook_flow::{Collect, Data, Job, MemoryStore, StoredJob, Stream, Summary};
use redbrook_testkit::FaultyStore;
use tokio::sync::Notify;

pub(crate) use crate::paused::{NOW, simulate};

pub(crate) struct Ran<U> {
    /// In the order of their delivery.
    pub rows: Vec<U>,
    pub dead_letters: Vec<DeadLetter>,
    /// Of the last worker. `total` covers them all.
    pub summary: Summary,
    /// The fields left in keyed tasks.
    pub state_fields: u64,
}

/// So many cases, the same on every run.
pub(crate) fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `build` is called again after each crash.
pub(crate) fn run<U: Data + Clone>(seed: u64, build: impl Fn(&Job) -> Stream<U>) -> Ran<U> {
    try_run(seed, build).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
}

pub(crate) fn try_run<U: Data + Clone>(seed: u64, build: impl Fn(&Job) -> Stream<U>) -> Result<Ran<U>> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let partitions = dice.usize(1..=4);
    let mut crashes_left = dice.usize(0..4);
    let (store, rows) = (MemoryStore::new(), Collect::new());
    simulate(seed, async {
        let started = tokio::time::Instant::now();
        loop {
            let job = Job::new("test")
                .partitions(partitions)
                .batch_size(dice.choice([1, 2, 3, 7, 50, 1024]).unwrap())
                .commit_interval(Duration::from_millis(dice.choice([0, 0, 100]).unwrap()))
                .lease(Duration::from_millis(400))
                .snapshot_every([400, 4_000, 1 << 20][(seed % 3) as usize])
                .clock_from(NOW + started.elapsed());
            build(&job).write(rows.clone());
            let crash = Crash::after(if crashes_left > 0 { dice.usize(1..60) } else { usize::MAX });
            let job = job.start(crash.on(store.clone())).await?;
            let summary = tokio::select! {
                biased;
                () = crash.happened() => {
                    crashes_left -= 1;
                    continue;
                }
                summary = job.wait() => summary?,
            };
            let keyed = job.status().tasks.into_iter().filter(|task| task.split.is_none());
            return Ok(Ran {
                rows: rows.records(),
                dead_letters: dead_letters(store.clone(), "test").await,
                summary,
                state_fields: keyed.map(|task| task.state_fields).sum(),
            });
        }
    })
}

pub(crate) async fn dead_letters(store: impl IntoStore, job: &str) -> Vec<DeadLetter> {
    StoredJob::open(store, job)
        .await
        .unwrap()
        .dead_letters(None)
        .map_ok(|kept| kept.letter)
        .try_collect()
        .await
        .unwrap()
}

/// The generation of a job that its manifest names.
pub(crate) async fn job_id(store: &dyn Store, name: &str) -> JobId {
    let manifest: serde_json::Value =
        serde_json::from_slice(&store.manifest(name).await.unwrap().unwrap()).unwrap();
    let generation = &manifest["life"];
    JobId { name: name.into(), generation: generation.as_u64().unwrap() }
}

/// Cuts a worker off from its store for good, at one of the failpoints of the commit protocol.
#[derive(Clone)]
pub(crate) struct Crash {
    points_left: Arc<AtomicUsize>,
    happened: Arc<Notify>,
}

impl Crash {
    /// It lets so many failpoints pass first.
    pub(crate) fn after(points: usize) -> Self {
        Self { points_left: Arc::new(points.into()), happened: Arc::default() }
    }

    /// From now on, it lets only so many pass.
    pub(crate) fn in_points(&self, points: usize) {
        self.points_left.store(points, Ordering::Relaxed);
    }

    /// A store with failpoints around the calls that move records.
    pub(crate) fn on(&self, store: impl IntoStore) -> FaultyStore {
        self.around(store, |call| matches!(call, "commit" | "post" | "forget" | "outbox"))
    }

    pub(crate) fn on_every_call(&self, store: impl IntoStore) -> FaultyStore {
        self.around(store, |_| true)
    }

    fn around(&self, store: impl IntoStore, has_failpoints: fn(&str) -> bool) -> FaultyStore {
        let crash = self.clone();
        FaultyStore::new(store, move |point| {
            let crash = crash.clone();
            async move {
                if has_failpoints(point.call) {
                    crash.point().await;
                }
                Ok(())
            }
        })
    }

    /// A failpoint. From the crash on, none returns.
    pub(crate) async fn point(&self) {
        if self
            .points_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_err()
        {
            self.happened.notify_one();
            std::future::pending().await
        }
    }

    pub(crate) async fn happened(&self) {
        self.happened.notified().await;
    }
}
