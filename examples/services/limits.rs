//! Five calls in a row meet each kind of limit, all of three permits a second.

use std::time::{Duration, Instant};

use redbrook::services::Services;
use redbrook::services::limit::Limit;

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let services = Services::connect(&url).await?.prefix("example")?;

    let second = Duration::from_secs(1);
    for (name, limit) in [
        ("sliding window", Limit::sliding_window(3, second)),
        ("token bucket", Limit::token_bucket(3, second, 4)),
        ("leaky bucket", Limit::leaky_bucket(3, second, 4)),
    ] {
        let (limiter, began) = (services.limiter(name, limit)?, Instant::now());
        for call in 1..=5 {
            match limiter.try_acquire("ann").await?.retry_after() {
                None => println!("{name}: call {call} passes at {} ms", began.elapsed().as_millis()),
                Some(wait) => println!("{name}: call {call} is told to come back in {} ms", wait.as_millis()),
            }
        }
    }
    Ok(())
}
