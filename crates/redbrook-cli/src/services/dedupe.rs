//! `redbrook dedupe`.

use std::time::Duration;

use clap::{Args, Subcommand};
use redbrook::services::dedupe::{Deduper, Remember};
use serde_json::json;

use super::{Connection, duration};
use crate::exit::{Failure, Status};
use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Mark an id. If it is a duplicate, exit with 1
    Mark(Question),
    /// Say whether an id is new, without marking it. If it is a duplicate, exit with 1
    Check(Question),
    /// Make an id new again
    Forget {
        #[command(flatten)]
        memory: Memory,
        /// The id
        id: String,
    },
    /// Forget every id
    Clear(Memory),
}

#[derive(Args)]
pub(crate) struct Question {
    #[command(flatten)]
    memory: Memory,
    /// The id
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct Memory {
    /// The deduper's name
    name: String,
    /// How long an id is remembered [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    within: Option<Duration>,
    /// Use a Bloom filter, for so many ids in that time
    #[arg(long, value_name = "CAPACITY", requires = "within")]
    bloom: Option<u32>,
    /// The share of new ids that the filter may take for duplicates
    #[arg(long, value_name = "SHARE", default_value_t = 0.001, requires = "bloom")]
    false_positives: f64,
    #[command(flatten)]
    connection: Connection,
}

impl Memory {
    async fn open(&self) -> Result<Deduper, Failure> {
        let remember = match (self.within, self.bloom) {
            (Some(window), Some(capacity)) => Remember::bloom(window, capacity, self.false_positives),
            (Some(window), None) => Remember::within(window),
            (None, _) => Remember::forever(),
        };
        Ok(self.connection.open().await?.deduper(&self.name, remember)?)
    }
}

pub(crate) async fn execute(command: Command) -> Result<Status, Failure> {
    match command {
        Command::Mark(Question { memory, id, json }) => {
            answer(memory.open().await?.check_and_mark(&id).await?, json)
        }
        Command::Check(Question { memory, id, json }) => {
            answer(!memory.open().await?.is_marked(&id).await?, json)
        }
        Command::Forget { memory, id } => match memory.open().await?.forget(&id).await? {
            true => Ok(Status::Done),
            false => Err(Failure::failed(format!("{id:?} is not marked"))),
        },
        Command::Clear(memory) => Ok(memory.open().await?.clear().await.map(|()| Status::Done)?),
    }
}

fn answer(is_new: bool, json: bool) -> Result<Status, Failure> {
    let (word, status) = if is_new { ("new", Status::Done) } else { ("duplicate", Status::Failed) };
    output::print(&if json { json!({ "new": is_new }).to_string() } else { word.into() }).map(|()| status)
}
