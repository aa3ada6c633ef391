//! Three workers and their servers suffer faults in an order that a seed decides, and give the rows of a job that is
//! left alone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use redbrook_testkit::{PATIENCE, SentinelGroup, Server, eventually_blocking, soak};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::orders::{Orders, PARTITIONS, STREAMS, entries};
use crate::rows::{assert_same, parse};
use crate::support::{Desk, Running};

const WORKERS: usize = 3;
const LEASE: Duration = Duration::from_secs(1);
const FEED_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillWorker,
    FreezeWorker,
    StopWorker,
    CutConnections,
    SwitchOver,
    KillPrimary,
}

const FAULTS: [Fault; 6] = [
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::StopWorker,
    Fault::CutConnections,
    Fault::SwitchOver,
    Fault::KillPrimary,
];

#[test]
fn on_a_cluster() {
    let cluster = Server::builder().args(["--cluster-node-timeout", "2000"]).start_cluster(3, 1);
    Chaos::start(cluster, 1).run(if soak() { 34 } else { 2 });
}

#[test]
fn with_sentinel() {
    Chaos::start(SentinelGroup::start(), 2).run(if soak() { 8 } else { 1 });
}

/// A join, and two windows with different keys. An order has at most one payment, so it counts in one row.
fn job(name: &str) -> String {
    format!(
        "name: {name}
partitions: 3
source:
  {STREAMS}
  fields: {{id: int, amount: int}}
  time: {{field: ts, unit: ms, max_delay: 500ms, idle_after: 1h}}
steps:
  - join:
      kind: left
      as: payment
      match: {{id: order_id}}
      after: 200ms
      with:
        source:
          stream: {{key: payments, format: json}}
          fields: {{order_id: int}}
          time: {{field: ts, unit: ms, max_delay: 50ms, idle_after: 1h}}
  - window:
      tumble: 250ms
      by: [shop]
      aggregate:
        orders: count(*)
        paid: count(payment.order_id)
        total: sum(amount)
        newest: max(id)
  - window:
      tumble: 500ms
      by: [band: total % 7]
      aggregate:
        orders: sum(orders)
        paid: sum(paid)
        total: sum(total)
        newest: max(newest)
sinks:
  - stream: {{key: {name}, format: json}}
"
    )
}

struct Chaos<D> {
    /// With their host names. They go before the servers and the folder.
    workers: Vec<(String, Running)>,
    started: usize,
    deployment: D,
    desk: Desk,
    rng: Rng,
    orders: Orders,
    fed: usize,
    fed_at: Instant,
    /// The highest time of an order so far.
    latest: u64,
}

impl<D: Deployment> Chaos<D> {
    fn start(deployment: D, seed: u64) -> Self {
        let (desk, rng, orders, fed_at) = (Desk::new(), Rng::with_seed(seed), Orders::new(), Instant::now());
        ["chaos", "calm"].into_iter().for_each(|name| desk.write(name, &job(name)));
        let mut chaos = Self {
            workers: Vec::new(),
            started: 0,
            deployment,
            desk,
            rng,
            orders,
            fed: 0,
            fed_at,
            latest: 0,
        };
        (0..WORKERS).for_each(|_| chaos.add_worker());
        chaos.await_progress();
        chaos
    }

    /// Each round has every kind of fault once.
    fn run(mut self, rounds: usize) {
        let (began, mut suffered) = (Instant::now(), BTreeMap::<Fault, usize>::new());
        for _ in 0..rounds {
            let mut faults = FAULTS;
            self.rng.shuffle(&mut faults);
            for fault in faults {
                eprintln!("{:>5} s: {fault:?}", began.elapsed().as_secs());
                self.inflict(fault);
                *suffered.entry(fault).or_default() += 1;
                // Otherwise the next fault strikes during the recovery from this one.
                if self.rng.bool() {
                    self.await_progress();
                }
            }
        }
        self.await_progress();
        let seconds = began.elapsed().as_secs();
        (0..WORKERS).for_each(|_| self.stop_worker(0));
        self.feed(1000);

        let [(rows, dead_letters), calm] = ["chaos", "calm"].map(|name| self.drain(name));
        let (orders, counts) = (self.fed, (rows.len(), dead_letters.len()));
        self.orders.assert_accounted_for(&rows, &dead_letters);
        assert!(rows.iter().any(|row| row["paid"].as_u64() > Some(0)), "the join matched nothing");
        assert_same(rows, calm.0);
        assert_same(dead_letters, calm.1);
        eprintln!(
            "{suffered:?} in {seconds} s: {orders} orders, {} rows, {} dead letters",
            counts.0, counts.1
        );
    }

