//! Sends five orders, and confirms each by "mail": one needs a retry, and one goes to the dead letters.
//!
//! The first argument is the broker's URL. Without one, the broker is in memory.

use std::time::Duration;

use redbrook::queue::{
    Backoff, Broker, Consumer, DeadLetterQueue, Json, Message, Order, Outcome, Producer, Received,
};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Purchase {
    number: u32,
    address: String,
}

async fn confirm(purchase: Json<Purchase>, message: Received) -> Result<Outcome, &'static str> {
    if !purchase.address.contains('@') {
        return Ok(Outcome::reject().because(format!("`{}` is no address", purchase.address)));
    }
    if purchase.number == 1 && message.attempt() == 1 {
        return Err("the mail server is busy");
    }
    println!("order {} confirmed to {}, at attempt {}", purchase.number, purchase.address, message.attempt());
    Ok(Outcome::ack())
}

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let broker = Broker::connect(&std::env::args().nth(1).unwrap_or("memory".into())).await?;

    let orders = Producer::new(broker.clone(), "orders");
    let addresses = ["ann@example.com", "bob@example.com", "ann@example.com", "nobody", "bob@example.com"];
    for (number, address) in (1..).zip(addresses) {
        let purchase = Purchase { number, address: address.into() };
        orders.enqueue(Message::json(&purchase)?.with_key(address)).await?;
    }
    orders.flush().await?;

    // Order 3 has the key of order 1, so it waits for that one's retry. The others do not.
    let stats = Consumer::new(broker.clone(), "orders", "mailer")
        .concurrency(8)
        .order(Order::Key)
        .retry(Backoff::fixed(Duration::from_millis(200)).attempts(3))
        .until_empty()
        .run(confirm)
        .await?;

    for letter in broker.dead_letters(&DeadLetterQueue::new("orders", "mailer"), None, 10).await? {
        println!("dead letter: {}", letter.cause);
    }
    assert_eq!((stats.acked, stats.retried, stats.dead_lettered), (4, 1, 1));
    Ok(())
}
