//! A consumer with an empty handler, against bare lapin loops; and its memory behind a stuck handler.
//!
//! `cargo bench -p redbrook-connectors --features rabbitmq --bench rabbitmq`

use std::time::{Duration, Instant};
use std::{env, fs};

use futures_util::StreamExt;
use redbrook_connectors::rabbitmq::RabbitMq;
use redbrook_connectors::rabbitmq::lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use redbrook_connectors::rabbitmq::lapin::types::FieldTable;
use redbrook_core::Message;
use redbrook_core::broker::{Broker, Membership};
use redbrook_queue::{Consumer, Control, Producer, Received};
use redbrook_testkit::RabbitMqServer;

const MESSAGES: u64 = if cfg!(debug_assertions) { 2000 } else { 50_000 };
const BACKLOG: u64 = 4 * MESSAGES;
const ROUNDS: usize = 5;
const PREFETCH: u16 = 2000;
const GROUP: &str = "bench";
/// Makes this program the stuck consumer, on the server at this URL.
const CHILD: &str = "REDBROOK_BENCH_STUCK";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    if let Ok(url) = env::var(CHILD) {
        return stuck(&url).await;
    }
    let server = RabbitMqServer::start();
    let rabbit = RabbitMq::connect(&server.url()).await?;
    let mut rates = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        for (way, acks_every) in [None, Some(1), Some(500)].into_iter().enumerate() {
            let topic = format!("orders-{round}-{way}");
            rates[3].push(rate(fill(&rabbit, &topic, MESSAGES)).await?);
            rates[way].push(match acks_every {
                None => rate(consume(&rabbit, &topic)).await?,
                Some(acks_every) => rate(bare_loop(&rabbit, &topic, acks_every)).await?,
            });
        }
    }
    let [ours, each, many, producing] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        (rates[rates.len() / 2], rates[0], rates[rates.len() - 1])
    });
    let ways = [("consumer", ours), ("bare loop, an ack each", each), ("bare loop, an ack for 500", many)];
    for (name, (median, least, most)) in ways {
        let ratio = ours.0 / median;
        println!(
            "{name:<26} {median:>7.0} messages/s ({least:.0} to {most:.0}); the consumer is {ratio:.2} times that"
        );
    }
    println!("{:<26} {:>7.0} messages/s", "producer, with confirms", producing.0);

    fill(&rabbit, "stuck", 1).await?;
    let mut child = tokio::process::Command::new(env::current_exe()?)
        .env(CHILD, server.url())
        .kill_on_drop(true)
        .spawn()?;
    let pid = child.id().ok_or("the stuck consumer has ended")?;
    for step in 0..=4 {
        fill(&rabbit, "stuck", if step == 0 { 0 } else { BACKLOG / 4 }).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("it has ended")?;
        println!("stuck, with a backlog of {:>6}: {}", step * BACKLOG / 4, resident.trim());
    }
    Ok(child.kill().await?)
}

async fn rate(work: impl Future<Output = Outcome<()>>) -> Outcome<f64> {
    let start = Instant::now();
    work.await.map(|()| MESSAGES as f64 / start.elapsed().as_secs_f64())
}

async fn fill(rabbit: &RabbitMq, topic: &str, count: u64) -> Outcome<()> {
    rabbit.subscribe(&Membership::new(topic, GROUP, "founder")).await?.close().await?;
    let producer = Producer::new(rabbit.clone(), topic);
    for _ in 0..count {
        producer.enqueue(Message::new(&[b'x'; 100][..])).await?;
    }
    Ok(producer.flush().await?)
}

async fn consume(rabbit: &RabbitMq, topic: &str) -> Outcome<()> {
    let consumer = Consumer::new(rabbit.clone(), topic, GROUP)
        .control(|stats| if stats.handled >= MESSAGES { Control::Stop } else { Control::Continue });
    assert_eq!(consumer.run(async |_: Received| ()).await?.acked, MESSAGES);
    Ok(())
}

async fn bare_loop(rabbit: &RabbitMq, topic: &str, acks_every: u64) -> Outcome<()> {
    let (channel, queue) = (rabbit.channel().await?, format!("{topic}.{GROUP}").into());
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
    let options = BasicConsumeOptions::default();
    let mut deliveries = channel.basic_consume(queue, "bare".into(), options, FieldTable::default()).await?;
    for count in 1..=MESSAGES {
        let delivery = deliveries.next().await.ok_or("the consumer was cancelled")??;
        if count % acks_every == 0 {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: acks_every > 1 }).await?;
        }
    }
    Ok(channel.close(200, "OK".into()).await?)
}

async fn stuck(url: &str) -> Outcome<()> {
    let consumer = Consumer::new(RabbitMq::connect(url).await?, "stuck", GROUP);
    consumer.run(async |_: Received| std::future::pending::<()>().await).await?;
    Ok(())
}
