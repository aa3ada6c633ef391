//! `redbrook queue group`.

use clap::Subcommand;
use redbrook::queue::Start;
use redbrook::redis::queue::GroupStats;

use crate::exit::Failure;
use crate::queue::connection::{Connection, GroupName};
use crate::queue::start;
use crate::report::Format;
use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a topic's groups: name, lag, pending, waiting, dead letters and last id
    List {
        /// The topic
        topic: String,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// Make a group unless it exists, so that retention waits for it
    Create {
        /// Where it starts: beginning, end, or after an id
        #[arg(long, value_name = "PLACE", value_parser = start, default_value = "beginning")]
        start: Start,
        #[command(flatten)]
        name: GroupName,
    },
    /// Move a group, and forget what it has pending. Its consumers must be stopped
    Reset {
        /// Where it goes on: beginning, end, or after an id
        #[arg(long, value_name = "PLACE", value_parser = start)]
        start: Start,
        #[command(flatten)]
        name: GroupName,
    },
    /// Delete a group, but not its dead letters. Its consumers must be stopped
    Delete(GroupName),
}

pub(in crate::queue) async fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::List { topic, format, connection } => {
            for stats in connection.open_redis().await?.topic(topic).stats().await?.groups {
                let GroupStats { group, lag, pending, waiting, dead_letters, last_id, .. } = &stats;
                format.print(&stats, &[group, lag, pending, waiting, dead_letters, last_id])?;
            }
        }
        Command::Create { start, name } => {
            let group = name.open_redis().await?;
            group.create(&start).await?;
            terminal::say_line(format_args!("{name} has {} to read", group.stats().await?.lag));
        }
        Command::Reset { start, name } => {
            let group = name.open_redis().await?;
            group.reset(&start).await?;
            terminal::say_line(format_args!("{name} is reset, and has {} to read", group.stats().await?.lag));
        }
        Command::Delete(name) => {
            name.open_redis().await?.delete().await?;
            terminal::say_line(format_args!("{name} is deleted"));
        }
    }
    Ok(())
}
