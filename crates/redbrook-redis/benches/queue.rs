//! A consumer with an empty handler, against a bare loop of `XREADGROUP COUNT 1000` and `XACK` and against BullMQ; and
//! its memory with a backlog of ten times the messages.
//!
//! It needs Node.js, and installs BullMQ with `npm` into Cargo's folder for temporary files.

use std::time::Instant;
use std::{env, process};

use redbrook_client::resp::{Cursor, Token};
use redbrook_client::{Client, Command};
use redbrook_core::Message;
use redbrook_queue::{Consumer, Order, Producer, Received};
use redbrook_redis::Redis;
use redbrook_testkit::Server;
use redbrook_testkit::figures::{about, heading, median, peak_megabytes, setting};

const BULLMQ_MESSAGES: u64 = 50_000;
const BULLMQ_PACKAGES: [&str; 2] = ["bullmq@6.9.0", "ioredis@6.2.0"];
const BULLMQ_FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/bullmq");
const ROUNDS: usize = 3;
const TOPIC: &str = "orders";
/// Makes this program the consumer whose memory is measured, on the server at this URL.
const CHILD: &str = "REDBROOK_BENCH_CONSUMER";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    if let Ok(url) = env::var(CHILD) {
        return drain_backlog(&url).await;
    }
    let install = ["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", BULLMQ_FOLDER];
    output_of(process::Command::new("npm").args(install).args(BULLMQ_PACKAGES))?;
    let server = Server::start();
    let redis = Redis::connect(&server.url()).await?;
    let producing = rate(produce(&redis, messages())).await?;

    let [mut bare, mut ours, mut ordered, mut theirs] = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        bare.push(rate(bare_loop(redis.client().await?, &format!("bare-{round}"))).await?);
        ours.push(rate(consume(&redis, &format!("ours-{round}"), Order::Any)).await?);
        ordered.push(rate(consume(&redis, &format!("ordered-{round}"), Order::Key)).await?);
        theirs.push(bullmq()?);
    }
    let ours = median(ours);
    heading("Work | Messages a second | The consumer is this many times that");
    for (name, rate) in [
        ("A consumer with an empty handler", ours),
        ("A bare loop of `XREADGROUP COUNT 1000` and `XACK`", median(bare)),
        ("BullMQ 6.9", median(theirs)),
        ("The consumer, in key order", median(ordered)),
    ] {
        println!("| {name} | {} | {:.2} |", about(rate), ours / rate);
    }
    println!("| A producer | {} | |", about(producing));

    produce(&redis, backlog() - messages()).await?;
    print!("{}", output_of(process::Command::new(env::current_exe()?).env(CHILD, server.url()))?);
    Ok(())
}

fn output_of(command: &mut process::Command) -> Outcome<String> {
    let output = command.stderr(process::Stdio::inherit()).output();
    match output.map_err(|error| format!("cannot run {command:?}: {error}"))? {
        output if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        output => Err(format!("{command:?} ended with {}", output.status).into()),
    }
}

async fn rate(work: impl Future<Output = Outcome<u64>>) -> Outcome<f64> {
    let start = Instant::now();
    assert_eq!(work.await?, messages());
    Ok(messages() as f64 / start.elapsed().as_secs_f64())
}

fn messages() -> u64 {
    setting("RECORDS", 500_000)
}

fn backlog() -> u64 {
    10 * messages()
}

async fn produce(redis: &Redis, count: u64) -> Outcome<u64> {
    let (note, keys) = ("x".repeat(setting("PAYLOAD", 104_usize).saturating_sub(36)), setting("KEYS", 1_000));
    let message = Message::new(format!(r#"{{"shop":"north","cents":1,"note":"{note}"}}"#));
    let producer = Producer::new(redis.broker(), TOPIC);
    for number in 0..count {
        producer.enqueue(message.clone().with_key((number % keys).to_string())).await?;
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
fn bullmq() -> Outcome<f64> {
    let server = Server::start();
    let printed = output_of(
        process::Command::new("node")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/queue_bullmq.cjs"))
            .args([server.port().to_string(), BULLMQ_MESSAGES.to_string()])
            .env("NODE_PATH", format!("{BULLMQ_FOLDER}/node_modules")),
    )?;
    Ok(printed.split_whitespace().next().ok_or("BullMQ printed no rate")?.parse()?)
}

async fn drain_backlog(url: &str) -> Outcome<()> {
    assert_eq!(consume(&Redis::connect(url).await?, "backlog", Order::Any).await?, backlog());
    let peak = peak_megabytes(process::id()).ok_or("peak memory is known only on Linux")?;
    println!("\nWith a backlog of {}, a consumer peaks at {peak:.0} MB.", about(backlog() as f64));
    Ok(())
}
