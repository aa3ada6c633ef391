//! A primary and its lagging replica.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// How long a write waits for the replica before it gives up, though it may still get there.
const PATIENCE: Duration = Duration::from_millis(150);

pub(crate) struct Shard<S> {
    servers: Mutex<Servers<S>>,
    failed_over: Notify,
    /// Wakes blocked readers.
    pub news: Notify,
}

struct Servers<S> {
    primary: S,
    /// For each write on its way to the replica: when it arrives, and what the replica holds until then.
    in_flight: VecDeque<(Instant, S)>,
    most_lag_ms: u64,
    stalled_until: Instant,
    down_until: Instant,
    failovers: u32,
}

impl<S> Servers<S> {
    fn replicate(&mut self, now: Instant) {
        while self.in_flight.pop_front_if(|(arrival, _)| *arrival <= now).is_some() {}
    }

    fn require_up(&self, now: Instant) -> Result<()> {
        if now < self.down_until { Err(Error::unavailable("the shard has no primary")) } else { Ok(()) }
    }
}

impl<S: Clone + Default> Shard<S> {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        let servers = Servers {
            primary: S::default(),
            in_flight: VecDeque::new(),
            most_lag_ms: 0,
            stalled_until: now,
            down_until: now,
            failovers: 0,
        };
        Self { servers: Mutex::new(servers), failed_over: Notify::new(), news: Notify::new() }
    }

    /// Sees every write, replicated or not.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&S) -> Result<T>) -> Result<T> {
        let servers = self.servers.lock();
        servers.require_up(Instant::now())?;
        read(&servers.primary)
    }

    /// Changes the primary at once. If it `waits`, it returns once the replica has this write and all before it.
    pub(crate) async fn write<T>(&self, waits: bool, change: impl FnOnce(&mut S) -> Result<T>) -> Result<T> {
        let now = Instant::now();
        let (answer, arrival) = {
            let servers = &mut *self.servers.lock();
            servers.require_up(now)?;
            servers.replicate(now);
            let earliest = servers.in_flight.back().map_or(now, |(arrival, _)| *arrival);
            let lag = Duration::from_millis(fastrand::u64(..=servers.most_lag_ms));
            let arrival = (now + lag).max(earliest).max(servers.stalled_until);
            if arrival > now {
                servers.in_flight.push_back((arrival, servers.primary.clone()));
            }
            (change(&mut servers.primary)?, arrival)
        };
        if !waits || arrival == now {
            return Ok(answer);
        }
        match timeout_at(arrival.min(now + PATIENCE), self.failed_over.notified()).await {
            Ok(()) => Err(Error::unavailable("the primary was lost before it answered")),
            Err(_) if arrival > now + PATIENCE => Err(Error::unavailable("the replica has not confirmed")),
            Err(_) => Ok(answer),
        }
    }

    pub(crate) fn failovers(&self) -> u32 {
        self.servers.lock().failovers
    }
}

/// What can be done to a shard, whatever it holds.
pub(crate) trait Replicated: Send + Sync {
    /// Each write from now on takes up to so long to reach the replica.
    fn lag(&self, most_ms: u64);

    /// No new write reaches the replica for so long.
    fn stall(&self, time: Duration);

    /// Promotes the replica, after some time with no primary. Gives the number of writes that are lost.
    fn fail_over(&self, downtime: Duration) -> usize;
}

impl<S: Send> Replicated for Shard<S> {
    fn lag(&self, most_ms: u64) {
        self.servers.lock().most_lag_ms = most_ms;
    }

    fn stall(&self, time: Duration) {
        self.servers.lock().stalled_until = Instant::now() + time;
    }

    fn fail_over(&self, downtime: Duration) -> usize {
        let (servers, now) = (&mut *self.servers.lock(), Instant::now());
        servers.replicate(now);
        let lost = servers.in_flight.len();
        if let Some((_, replica)) = servers.in_flight.drain(..).next() {
            servers.primary = replica;
        }
        (servers.stalled_until, servers.down_until) = (now, now + downtime);
        servers.failovers += 1;
        self.failed_over.notify_waiters();
        self.news.notify_waiters();
        lost
    }
}
