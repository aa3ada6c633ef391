//! `redbrook savepoint`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use redbrook::{Savepoint, Savepoints};

use crate::exit::{Failure, Status};
use crate::store::{self, RedisFlags};
use crate::{output, terminal};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Copy a job's positions and state, and keep the copy in the store. The job may be running
    Take {
        #[command(flatten)]
        job: Job,
        /// The savepoint's name
        name: String,
        /// Then delete all but the newest N
        #[arg(long, value_name = "N")]
        keep: Option<NonZeroUsize>,
    },
    /// Copy a job's positions and state into a file. The job may be running
    Export {
        #[command(flatten)]
        job: Job,
        /// The file to write
        file: PathBuf,
    },
    /// List a job's savepoints, oldest first
    List {
        #[command(flatten)]
        job: Job,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Delete a savepoint from the store
    Delete {
        #[command(flatten)]
        job: Job,
        /// The savepoint's name
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Job {
    /// The job's name
    job: String,
    /// The job's store: a folder, or a redis://, rediss:// or valkey:// URL
    #[arg(long, value_name = "X", env = "REDBROOK_STORE", hide_env_values = true)]
    store: String,
    #[command(flatten)]
    redis: RedisFlags,
}

impl Job {
    async fn savepoints(&self) -> Result<Savepoints, Failure> {
        Ok(Savepoints::of(store::open_existing(&self.store, &self.redis).await?, &self.job)?)
    }
}

pub(crate) async fn execute(command: Command) -> Result<Status, Failure> {
    match command {
        Command::Take { job, name, keep } => {
            let savepoints = job.savepoints().await?;
            let taken = savepoints.take(&name).await?;
            terminal::say(format_args!("took savepoint {name}, of {}", HumanBytes(taken.bytes)));
            for old in savepoints.keep_last(keep.map_or(usize::MAX, NonZeroUsize::get)).await? {
                terminal::say(format_args!("deleted savepoint {}", old.name));
            }
        }
        Command::Export { job, file } => {
            let bytes = job.savepoints().await?.export(&file).await?;
            terminal::say(format_args!("wrote {}, of {}", file.display(), HumanBytes(bytes)));
        }
        Command::List { job, json } => {
            for savepoint in job.savepoints().await?.list().await? {
                output::print(&if json { output::json(&savepoint)? } else { describe(&savepoint) })?;
            }
        }
        Command::Delete { job, name } => job.savepoints().await?.delete(&name).await?,
    }
    Ok(Status::Done)
}

fn describe(Savepoint { name, taken_at, bytes, .. }: &Savepoint) -> String {
    format!("{name}\t{taken_at}\t{}", HumanBytes(*bytes))
}
