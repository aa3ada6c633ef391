//! The commands on whole topics.

use clap::{Args, Subcommand};
use redbrook::Timestamp;
use redbrook::broker::Delivery;
use redbrook::redis::queue::Topic;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::retention::{self, Changes, Limits};
use super::stats;
use crate::exit::Failure;
use crate::queue::connection::Connection;
use crate::report::{self, Format};
use crate::services::until_stopped;
use crate::{output, terminal};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a topic, or change its partitions and what it keeps (Redis)
    Create {
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        name: TopicName,
    },
    /// Print the names of topics (Redis)
    Topics {
        /// Only those that match, where * is any text and ? any one character
        #[arg(default_value = "*")]
        pattern: String,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print the statistics of a topic, its groups and their consumers (Redis)
    Stats {
        /// Only those of this group
        #[arg(long, value_name = "G")]
        group: Option<String>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        name: TopicName,
    },
    /// Print the oldest messages, and take none: id, partition, key and payload (Redis)
    Peek {
        /// Print at most this many
        #[arg(long, value_name = "N", default_value_t = 10)]
        limit: usize,
        /// Start after this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        name: TopicName,
    },
    /// Print the newest messages and then each new one, until stopped, and take none (Redis)
    Tail {
        /// How many of the newest to start with
        #[arg(long, value_name = "N", default_value_t = 10)]
        last: usize,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        name: TopicName,
    },
    /// Remove old messages now, by the limits given or else by the topic's own (Redis)
    Trim {
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        name: TopicName,
    },
    /// Delete a topic, with its messages, groups and dead letters. Its consumers must be stopped (Redis)
    Delete(TopicName),
}

#[derive(Args)]
pub(crate) struct TopicName {
    /// The topic
    topic: String,
    #[command(flatten)]
    connection: Connection,
}

impl TopicName {
    async fn open(&self) -> Result<Topic, Failure> {
        Ok(self.connection.open_redis().await?.topic(&self.topic))
    }
}

pub(in crate::queue) async fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Create { changes, format, name } => {
            let settings = name.open().await?.configure(|settings| changes.apply(settings)).await?;
            format.print(
                &settings,
                &[&format_args!("topic {}: {}", name.topic, retention::describe(&settings))],
            )
        }
        Command::Topics { pattern, format, connection } => {
            let topics = connection.open_redis().await?.topics(&pattern).await?;
            topics.iter().try_for_each(|topic| format.print(&json!({ "topic": topic }), &[topic]))
        }
        Command::Stats { group: None, format, name } => {
            let topic = name.open().await?.stats().await?;
            if format.json { output::print(&output::json(&topic)?) } else { stats::print_topic(&topic) }
        }
        Command::Stats { group: Some(group), format, name } => {
            let group = name.open().await?.group(group).stats().await?;
            if format.json { output::print(&output::json(&group)?) } else { stats::print_group(&group) }
        }
        Command::Peek { limit, after, format, name } => {
            let after = after
                .map(|id| id.parse())
                .transpose()
                .map_err(|error: redbrook::Error| error.at("--after"))?;
            print_messages(&name.open().await?.peek(after, limit).await?, format)
        }
        Command::Tail { last, format, name } => {
            until_stopped(async {
                let mut tail = name.open().await?.tail(last).await?;
                loop {
                    print_messages(&tail.next().await?, format)?;
                }
            })
            .await
        }
        Command::Trim { limits, format, name } => {
            let topic = name.open().await?;
            format.count("trimmed", topic.trim(limits.or(topic.settings().await?.retention)?).await?)
        }
        Command::Delete(name) => {
            name.open().await?.delete().await?;
            terminal::say_line(format_args!("topic {} is deleted", name.topic));
            Ok(())
        }
    }
}

fn print_messages(deliveries: &[Delivery], format: Format) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Row<'a> {
        id: &'a str,
        partition: u32,
        at: Option<Timestamp>,
        #[serde(flatten)]
        contents: Map<String, Value>,
    }
    deliveries.iter().try_for_each(|Delivery { id, partition, published_at, message, .. }| {
        let row = Row { id, partition: *partition, at: *published_at, contents: report::contents(message) };
        let [key, payload] = [&message.key, &message.payload].map(|bytes| report::text(bytes.as_ref()));
        format.print(&row, &[id, partition, &key, &payload])
    })
}
