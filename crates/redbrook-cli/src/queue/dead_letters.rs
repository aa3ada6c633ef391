//! `redbrook queue dlq`.

use clap::{Args, Subcommand};
use redbrook::Timestamp;
use redbrook::queue::{Broker, DeadLetterQueue, DeadMessage};
use serde::Serialize;
use serde_json::{Map, Value};

use super::connection::GroupName;
use crate::exit::Failure;
use crate::report::{self, Format};
use crate::{output, terminal};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a group's dead letters, oldest first
    List {
        /// Print at most this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Start after the dead letter with this id
        #[arg(long, value_name = "ID")]
        after: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Print one dead letter in full
    Show {
        #[command(flatten)]
        place: Place,
        /// Its id, as `list` gives it
        #[arg(help_heading = None::<&str>)]
        id: String,
        /// Print only its payload, byte for byte
        #[arg(long, conflicts_with = "json", help_heading = None::<&str>)]
        payload: bool,
    },
    /// Give dead letters back to their group, and take them off the list
    Replay(Selection),
    /// Take dead letters off the list for good
    Delete(Selection),
}

#[derive(Args)]
pub(crate) struct Place {
    /// Where the group's consumers put them, if they were given --dead-letters
    #[arg(long, value_name = "NAME")]
    dead_letters: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    name: GroupName,
}

#[derive(Args)]
pub(crate) struct Selection {
    #[command(flatten)]
    place: Place,
    /// Their ids, as `list` gives them [default: all]
    #[arg(help_heading = None::<&str>)]
    ids: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Replay,
    Delete,
}

pub(super) async fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::List { limit, after, place } => list(&place, after, limit.unwrap_or(usize::MAX)).await,
        Command::Show { place, id, payload } => show(&place, &id, payload).await,
        Command::Replay(selection) => selection.undergo(Action::Replay).await,
        Command::Delete(selection) => selection.undergo(Action::Delete).await,
    }
}

async fn list(place: &Place, after: Option<String>, limit: usize) -> Result<(), Failure> {
    let print = |letter: &DeadMessage| {
        let DeadMessage { id, at, message_id, attempts, cause, message, .. } = letter;
        let payload = report::text(message.payload.as_ref());
        place.format.print(&Row::of(letter), &[id, at, message_id, attempts, cause, &payload])
    };
    let is_whole_list = after.is_none() && limit > 0;
    if place.open().await?.visit(after, limit, print).await? == 0 && is_whole_list && !place.format.json {
        terminal::say_line(format_args!("{} has no dead letters", place.name));
    }
    Ok(())
}

async fn show(place: &Place, id: &str, only_payload: bool) -> Result<(), Failure> {
    let Letters { broker, queue } = place.open().await?;
    let letter = broker.dead_letter(&queue, id).await?;
    let letter = letter.ok_or_else(|| Failure::failed(format!("{} has no dead letter {id}", place.name)))?;
    let message = &letter.message;
    if only_payload {
        let missing = || Failure::failed(format!("the dead letter {id} has no payload"));
        return output::write(message.payload.as_ref().ok_or_else(missing)?);
    }
    if place.format.json {
        return output::print(&output::json(&Row::of(&letter))?);
    }
    let mut fields = vec![
        ("id", letter.id),
        ("topic", letter.topic),
        ("group", letter.group),
        ("partition", letter.partition.to_string()),
        ("message", letter.message_id),
        ("attempts", letter.attempts.to_string()),
        ("at", letter.at.to_string()),
        ("cause", letter.cause),
        ("key", report::text(message.key.as_ref())),
    ];
    let headers = message.headers.iter();
    fields.extend(headers.map(|(name, value)| ("header", format!("{name}={}", report::text(Some(value))))));
    fields.push(("payload", report::text(message.payload.as_ref())));
    fields
        .iter()
        .try_for_each(|(name, value)| output::print(&report::line(&[&format_args!("{name:10}{value}")])))
}

