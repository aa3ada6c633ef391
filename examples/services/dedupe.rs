//! A consumer charges each order once, at a limited rate, though one is sent twice and one fails at first.

use std::time::Duration;

use redbrook::layers::{deduped, limited};
use redbrook::queue::{Backoff, Consumer, MemoryBroker, Message, Producer, Received};
use redbrook::services::Services;
use redbrook::services::dedupe::Remember;
use redbrook::services::limit::Limit;

async fn charge(order: String, message: Received) -> Result<(), &'static str> {
    if order == "order-2" && message.attempt() == 1 {
        return Err("the bank is busy");
    }
    println!("{order} is charged, at attempt {}", message.attempt());
    Ok(())
}

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let services = Services::connect(&url).await?.prefix("example")?;
    let charged = services.deduper("charged", Remember::within(Duration::from_secs(10)))?;
    let bank = services.limiter("bank", Limit::leaky_bucket(10, Duration::from_secs(1), 10))?;

    let broker = MemoryBroker::new();
    let orders = Producer::new(broker.clone(), "orders");
    for order in ["order-1", "order-2", "order-1", "order-3"] {
        orders.send(Message::new(order)).await?;
    }

    let order_id = |message: &Received| Some(message.payload().escape_ascii().to_string());
    let stats = Consumer::new(broker, "orders", "billing")
        .retry(Backoff::fixed(Duration::from_millis(100)).attempts(3))
        .until_empty()
        .run(deduped(charged, order_id, limited(bank, charge)))
        .await?;
    println!("{} messages are acknowledged; for ten seconds, another run charges nothing", stats.acked);
    Ok(())
}
