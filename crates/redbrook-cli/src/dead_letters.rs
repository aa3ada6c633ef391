//! `redbrook job dlq list`.

use std::pin::pin;

use clap::Args;
use futures_util::TryStreamExt;
use redbrook::{StoreLocation, StoredJob};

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
    let location = store::locate(&store, &redis)?;
    match &location {
        StoreLocation::Memory => {
            return Err(Failure::usage(
                "the memory store keeps nothing after a run; name a folder or a Redis server",
            ));
        }
        StoreLocation::Folder(folder) => {
            redis.refuse_any()?;
            if !folder.is_dir() {
                return Err(Failure::failed(format!("there is no store in {}", folder.display())));
            }
        }
        _ => {}
    }
    let job = StoredJob::open(location.open().await?, &name).await?;
    let mut letters = pin!(job.dead_letters());
    while let Some(letter) = letters.try_next().await? {
        output::print(&output::json(&letter)?)?;
    }
    Ok(Status::Done)
}