impl Selection {
    async fn undergo(mut self, action: Action) -> Result<(), Failure> {
        let letters = self.place.open().await?;
        let mut seen = std::collections::HashSet::new();
        self.ids.retain(|id| seen.insert(id.clone()));
        let (done, left) = if self.ids.is_empty() {
            letters.apply_to_all(action).await?
        } else {
            (letters.apply(action, &self.ids).await?, 0)
        };
        self.place.format.count(if action == Action::Replay { "replayed" } else { "deleted" }, done)?;
        let unknown = (self.ids.len() as u64).saturating_sub(done);
        if unknown > 0 {
            let name = &self.place.name;
            return Err(Failure::failed(format!(
                "{name} has no dead letter for {unknown} of the ids; see `dlq list`"
            )));
        }
        if left > 0 {
            return Err(Failure::failed(format!(
                "{left} were kept without their payloads, and stay; send those messages again, and use `dlq delete`"
            )));
        }
        Ok(())
    }
}

impl Place {
    async fn open(&self) -> Result<Letters, Failure> {
        let mut queue = DeadLetterQueue::new(&self.name.topic, &self.name.group);
        queue.destination.clone_from(&self.dead_letters);
        Ok(Letters { broker: self.name.connection.open().await?, queue })
    }
}

struct Letters {
    broker: Broker,
    queue: DeadLetterQueue,
}

impl Letters {
    /// Calls `each` for up to `limit` of them, and counts those.
    async fn visit(
        &self,
        mut after: Option<String>,
        limit: usize,
        each: impl Fn(&DeadMessage) -> Result<(), Failure>,
    ) -> Result<usize, Failure> {
        let mut count = 0;
        while count < limit {
            let page = self.broker.dead_letters(&self.queue, after.as_deref(), limit - count).await?;
            page.iter().try_for_each(&each)?;
            count += page.len();
            let Some(last) = page.last() else { break };
            after = Some(last.id.clone());
        }
        Ok(count)
    }

    async fn apply(&self, action: Action, ids: &[String]) -> redbrook::Result<u64> {
        match action {
            Action::Replay => self.broker.replay_dead_letters(&self.queue, ids).await,
            Action::Delete => self.broker.delete_dead_letters(&self.queue, ids).await,
        }
    }

    /// Gives how many were done, and how many had to be left.
    ///
    /// It takes only as many as there are at the start, since a consumer may give each replayed one up again.
    async fn apply_to_all(&self, action: Action) -> Result<(u64, u64), Failure> {
        let mut remaining = self.visit(None, usize::MAX, |_| Ok(())).await?;
        let (mut done, mut left, mut last_left) = (0, 0, None::<String>);
        while remaining > 0 {
            let page = self.broker.dead_letters(&self.queue, last_left.as_deref(), remaining).await?;
            if page.is_empty() {
                break;
            }
            remaining = remaining.saturating_sub(page.len());
            let mut ids = Vec::new();
            for letter in page {
                if action == Action::Replay && letter.payload_omitted {
                    (left, last_left) = (left + 1, Some(letter.id));
                } else {
                    ids.push(letter.id);
                }
            }
            done += self.apply(action, &ids).await?;
        }
        Ok((done, left))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    topic: &'a str,
    group: &'a str,
    partition: u32,
    message_id: &'a str,
    attempts: u32,
    cause: &'a str,
    at: Timestamp,
    #[serde(flatten)]
    contents: Map<String, Value>,
    payload_omitted: bool,
}

impl<'a> Row<'a> {
    fn of(letter: &'a DeadMessage) -> Self {
        let DeadMessage { id, topic, group, message_id, cause, .. } = letter;
        let DeadMessage { partition, attempts, at, payload_omitted, .. } = *letter;
        let contents = report::contents(&letter.message);
        Self { id, topic, group, partition, message_id, attempts, cause, at, contents, payload_omitted }
    }
}
