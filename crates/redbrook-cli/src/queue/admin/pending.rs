//! `redbrook queue pending`.

use clap::{Args, Subcommand};
use redbrook::redis::queue::Pending;

use crate::exit::Failure;
use crate::queue::connection::GroupName;
use crate::report::{self, Format};
use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print them, oldest first: id, partition, consumer, idle time, attempt, due time and cause
    List {
        /// Print at most this many
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        #[command(flatten)]
        selection: Selection,
    },
    /// Acknowledge them WITHOUT handling them
    Clear(Selection),
}

#[derive(Args)]
pub(crate) struct Selection {
    /// Only those that this consumer holds
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    name: GroupName,
}

pub(in crate::queue) async fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::List { limit, selection: Selection { consumer, format, name } } => {
            let all = name.open_redis().await?.pending(consumer.as_deref(), limit.saturating_add(1)).await?;
            for pending in all.iter().take(limit) {
                let Pending { id, partition, consumer, idle, attempt, due, cause, .. } = pending;
                let due = report::text(due.map(|due| due.to_string()).as_ref());
                let (idle, cause) = (format!("{idle:?}"), report::text(cause.as_ref()));
                format.print(pending, &[id, partition, consumer, &idle, attempt, &due, &cause])?;
            }
            if all.len() > limit {
                terminal::say("there are more; raise --limit");
            }
            Ok(())
        }
        Command::Clear(Selection { consumer, format, name }) => {
            format.count("cleared", name.open_redis().await?.clear_pending(consumer.as_deref()).await?)
        }
    }
}
