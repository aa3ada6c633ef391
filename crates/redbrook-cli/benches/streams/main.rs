//! Jobs from streams to a stream, with their state on the same server, beside bare loops.

mod latency;
#[path = "../support/mod.rs"]
mod support;
mod throughput;

use redbrook_testkit::figures::setting;

use crate::support::Outcome;

#[tokio::main]
async fn main() -> Outcome<()> {
    let run = format!("run job.yaml --commit-interval {}", setting("COMMIT_INTERVAL", "100ms".to_owned()));
    throughput::report(&run).await?;
    latency::report(&run)
}
