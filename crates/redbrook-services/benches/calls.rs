//! Each limit and dedupe call against a bare `INCR`, on the same client and server in the same run.
//!
//! The kinds take turns in short rounds, and each figure is the median of its rounds' ratios, so that a noisy machine
//! harms them all alike. Round trips are counted by the server.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use redbrook_client::Command;
use redbrook_services::Services;
use redbrook_services::dedupe::Remember;
use redbrook_services::limit::Limit;
use redbrook_testkit::Server;
use redbrook_testkit::figures::{about, heading, median};

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(150);
const KEYS: u64 = 1_000;
const HOUR: Duration = Duration::from_secs(3_600);

/// Makes one call. Limits are high enough to allow each, and every id is new, so each call writes.
type Call = Box<dyn Fn(u64) -> BoxFuture<'static, bool>>;

fn calls(services: &Services) -> Vec<(&'static str, Call)> {
    let client = services.client().clone();
    let incr: Call = Box::new(move |number| {
        let (client, incr) = (client.clone(), Command::new("INCR").key(format!("counter:{}", number % KEYS)));
        async move { client.call::<u64>(incr).await.unwrap() > 0 }.boxed()
    });
    let limit = |name, limit| -> (_, Call) {
        let limiter = services.limiter(name, limit).unwrap();
        let call = move |number: u64| {
            let limiter = limiter.clone();
            async move { limiter.try_acquire(&(number % KEYS).to_string()).await.unwrap().is_allowed() }
                .boxed()
        };
        (name, Box::new(call))
    };
    let dedupe = |name, remember| -> (_, Call) {
        let deduper = services.deduper(name, remember).unwrap();
        let call = move |number: u64| {
            let deduper = deduper.clone();
            async move { deduper.check_and_mark(&number.to_string()).await.unwrap() }.boxed()
        };
        (name, Box::new(call))
    };
    vec![
        ("INCR", incr),
        limit("sliding window", Limit::sliding_window(100_000, Duration::from_secs(60))),
        limit("token bucket", Limit::token_bucket(1, Duration::from_secs(1), 100_000)),
        limit("leaky bucket", Limit::leaky_bucket(100_000, Duration::from_secs(1), 100_000)),
        dedupe("dedupe: set", Remember::forever()),
        dedupe("dedupe: window", Remember::within(HOUR)),
        dedupe("dedupe: Bloom", Remember::bloom(HOUR, 1_000_000, 0.001)),
    ]
}

/// The calls a second that these callers make together.
async fn rate(callers: &[&Call]) -> f64 {
    let began = Instant::now();
    let calling = callers.iter().map(async |call| {
        let (mut calls, mut passed) = (0, 0);
        while began.elapsed() < ROUND {
            passed += u32::from(call(fastrand::u64(..)).await);
            calls += 1;
        }
        assert!(passed + 2 >= calls - calls / 100, "only {passed} of {calls} calls passed");
        calls
    });
    f64::from(join_all(calling).await.iter().sum::<u32>()) / began.elapsed().as_secs_f64()
}

/// How often the server reads from a client for each call, when calls are made one at a time.
async fn round_trips(server: &Server, call: &Call) -> f64 {
    let reads = || {
        let stats: String = server.query(&["INFO", "stats"]);
        stats
            .lines()
            .find_map(|line| line.strip_prefix("total_reads_processed:")?.parse::<f64>().ok())
            .unwrap()
    };
    let before = reads();
    for _ in 0..2_000 {
        call(fastrand::u64(..)).await;
    }
    (reads() - before) / 2_000.0
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let server = Server::start();
    let mut clients = Vec::new();
    for _ in 0..8 {
        clients.push(calls(&Services::connect(&server.url()).await.unwrap()));
    }
    let mut lines = Vec::new();
    for (name, call) in &clients[0] {
        lines.push(format!("| {name} | {:.2} |", round_trips(&server, call).await));
    }
    for (connections, callers) in [(1, 1), (8, 8), (1, 64)] {
        let mut rates = vec![Vec::new(); lines.len()];
        for kind in (0..ROUNDS).flat_map(|_| 0..lines.len()) {
            let callers = Vec::from_iter((0..callers).map(|caller| &clients[caller % connections][kind].1));
            rates[kind].push(rate(&callers).await);
        }
        for (line, own) in lines.iter_mut().zip(&rates) {
            let ratio = median(own.iter().zip(&rates[0]).map(|(own, incr)| own / incr));
            *line += &format!(" {} ({ratio:.2}) |", about(median(own.clone())));
        }
    }
    heading("Call | Round trips | 1 caller | 8, with a connection each | 64, on one connection");
    println!("{}", lines.join("\n"));
}
