//! The servers, the way to them from each worker, and the faults that strike on that way.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::{Error, Result};
use redbrook_testkit::{Failpoint, FaultyStore};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::rules::Without;
use crate::shard::{Replicated, Shard};
use crate::sink::Ledger;
use crate::store::ShardedStore;

pub(crate) const LEASE_MS: u64 = 200;

pub(crate) fn millis(range: std::ops::RangeInclusive<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The request or the reply is lost.
    Loss,
    Crash,
    /// All of the worker's calls hang for longer than its lease, and then go on.
    Zombie,
    /// This call hangs, and the worker's renewals for longer, while its other calls go on.
    Starvation,
    /// The worker stops cleanly, and another joins later.
    Stop,
    Failover,
    /// A replica falls far behind, and is promoted.
    StaleFailover,
    /// The same, and the worker dies while the replica is behind.
    StaleFailoverAndCrash,
}

/// What is yet to go wrong. Each seed has only some kinds of fault, which brings out what they do together.
#[derive(Default)]
struct Storm {
    kinds: Vec<Fault>,
    faults_left: u32,
    /// Beside those, at the reply to a snapshot's commit.
    snapshot_faults_left: u32,
    /// A fault strikes at one in so many steps of the protocol.
    rarity: u32,
    most_latency_ms: u64,
}

pub(crate) struct World {
    pub rules: Without,
    pub store: ShardedStore,
    pub ledger: Shard<Ledger>,
    /// How many of [`shards`](Self::shards) can fail.
    fallible: usize,
    storm: Mutex<Storm>,
    started: Instant,
    pub trace: Option<Mutex<Vec<String>>>,
}

impl World {
    /// A calm one.
    pub(crate) fn new(rules: Without, is_sink_fallible: bool, is_traced: bool) -> Arc<Self> {
        let store = ShardedStore::new(rules, if fastrand::u8(..4) == 0 { 1 } else { usize::MAX }, 2);
        Arc::new(Self {
            rules,
            fallible: store.shards().count() + usize::from(is_sink_fallible),
            store,
            ledger: Shard::new(),
            storm: Mutex::default(),
            started: Instant::now(),
            trace: is_traced.then(Mutex::default),
        })
    }

    pub(crate) fn note(&self, what: fmt::Arguments<'_>) {
        if let Some(trace) = &self.trace {
            trace.lock().push(format!("{:5} ms  {what}", self.started.elapsed().as_millis()));
        }
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &dyn Replicated> {
        self.store.shards().chain([&self.ledger as _]).take(self.fallible)
    }

    pub(crate) fn begin_storm(&self) {
        use Fault::*;
        let kinds = [Loss, Crash, Zombie, Starvation, Stop, Failover, StaleFailover, StaleFailoverAndCrash];
        *self.storm.lock() = Storm {
            kinds: fastrand::choose_multiple(kinds, fastrand::usize(1..=4)),
            faults_left: fastrand::u32(1..=6),
            snapshot_faults_left: 1,
            rarity: fastrand::u32(4..40),
            most_latency_ms: fastrand::choice([0, 0, 2, 10]).unwrap(),
        };
        self.shards().for_each(|shard| shard.lag(fastrand::choice([0, 2, 10, 30]).unwrap()));
    }

    /// No new fault strikes. Those that have struck run out within three leases.
    pub(crate) fn heal(&self) {
        self.note(format_args!("the storm ends"));
        *self.storm.lock() = Storm::default();
        self.shards().for_each(|shard| shard.lag(0));
    }

    /// How long a call takes to pass a point, and what strikes it there.
    fn draw(&self, point: Failpoint) -> (Duration, Option<Fault>) {
        let storm = &mut *self.storm.lock();
        // These come by the clock, and would use up the faults while nothing is at stake.
        let is_routine = matches!(point.call, "heartbeat" | "head" | "renew");
        // Snapshots come late in a run, and few faults would strike one by chance.
        let is_in_snapshot = point.call == "commit" && point.after && self.store.last_commit_had_blocks();
        let rarity = if is_in_snapshot { 2 } else { storm.rarity * if is_routine { 10 } else { 1 } };
        let left = if is_in_snapshot { &mut storm.snapshot_faults_left } else { &mut storm.faults_left };
        let strikes = *left > 0 && fastrand::u32(..rarity) == 0;
        *left -= u32::from(strikes);
        let latency = if fastrand::u8(..4) == 0 { millis(0..=storm.most_latency_ms) } else { Duration::ZERO };
        (latency, strikes.then(|| storm.kinds[fastrand::usize(..storm.kinds.len())]))
    }

    /// Cuts some shard's replica off, and promotes it after `delay`.
    fn fail_over(self: &Arc<Self>, delay: Duration) {
        let (world, number) = (self.clone(), fastrand::usize(..self.fallible));
        self.shards().nth(number).unwrap().stall(delay * 2);
        tokio::spawn(async move {
            sleep(delay).await;
            let downtime = if fastrand::bool() { Duration::ZERO } else { millis(0..=LEASE_MS / 2) };
            let lost = world.shards().nth(number).unwrap().fail_over(downtime);
            world.note(format_args!("shard {number} fails over for {downtime:?}, and loses {lost} writes"));
        });
    }
}

/// Between one worker and every server.
pub(crate) struct Link {
    pub world: Arc<World>,
    pub name: String,
    pub crashed: Notify,
    pub told_to_stop: Notify,
    hangs_until: Mutex<Instant>,
    starves_until: Mutex<Instant>,
}

impl Link {
    pub(crate) fn new(world: &Arc<World>, name: String) -> Arc<Self> {
        let (crashed, told_to_stop) = Default::default();
        Arc::new(Self {
            world: world.clone(),
            name,
            crashed,
            told_to_stop,
            hangs_until: Instant::now().into(),
            starves_until: Instant::now().into(),
        })
    }

