//! The commands of the companion services.

pub(crate) mod election;
pub(crate) mod registry;

use std::time::Duration;

use clap::Args;
use redbrook::services::Services;

use crate::exit::Failure;
use crate::run::signals::Signals;

/// The flags that say where the services are.
#[derive(Args)]
#[command(next_help_heading = "Redis")]
pub(crate) struct Connection {
    /// A redis://, rediss:// or valkey:// URL
    #[arg(long, value_name = "URL")]
    store: String,
    /// The prefix of Redbrook's own keys
    #[arg(long, value_name = "P", default_value = "rb")]
    prefix: String,
}

impl Connection {
    pub(crate) async fn open(&self) -> Result<Services, Failure> {
        let services = Services::connect(&self.store).await.map_err(|error| error.at("--store"))?;
        Ok(services.prefix(&self.prefix).map_err(|error| error.at("--prefix"))?)
    }
}

fn duration(text: &str) -> redbrook::Result<Duration> {
    redbrook::job::parse_duration(text)
}

pub(crate) fn signals() -> Result<Signals, Failure> {
    Signals::listen().map_err(|error| Failure::failed(format!("cannot listen for signals: {error}")))
}

/// Runs `work` until it ends or a signal comes.
pub(crate) async fn until_stopped(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let mut signals = signals()?;
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => Ok(()),
    }
}
