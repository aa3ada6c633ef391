//! `redbrook job dlq list`.

use std::pin::pin;

use clap::Args;
use futures_util::TryStreamExt;
use redbrook::StoredJob;

use crate::exit::{Failure, Status};
use crate::output;
use crate::store::{self, RedisFlags};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The job's name
    name: String,
    /// The job's store: a folder, or a redis://, rediss:// or valkey:// URL
    #[arg(long, value_name = "X")]
    store: String,
    /// Print JSON Lines, as it does anyway
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    redis: RedisFlags,
}

pub(crate) async fn list(Arguments { name, store, json: _, redis }: Arguments) -> Result<Status, Failure> {
    let job = StoredJob::open(store::open_existing(&store, &redis).await?, &name).await?;
    let mut letters = pin!(job.dead_letters());
    while let Some(letter) = letters.try_next().await? {
        output::print(&output::json(&letter)?)?;
    }
    Ok(Status::Done)
}