    fn inflict(&mut self, fault: Fault) {
        // The fault finds records on their way, and no input that a failover could lose.
        let (burst, victim) = (self.rng.usize(20..300), self.rng.usize(..WORKERS));
        self.feed(burst);
        match fault {
            Fault::KillWorker => {
                let ended = self.workers.remove(victim).1.kill();
                assert_eq!(ended.status.code(), None, "{}", ended.stderr);
                self.add_worker();
            }
            Fault::FreezeWorker => {
                self.workers[victim].1.signal("STOP");
                let frozen = Instant::now();
                self.until("the frozen worker's leases to end", |_| frozen.elapsed() > LEASE);
                self.await_progress();
                self.workers[victim].1.signal("CONT");
            }
            Fault::StopWorker => {
                self.stop_worker(victim);
                self.add_worker();
            }
            Fault::CutConnections => {
                assert!(
                    self.deployment.servers().iter().map(|server| server.kill_connections()).sum::<usize>()
                        > 0
                );
            }
            Fault::SwitchOver => self.deployment.switch_over(&mut self.rng),
            Fault::KillPrimary => self.deployment.kill_primary(&mut self.rng),
        }
    }

    /// Returns once it has joined the job. Until then a fault of the servers would rightly end it.
    fn add_worker(&mut self) {
        self.started += 1;
        let (host, store, lease) =
            (format!("host-{}", self.started), self.deployment.url(), LEASE.as_millis());
        let worker = self.desk.start(&format!("run chaos --store {store} --lease {lease}ms --host {host}"));
        let prefix = format!("{host}/");
        self.workers.push((host, worker));
        self.until("a new worker to join", |chaos| {
            chaos.deployment.primaries().into_iter().any(|server| {
                let lists: Vec<String> = server.query(&["KEYS", "rb:{chaos:*}:workers"]);
                let mut names =
                    lists.iter().flat_map(|key| server.query::<Vec<String>>(&["ZRANGE", key, "0", "-1"]));
                names.any(|name| name.starts_with(&prefix))
            })
        });
    }

    fn stop_worker(&mut self, index: usize) {
        let (_, worker) = self.workers.remove(index);
        worker.signal("TERM");
        worker.wait().exited(0);
    }

    /// Waits for a row with an order that is not fed yet. No window closes unless every task before it runs.
    fn await_progress(&mut self) {
        let fed = self.fed as u64;
        self.until("new orders to reach the sink", |chaos| {
            let last: Vec<(String, (String, String))> =
                chaos.deployment.holder_of("chaos").query(&["XREVRANGE", "chaos", "+", "-", "COUNT", "1"]);
            last.iter().flat_map(|(_, (_, row))| parse(row)).any(|row| row["newest"].as_u64() > Some(fed))
        });
    }

    /// Feeds orders while it waits.
    fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        eventually_blocking(what, || {
            if self.fed_at.elapsed() < FEED_EVERY {
                return false;
            }
            for (host, worker) in &mut self.workers {
                assert!(!worker.has_ended(), "{host} ended before {what}");
            }
            self.feed(80);
            condition(self)
        });
    }

    /// Adds orders and the payments for two in three, and returns once the replicas have them.
    fn feed(&mut self, count: usize) {
        let mut streams = BTreeMap::<String, redis::Pipeline>::new();
        let mut add = |key: String, data: String| {
            streams.entry(key.clone()).or_default().cmd("XADD").arg((key, "*", "data", data)).ignore();
        };
        for order in parse(&self.orders.lines(count)) {
            self.fed += 1;
            add(format!("orders:{}", self.fed % PARTITIONS), order.to_string());
            self.latest = self.latest.max(order["ts"].as_u64().unwrap());
            if !self.fed.is_multiple_of(3) {
                // No payment is late, and some come too long after their order.
                let ts = self.latest + self.fed as u64 % 50;
                add("payments".into(), json!({"order_id": order["id"], "ts": ts}).to_string());
            }
        }
        for (key, mut adds) in streams {
            let mut connection = self.deployment.holder_of(&key).connect().unwrap();
            adds.cmd("WAIT").arg((D::REPLICAS, PATIENCE.as_millis() as u64));
            assert_eq!(adds.query::<(usize,)>(&mut connection).unwrap(), (D::REPLICAS,));
        }
        self.fed_at = Instant::now();
    }

    /// Runs a job to its end, and gives its rows and its dead letters.
    fn drain(&self, name: &str) -> (Vec<Value>, Vec<Value>) {
        let (store, sink) = (self.deployment.url(), self.deployment.holder_of(name));
        let mut worker = self.desk.start(&format!("run {name} --store {store} --drain"));
        let written = || sink.query::<usize>(&["XLEN", name]);
        while !worker.has_ended() {
            let before = written();
            eventually_blocking("more rows, or the end", || written() > before || worker.has_ended());
        }
        worker.wait().exited(3);
        (entries(sink, name), self.desk.dead_letters(name, &store))
    }
}

impl<D> Drop for Chaos<D> {
    fn drop(&mut self) {
        for (host, worker) in &self.workers {
            eprintln!("--- what {host} said\n{}", worker.stderr());
        }
    }
}
