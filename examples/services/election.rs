//! Three workers stand for one post. Each does its work alone, and then hands over.

use std::time::Duration;

use redbrook::services::Services;
use redbrook::services::election::Election;

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let election = Services::connect(&url).await?.prefix("example")?.election("invoices");
    tokio::try_join!(work(&election, "a"), work(&election, "b"), work(&election, "c"))?;
    Ok(())
}

async fn work(election: &Election, worker: &str) -> redbrook::Result<()> {
    let leadership = election.campaign(worker).await?;
    println!("{worker} leads, with the token {}", leadership.token());
    tokio::select! {
        () = tokio::time::sleep(Duration::from_millis(200)) => println!("{worker} has sent the invoices"),
        reason = leadership.lost() => println!("{worker} stops: {reason}"),
    }
    leadership.resign().await
}
