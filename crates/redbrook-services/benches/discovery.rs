//! Discovery among 10,000 instances: from a local view, and by reading them from the server.

use std::hint::black_box;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redbrook_client::Command;
use redbrook_core::Result;
use redbrook_services::Services;
use redbrook_services::registry::{Balancer, Score};
use redbrook_testkit::figures::{about, heading};
use redbrook_testkit::{Server, eventually};

const INSTANCES: u16 = 10_000;
const NEVER: Duration = Duration::from_secs(3600);

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let services = Services::connect(&server.url()).await?;
    let registry = services.registry();
    let register = |service, port: u16| {
        let instance = registry.instance(service, port).host("127.0.0.1").weight(u32::from(port % 4 + 1));
        instance.zone(format!("zone-{}", port % 3)).metadata("version", "2").ttl(NEVER).register()
    };
    let many = try_join_all((1..=INSTANCES).map(|port| register("many", port))).await?;
    let _few = try_join_all((1..=10).map(|port| register("few", port))).await?;

    let incr = time(async || Ok(services.client().call::<u64>(Command::new("INCR").key("n")).await?)).await?;
    let whole = time(async || registry.discover("many").healthy().await).await?;
    let view = registry.discover("many").poll(NEVER).view().await?;
    let few = registry.discover("few").poll(NEVER).view().await?;
    assert_eq!(view.healthy().len(), usize::from(INSTANCES));
    let show = |what: &str, each: Duration| {
        println!("| {what} | {each:.1?} | {} |", about(each.div_duration_f64(incr)));
    };
    heading("Work | Time | Times `INCR`");
    show("a bare INCR", incr);
    show("all 10,000, read from the server", whole);

    // A new view looks again once it has subscribed.
    eventually("the views to settle", async || {
        let before = calls(&server, "evalsha");
        tokio::time::sleep(Duration::from_millis(500)).await;
        server.query::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"]).len() == 2
            && calls(&server, "evalsha") == before
    })
    .await;
    let calls_before = calls(&server, "evalsha");
    show("all 10,000, from a view", time_local(|| view.healthy()));
    show("one by id, from a view", time_local(|| view.get("127.0.0.1:5000")));
    for (among, view) in [("10", &few), ("10,000", &view)] {
        let (plain, scored) =
            (Balancer::round_robin(view.clone()), Balancer::scored(view.clone(), Score::default())?);
        show(&format!("a round-robin pick among {among}"), time_local(|| plain.pick()));
        show(&format!("a scored pick among {among}"), time_local(|| scored.pick()));
        show(&format!("a pick by key among {among}"), time_local(|| plain.pick_by("user-7")));
    }
    let calls_meanwhile = calls(&server, "evalsha") - calls_before;

    show("a heartbeat", time(async || many[0].set_weight(2).await).await?);
    let (mut changes, mut delays) = (view.changes(), Vec::new());
    for _ in 0..INSTANCES {
        changes.next().await;
    }
    for registration in &many[..101] {
        tokio::time::sleep(Duration::from_millis(30)).await;
        let start = Instant::now();
        registration.set_weight(9).await?;
        changes.next().await;
        delays.push(start.elapsed());
    }
    delays.sort();
    show("from a change to a subscriber (median)", delays[delays.len() / 2]);

    let scans = calls(&server, "scan") + calls(&server, "keys");
    assert!(calls_before > 0, "the scripts' calls are not being counted");
    assert_eq!((calls_meanwhile, scans), (0, 0));
    Ok(())
}

/// The mean over a second.
async fn time<T>(mut call: impl AsyncFnMut() -> Result<T>) -> Result<Duration> {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        black_box(call().await?);
        count += 1;
    }
    Ok(start.elapsed() / count)
}

/// As [`time`], with the clock read too seldom to matter.
fn time_local<T>(mut call: impl FnMut() -> T) -> Duration {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        (0..1000).for_each(|_| drop(black_box(call())));
        count += 1000;
    }
    start.elapsed() / count
}

fn calls(server: &Server, command: &str) -> u64 {
    let (statistics, start) =
        (server.query::<String>(&["INFO", "commandstats"]), format!("cmdstat_{command}:calls="));
    let count = statistics.lines().find_map(|line| line.strip_prefix(&start)?.split(',').next());
    count.map_or(0, |count| count.parse().expect("the server counts in digits"))
}
