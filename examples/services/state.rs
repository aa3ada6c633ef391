//! A shopping cart that expires, is changed by two writers at once, and comes back from a snapshot.

use std::time::Duration;

use redbrook::services::Services;

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let services = Services::connect(&url).await?.prefix("example")?;
    let cart = services.map::<String, u32>("cart:ann").ttl(Duration::from_secs(600));

    let add_tea = || cart.update("tea", |count| count.unwrap_or(0) + 1);
    tokio::try_join!(add_tea(), add_tea())?;
    println!("the cart holds {:?}, for {:?}", cart.entries().await?, cart.time_left().await?);

    let snapshot = cart.snapshot().await?;
    cart.clear().await?;
    println!("cleared: {:?}", cart.entries().await?);
    cart.restore(&snapshot).await?;
    println!("restored: {:?}", cart.entries().await?);
    Ok(())
}
