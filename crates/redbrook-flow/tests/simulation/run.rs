//! One seed's run: a job, its workers, a storm, and then calm.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use redbrook_core::{Error, Reason, Result};
use redbrook_flow::aggregate::sum;
use redbrook_flow::{Counts, Items, Job, Outcome, Summary, Tumbling};
use tokio::time::sleep;

use crate::orders::{self, Order, Row};
use crate::paused::{NOW, simulate};
use crate::rules::{Rule, Without};
use crate::sink::LedgerSink;
use crate::world::{LEASE_MS, Link, World, millis};

const LEASE: Duration = Duration::from_millis(LEASE_MS);
const STORM: Duration = Duration::from_millis(LEASE_MS * 5);
/// How long the job has to finish, once the storm is over.
const CALM: Duration = Duration::from_millis(LEASE_MS * 25);
const INPUTS: u64 = 16;

/// What outlasts a finished job. The lists are sorted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Results {
    pub rows: Vec<Row>,
    pub late: Vec<Order>,
    pub rejected: Vec<String>,
    pub counts: Counts,
    /// The blobs that no state needs.
    pub orphans: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Ending {
    /// As each worker left it.
    Finished(Vec<Results>),
    Failed(Error),
    Stuck,
}

pub(crate) fn input(seed: u64) -> Vec<Vec<Order>> {
    orders::random(seed % INPUTS, 2, 12)
}

/// Of one worker with no faults.
pub(crate) fn undisturbed(seed: u64) -> &'static Results {
    static RESULTS: LazyLock<Vec<Results>> = LazyLock::new(|| (0..INPUTS).map(run_undisturbed).collect());
    &RESULTS[(seed % INPUTS) as usize]
}

fn run_undisturbed(seed: u64) -> Results {
    simulate(seed, async {
        let world = World::new(Without::NOTHING, true, false);
        let link = Link::new(&world, "alone".into());
        let summary = job(&link, &Items::in_splits(input(seed))).run(link.store()).await.unwrap();
        results(&world, summary.total)
    })
}

/// How it ended and, if it `is_traced`, every call and fault.
pub(crate) fn disturbed(seed: u64, rules: Without, is_traced: bool) -> (Ending, Vec<String>) {
    simulate(seed, async {
        // With no waits at all, a job cannot know that it lost its manifest, or its sink's last rows.
        let is_durable = rules.keeps(Rule::WaitAfterCreation);
        let world = World::new(rules, is_durable, is_traced);
        let splits = input(seed);
        let source = Items::open(splits.len());
        if !is_durable {
            let link = Link::new(&world, "founder".into());
            drop(job(&link, &source).start(world.store.clone()).await.unwrap());
        }
        world.begin_storm();
        let seats = (0..fastrand::u32(2..=3)).map(|seat| keep_filled(&world, seat, &source));
        let weather = async {
            tokio::join!(feed(&source, splits), sleep(STORM));
            world.heal();
            sleep(CALM).await;
        };
        let ending = tokio::select! {
            biased;
            ended = try_join_all(seats) => ended.map_or_else(Ending::Failed, Ending::Finished),
            () = weather => Ending::Stuck,
        };
        (ending, world.trace.as_ref().map(|trace| trace.lock().clone()).unwrap_or_default())
    })
}

/// Each shop's revenue, and from that each region's. Some records are late, and some results are rejected.
pub(crate) fn job(link: &Arc<Link>, source: &Items<Order>) -> Job {
    let job = Job::new("test")
        .partitions(2)
        .host("simulated")
        .lease(LEASE)
        .stop_timeout(LEASE * 2)
        .clock_from(NOW)
        .snapshot_every(fastrand::choice([8, 40, 100, 1 << 20]).unwrap())
        .batch_size(fastrand::choice([3, 1024]).unwrap())
        .commit_interval(Duration::from_millis(fastrand::choice([0, 100]).unwrap()));
    orders::revenue(orders::timed(&job, source.clone()))
        .key_by(|row| row.0 % 3)
        .window(Tumbling::seconds(10))
        .aggregate((sum(|row: &Row| row.2), sum(|row: &Row| row.3)))
        .map(|region| (region.key, region.window_start.as_secs(), region.value.0, region.value.1))
        .try_map(|row| if row.3 % 3 == 0 { Err("a multiple of three") } else { Ok(*row) })
        .write(LedgerSink(link.clone()));
    job
}

/// Gives the input in a few bursts, so that it is in flight when faults strike.
async fn feed(source: &Items<Order>, splits: Vec<Vec<Order>>) {
    for burst in 0..3 {
        for (number, split) in splits.iter().enumerate() {
            source.extend(number, split.chunks(split.len().div_ceil(3)).nth(burst).unwrap().iter().copied());
        }
        sleep(millis(0..=LEASE_MS / 2)).await;
    }
    source.close();
}

/// Starts one worker after another, until one sees the job finish.
pub(crate) async fn keep_filled(world: &Arc<World>, seat: u32, source: &Items<Order>) -> Result<Results> {
    let mut life = 0;
    loop {
        life += 1;
        if life > 1 || fastrand::bool() {
            sleep(millis(0..=LEASE_MS / 2)).await;
        }
        let link = Link::new(world, format!("worker {seat}.{life}"));
        let summary = tokio::select! {
            biased;
            () = link.crashed.notified() => continue,
            summary = work(&link, source) => summary?,
        };
        world.note(format_args!("{} ends with {summary:?}", link.name));
        if summary.outcome != Outcome::Stopped {
            // A job that says it has finished must not depend on anything that a failover would take back.
            world.shards().for_each(|shard| _ = shard.fail_over(Duration::ZERO));
            return Ok(results(world, summary.total));
        }
    }
}

async fn work(link: &Arc<Link>, source: &Items<Order>) -> Result<Summary> {
    let handle = job(link, source).start(link.store()).await?;
    tokio::select! {
        biased;
        summary = handle.wait() => summary,
        () = link.told_to_stop.notified() => handle.stop().await,
    }
}

pub(crate) fn results(world: &World, counts: Counts) -> Results {
    let mut rows = world.ledger.read(|ledger| Ok(ledger.rows.clone())).unwrap();
    let letters = world.store.all_dead_letters();
    let (late, rejected): (Vec<_>, Vec<_>) =
        letters.into_iter().partition(|letter| letter.reason == Reason::Late);
    let mut rejected: Vec<_> = rejected.into_iter().map(|letter| letter.record).collect();
    rows.sort();
    rejected.sort();
    Results { rows, late: orders::late_orders(&late), rejected, counts, orphans: world.store.orphans() }
}
