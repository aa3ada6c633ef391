//! `redbrook queue send`.

mod envelope;
mod input;

use std::{fmt, io};

use clap::Args;
use redbrook::queue::{Confirmation, Producer, Published};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use self::envelope::Envelope;
use super::connection::Connection;
use crate::exit::{Failure, Status};
use crate::services::signals;
use crate::store::WriteFlags;
use crate::{output, terminal};

/// How many lines may be read and not yet confirmed: the batch that is with the broker, and the next.
const AHEAD: usize = 2000;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The topic
    topic: String,
    #[command(flatten)]
    reader: Reader,
    /// Print the id of each message, as JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    writes: WriteFlags,
}

#[derive(Args)]
struct Reader {
    /// Send all of the input as one message, byte for byte
    #[arg(long)]
    whole: bool,
    /// Send empty lines too
    #[arg(long, conflicts_with = "whole")]
    keep_empty: bool,
    #[command(flatten)]
    envelope: Envelope,
}

/// What became of a line.
enum Line {
    Queued(Confirmation),
    Empty,
    Rejected(String),
    Failed(redbrook::Error),
}

pub(super) async fn execute(arguments: Arguments) -> Result<Status, Failure> {
    let Arguments { topic, reader, json, connection, writes } = arguments;
    let producer = Producer::new(connection.with(writes).open().await?, topic);
    let mut signals = signals()?;
    let (sender, mut lines) = mpsc::channel(AHEAD);
    tokio::task::spawn_blocking(move || reader.read(&producer, &sender));

    let mut tally = Tally::default();
    tokio::select! {
        outcome = tally.count(&mut lines, json) => outcome?,
        () = signals.next() => {
            lines.close();
            tally.is_stopped = true;
            terminal::say("stopping; a second signal exits at once");
            tokio::select! {
                outcome = tally.count(&mut lines, json) => outcome?,
                () = signals.next() => return Err(Failure::failed(format!("stopped at once, with at least {tally}"))),
            }
        }
    }
    terminal::say(&tally);
    match tally {
        Tally { failure: Some(error), .. } => Err(error.into()),
        Tally { is_stopped: true, last, .. } => {
            Err(Failure::failed(format!("stopped before the end of the input, after line {last}")))
        }
        Tally { rejected: 1.., .. } => Ok(Status::Rejected),
        _ => Ok(Status::Done),
    }
}

impl Reader {
    /// Reads standard input until it ends or `lines` is closed. A line has its place there before it is queued, so that
    /// none is sent and not counted.
    fn read(&self, producer: &Producer, lines: &mpsc::Sender<(u64, Line)>) {
        let payloads: Box<dyn Iterator<Item = _>> = if self.whole {
            Box::new([input::whole(io::stdin())].into_iter())
        } else {
            Box::new(input::lines(io::stdin()))
        };
        for (number, payload) in (1..).zip(payloads) {
            let Ok(place) = Handle::current().block_on(lines.reserve()) else { return };
            let line = self.queue(producer, number, payload);
            let is_last = matches!(line, Line::Failed(_));
            place.send((number, line));
            if is_last {
                return;
            }
        }
    }

    fn queue(&self, producer: &Producer, number: u64, payload: io::Result<Vec<u8>>) -> Line {
        match payload {
            Err(error) => {
                Line::Failed(redbrook::Error::failed(format!("cannot read standard input: {error}")))
            }
            Ok(payload) if payload.is_empty() && !self.keep_empty && !self.whole => Line::Empty,
            Ok(payload) => match self.envelope.wrap(number, payload) {
                Ok(message) => Handle::current()
                    .block_on(producer.enqueue(message))
                    .map_or_else(Line::Failed, Line::Queued),
                Err(cause) => Line::Rejected(cause),
            },
        }
    }
}

#[derive(Default)]
struct Tally {
    sent: u64,
    duplicates: u64,
    empty: u64,
    rejected: u64,
    unconfirmed: u64,
    /// The number of the last line that is counted.
    last: u64,
    /// The line that is awaited. It is kept here so that a signal does not lose it.
    current: Option<(u64, Line)>,
    failure: Option<redbrook::Error>,
    is_stopped: bool,
}

impl Tally {
    /// After a failure no more is read, but the lines that are on their way are still counted.
    async fn count(&mut self, lines: &mut mpsc::Receiver<(u64, Line)>, json: bool) -> Result<(), Failure> {
        loop {
            if self.current.is_none() {
                self.current = lines.recv().await;
            }
            let Some((number, line)) = &mut self.current else { return Ok(()) };
            let number = *number;
            match line {
                Line::Queued(confirmation) => match confirmation.await {
                    Ok(published) => self.confirm(number, published, json)?,
                    Err(error) => self.fail(number, error),
                },
                Line::Empty => self.empty += 1,
                Line::Rejected(cause) => {
                    terminal::say_line(format_args!("line {number}: rejected: {cause}"));
                    self.rejected += 1;
                }
                Line::Failed(error) => {
                    let error = error.clone();
                    self.fail(number, error);
                }
            }
            (self.last, self.current) = (number, None);
            if self.failure.is_some() {
                lines.close();
            }
        }
    }

    fn confirm(&mut self, line: u64, published: Published, json: bool) -> Result<(), Failure> {
        let Published { id, partition, duplicate, .. } = published;
        *(if duplicate { &mut self.duplicates } else { &mut self.sent }) += 1;
        if json {
            let row = json!({ "line": line, "id": id, "partition": partition, "duplicate": duplicate });
            output::print(&row.to_string())?;
        }
        Ok(())
    }

    fn fail(&mut self, line: u64, error: redbrook::Error) {
        self.unconfirmed += 1;
        self.failure.get_or_insert_with(|| error.at(format_args!("line {line}")));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} sent", self.sent)?;
        let others = [
            (self.duplicates, "sent before"),
            (self.empty, "empty and skipped"),
            (self.rejected, "rejected"),
            (self.unconfirmed, "not confirmed"),
        ];
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}
