//! `redbrook state`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use redbrook::services::state::State;
use serde_json::Value;

use super::{Connection, read_input};
use crate::exit::{Failure, Status};
use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print all of it as JSON, with the time that it has left
    Snapshot(Piece),
    /// Replace all of it with a snapshot
    Restore {
        #[command(flatten)]
        piece: Piece,
        /// The snapshot's file, or - for standard input
        file: PathBuf,
    },
    /// Remove all of it
    Clear(Piece),
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Value,
    Map,
    List,
    Set,
}

#[derive(Args)]
pub(crate) struct Piece {
    /// What kind of state it is
    kind: Kind,
    /// Its name
    name: String,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn execute(command: Command) -> Result<Status, Failure> {
    let (Command::Snapshot(piece) | Command::Restore { piece, .. } | Command::Clear(piece)) = &command;
    let (services, name) = (piece.connection.open().await?, &piece.name);
    match piece.kind {
        Kind::Value => apply(&command, services.value::<Value>(name)).await?,
        Kind::Map => apply(&command, services.map::<String, Value>(name)).await?,
        Kind::List => apply(&command, services.list::<Value>(name)).await?,
        Kind::Set => apply(&command, services.set::<String>(name)).await?,
    }
    Ok(Status::Done)
}

async fn apply<Kind>(command: &Command, state: State<Kind>) -> Result<(), Failure> {
    match command {
        Command::Snapshot(_) => output::print(&output::json(&state.snapshot().await?)?),
        Command::Restore { file, .. } => Ok(state.restore(&read_snapshot(file)?).await?),
        Command::Clear(_) => Ok(state.clear().await.map(drop)?),
    }
}

fn read_snapshot(file: &Path) -> Result<redbrook::services::state::Snapshot, Failure> {
    serde_json::from_str(&read_input(file)?)
        .map_err(|cause| Failure::usage(format!("{} is not a snapshot of state: {cause}", file.display())))
}
