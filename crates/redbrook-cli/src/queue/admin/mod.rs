//! Looking after topics, groups and consumers.

pub(super) mod group;
pub(super) mod pending;
mod retention;
mod stats;
pub(super) mod topic;

use clap::{ArgGroup, Args};

use super::connection::Connection;
use crate::exit::Failure;
use crate::report::Format;

#[derive(Args)]
#[command(group = ArgGroup::new("consumers").required(true).multiple(true))]
pub(crate) struct Stop {
    /// The topic
    topic: String,
    /// Those of this group
    #[arg(long, value_name = "G", group = "consumers")]
    group: Option<String>,
    /// Those whose names match, where * is any text and ? any one character
    #[arg(long, value_name = "PATTERN", group = "consumers")]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn stop(Stop { topic, group, name, format, connection }: Stop) -> Result<(), Failure> {
    let broker = connection.open().await?;
    format.count(
        "asked",
        broker.stop_consumers(&topic, group.as_deref(), name.as_deref().unwrap_or("*")).await?,
    )
}