    pub(crate) fn store(self: &Arc<Self>) -> FaultyStore {
        let link = self.clone();
        FaultyStore::new(self.world.store.clone(), move |point| {
            let link = link.clone();
            async move { link.pass(point).await }
        })
    }

    /// Takes a request to its server, or a reply back.
    pub(crate) async fn pass(self: &Arc<Self>, point: Failpoint) -> Result<()> {
        let (mut latency, fault) = self.world.draw(point);
        if let Some(fault) = fault {
            self.world.note(format_args!("{} meets {fault:?} at {point:?}", self.name));
            latency += self.strike(fault)?;
        }
        let mut start = Instant::now().max(*self.hangs_until.lock());
        if matches!(point.call, "renew" | "heartbeat") {
            start = start.max(*self.starves_until.lock());
        }
        if start + latency > Instant::now() {
            sleep_until(start + latency).await;
        }
        let way = if point.after { "<-" } else { "->" };
        self.world.note(format_args!("{} {way} {}", self.name, point.call));
        Ok(())
    }

    /// Gives the delay of the call that it strikes.
    fn strike(self: &Arc<Self>, fault: Fault) -> Result<Duration> {
        match fault {
            Fault::Loss => return Err(Error::unavailable("the connection was cut")),
            Fault::Crash => self.crash(),
            Fault::Zombie => self.hang(millis(LEASE_MS..=LEASE_MS * 3)),
            Fault::Starvation => {
                let delay = millis(LEASE_MS..=LEASE_MS * 2);
                *self.starves_until.lock() = Instant::now() + delay + millis(0..=LEASE_MS);
                return Ok(delay);
            }
            Fault::Stop => self.told_to_stop.notify_one(),
            Fault::Failover => self.world.fail_over(millis(0..=20)),
            Fault::StaleFailover => self.world.fail_over(millis(20..=LEASE_MS)),
            Fault::StaleFailoverAndCrash => {
                self.world.fail_over(millis(LEASE_MS..=LEASE_MS * 3));
                let link = self.clone();
                tokio::spawn(async move {
                    sleep(millis(0..=50)).await;
                    link.crash();
                });
            }
        }
        Ok(Duration::ZERO)
    }

    fn hang(&self, time: Duration) {
        let until = &mut *self.hangs_until.lock();
        *until = (Instant::now() + time).max(*until);
    }

    /// No call passes between now and when the worker's tasks are dropped.
    fn crash(&self) {
        self.hang(Duration::from_secs(3_600));
        self.crashed.notify_one();
    }
}
