//! A consumer with an empty handler, against a bare loop of `XREADGROUP COUNT 1000` and `XACK`; and its memory with a
//! backlog of 5 million.
//!
//! `cargo bench -p redbrook-redis --bench queue [-- PEER…]`
//!
//! `PEER…` is a command to compare with. It is given the server's port and a number of messages, and prints how many it
//! handled in a second.

use std::time::Instant;
use std::{env, fs, process};

use redbrook_client::resp::{Cursor, Token};
use redbrook_client::{Client, Command};
use redbrook_core::Message;
use redbrook_queue::{Consumer, Order, Producer, Received};
use redbrook_redis::Redis;
use redbrook_testkit::Server;

const MESSAGES: u64 = 500_000;
const PEER_MESSAGES: u64 = 50_000;
const BACKLOG: u64 = 5_000_000;
const ROUNDS: usize = 5;
const TOPIC: &str = "orders";
/// Makes this program the consumer whose memory is measured, on the server at this URL.
const CHILD: &str = "REDBROOK_BENCH_CONSUMER";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    if let Ok(url) = env::var(CHILD) {
        return drain_backlog(&url).await;
    }
    let peer: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let server = Server::start();
    let redis = Redis::connect(&server.url()).await?;
    let producing = rate(produce(&redis, MESSAGES)).await?;

    let [mut bare, mut ours, mut ordered, mut theirs] = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        bare.push(rate(bare_loop(redis.client().await?, &format!("bare-{round}"))).await?);
        ours.push(rate(consume(&redis, &format!("ours-{round}"), Order::Any)).await?);
        ordered.push(rate(consume(&redis, &format!("ordered-{round}"), Order::Key)).await?);
        if !peer.is_empty() {
            theirs.push(run_peer(&peer)?);
        }
    }
    let ours = median(ours);
    println!("producer              {producing:>9.0} messages/s");
    println!("consumer              {ours:>9.0} messages/s (the median of {ROUNDS} rounds, as below)");
    for (name, rates) in [("bare loop", bare), ("peer", theirs), ("consumer, in order", ordered)] {
        if !rates.is_empty() {
            let rate = median(rates);
            println!("{name:<21} {rate:>9.0} messages/s; the consumer is {:.2} times that", ours / rate);
        }
    }

    produce(&redis, BACKLOG - MESSAGES).await?;
    let status = process::Command::new(env::current_exe()?).env(CHILD, server.url()).status()?;
    if status.success() { Ok(()) } else { Err(status.to_string().into()) }
}

async fn rate(work: impl Future<Output = Outcome<u64>>) -> Outcome<f64> {
    let start = Instant::now();
    assert_eq!(work.await?, MESSAGES);
    Ok(MESSAGES as f64 / start.elapsed().as_secs_f64())
}

fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

/// Payloads of 100 bytes, under 1,000 keys.
async fn produce(redis: &Redis, count: u64) -> Outcome<u64> {
    let message = Message::new(format!(r#"{{"shop":"north","cents":1,"note":"{}"}}"#, "x".repeat(64)));
    let producer = Producer::new(redis.broker(), TOPIC);
    for number in 0..count {
        producer.enqueue(message.clone().with_key((number % 1000).to_string())).await?;
    }
    producer.flush().await?;
    Ok(count)
}

async fn consume(redis: &Redis, group: &str, order: Order) -> Outcome<u64> {
    let consumer = Consumer::new(redis.broker(), TOPIC, group).order(order).until_empty();
    Ok(consumer.run(async |_: Received| ()).await?.acked)
}

/// As fast as such a loop gets: it scans each reply in place, and looks only at the ids.
async fn bare_loop(client: &Client, group: &str) -> Outcome<u64> {
    client.call::<()>(Command::new("XGROUP").arg("CREATE").key(TOPIC).arg((group, 0))).await?;
    let read = Command::new("XREADGROUP")
        .arg(("GROUP", group, "bare", "COUNT", 1000, "STREAMS"))
        .key(TOPIC)
        .arg(">");
    let mut acked = 0;
    loop {
        let reply = client.call_raw(&read).await?;
        let mut cursor = Cursor::new(&reply);
        if cursor.token()? == Token::Null {
            return Ok(acked);
        }
        cursor.skip()?;
        let mut ack = Command::new("XACK").key(TOPIC).arg(group);
        for _ in 0..cursor.array()? {
            cursor.array()?;
            ack.push_arg(cursor.bytes()?);
            cursor.skip()?;
        }
        acked += client.call::<u64>(ack).await?;
    }
}

/// On an empty server of the same kind.
fn run_peer(peer: &[String]) -> Outcome<f64> {
    let server = Server::start();
    let mut command = process::Command::new(&peer[0]);
    command.args(&peer[1..]).args([server.port().to_string(), PEER_MESSAGES.to_string()]);
    let printed = String::from_utf8(command.stderr(process::Stdio::inherit()).output()?.stdout)?;
    Ok(printed.split_whitespace().next().ok_or("the peer printed no rate")?.parse()?)
}

async fn drain_backlog(url: &str) -> Outcome<()> {
    assert_eq!(consume(&Redis::connect(url).await?, "backlog", Order::Any).await?, BACKLOG);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("known only on Linux");
    println!("peak memory of a consumer with a backlog of {BACKLOG}: {}", peak.trim());
    Ok(())
}
