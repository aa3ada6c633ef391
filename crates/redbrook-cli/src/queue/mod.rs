//! `redbrook queue`.

mod admin;
mod connection;
mod consume;
mod dead_letters;
mod send;

use clap::Subcommand;
use redbrook::queue::Start;

use crate::exit::{Failure, Status};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send a message for each line of standard input
    Send(send::Arguments),
    /// Run a command, or post to a URL, for each message
    Consume(consume::Arguments),
    /// Dead letters: the messages that a group gave up
    #[command(subcommand)]
    Dlq(dead_letters::Command),
    /// Ask running consumers to stop
    Stop(admin::Stop),
    #[command(flatten)]
    Topic(admin::topic::Command),
    /// List, make, move and delete groups (Redis)
    #[command(subcommand)]
    Group(admin::group::Command),
    /// The messages that a group has read and not acknowledged (Redis)
    #[command(subcommand)]
    Pending(admin::pending::Command),
}

pub(crate) async fn execute(command: Command) -> Result<Status, Failure> {
    match command {
        Command::Send(arguments) => return send::execute(arguments).await,
        Command::Consume(arguments) => return consume::execute(arguments).await,
        Command::Dlq(command) => dead_letters::execute(command).await?,
        Command::Stop(arguments) => admin::stop(arguments).await?,
        Command::Topic(command) => admin::topic::execute(command).await?,
        Command::Group(command) => admin::group::execute(command).await?,
        Command::Pending(command) => admin::pending::execute(command).await?,
    }
    Ok(Status::Done)
}

/// Only the broker knows what its ids look like.
fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "beginning" | "earliest" => Ok(Start::Beginning),
        "end" | "latest" => Ok(Start::End),
        id if id.starts_with(|c: char| c.is_ascii_digit()) => Ok(Start::After(id.into())),
        _ => Err("write beginning, end, or the id to start after"),
    }
}

/// `NAME=VALUE`, or `NAME: VALUE` as in HTTP.
fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once(['=', ':']).filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.trim_start().into()))
}
