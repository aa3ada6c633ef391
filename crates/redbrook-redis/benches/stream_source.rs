//! Reads a backlog of 100-byte JSON entries through the stream source, and by `XREAD` into owned values.

use std::time::Instant;

use redbrook_client::Command;
use redbrook_core::source::{Extent, Flow, Reader, Split};
use redbrook_core::{JobId, Source};
use redbrook_redis::Redis;
use redbrook_testkit::Server;
use serde::Deserialize;

const ENTRIES: u64 = 500_000;
const ROUNDS: usize = 5;

#[derive(Deserialize)]
struct Order {
    cents: u64,
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    let server = Server::start();
    let redis = Redis::connect(&server.url()).await?;
    let data = format!(r#"{{"shop":"north","cents":1,"note":"{}"}}"#, "x".repeat(64));
    let adds = vec![Command::new("XADD").key("orders").arg(("*", "data", data)); 1_000];
    for _ in 0..ENTRIES / 1_000 {
        redis.client().await?.pipeline::<()>(&adds).await?;
    }

    let (mut source, mut owned) = (0.0_f64, 0.0_f64);
    for _ in 0..ROUNDS {
        source = source.max(rate(through_the_source(&redis)).await?);
        owned = owned.max(rate(through_owned_values(&redis)).await?);
    }
    println!("stream source  {source:>9.0} entries/s");
    println!("owned values   {owned:>9.0} entries/s");
    println!("ratio          {:>9.2} (the best of {ROUNDS} rounds each)", source / owned);
    Ok(())
}

async fn rate(reading: impl Future<Output = Outcome<u64>>) -> Outcome<f64> {
    let start = Instant::now();
    assert_eq!(reading.await?, ENTRIES);
    Ok(ENTRIES as f64 / start.elapsed().as_secs_f64())
}

async fn through_the_source(redis: &Redis) -> Outcome<u64> {
    let split = Split::new(JobId { name: "bench".into(), life: 0 }, "orders", None, Extent::Drain);
    let mut reader = redis.stream("orders").json::<Order>().open(split).await?;
    let mut cents = 0;
    loop {
        let batch = reader.read(1_024).await?;
        cents += batch.records.iter().map(|order| order.cents).sum::<u64>();
        if batch.flow == Flow::Ended {
            return Ok(cents);
        }
    }
}

async fn through_owned_values(redis: &Redis) -> Outcome<u64> {
    type Reply = Option<std::collections::HashMap<String, Vec<(String, (String, Vec<u8>))>>>;
    let (mut cents, mut after) = (0, "0".to_owned());
    loop {
        let read = Command::new("XREAD").arg(("COUNT", 2_000, "STREAMS")).key("orders").arg(&after);
        let Some(streams): Reply = redis.client().await?.call(read).await? else { return Ok(cents) };
        for (id, (_, data)) in streams.into_values().flatten() {
            cents += serde_json::from_slice::<Order>(&data)?.cents;
            after = id;
        }
    }
}
