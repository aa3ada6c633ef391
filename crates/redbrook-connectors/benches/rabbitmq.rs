//! A consumer with an empty handler, against bare lapin loops; and its memory behind a stuck handler.

use std::env;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use redbrook_connectors::rabbitmq::RabbitMq;
use redbrook_connectors::rabbitmq::lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use redbrook_connectors::rabbitmq::lapin::types::FieldTable;
use redbrook_core::Message;
use redbrook_core::broker::{Broker, Membership};
use redbrook_queue::{Consumer, Control, Producer, Received};
use redbrook_testkit::RabbitMqServer;
use redbrook_testkit::figures::{about, heading, median, resident_megabytes};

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
    let [ours, each, many, producing] = rates.map(median);
    heading("Work | Messages a second | The consumer is this many times that");
    for (name, rate) in [
        ("A consumer with an empty handler", ours),
        ("A bare lapin loop, with an ack for each", each),
        ("The same, with an ack for 500", many),
    ] {
        println!("| {name} | {} | {:.2} |", about(rate), ours / rate);
    }
    println!("| A producer, with confirms | {} | |", about(producing));

    fill(&rabbit, "stuck", 1).await?;
    let mut child = tokio::process::Command::new(env::current_exe()?)
        .env(CHILD, server.url())
        .kill_on_drop(true)
        .spawn()?;
    let pid = child.id().ok_or("the stuck consumer has ended")?;
    let mut megabytes = Vec::new();
    for _ in 0..4 {
        fill(&rabbit, "stuck", BACKLOG / 4).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        megabytes.push(format!("{:.0}", resident_megabytes(pid)));
    }
    let (backlog, megabytes) = (about(BACKLOG as f64), megabytes.join(", "));
    println!("\nAs the backlog grows to {backlog}, a consumer whose handler is stuck has {megabytes} MB.");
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
