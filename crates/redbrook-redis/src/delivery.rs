//! What the sinks have in common.

use std::fmt;
use std::str::FromStr;

use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::{Error, JobId, Marker, Result};

use crate::keys::Destination;
use crate::script::{REMOVE, Script};
use crate::server::Server;

/// About what a server does in 4 ms, in arguments that a script passes on.
const PIECE_COST: usize = 32_000;

/// The field that holds a task's marker.
pub(crate) fn sender(delivery: &Delivery) -> String {
    format!("{} {}", delivery.task, delivery.step)
}

/// What a destination keeps of a sender's last delivery.
///
/// A long delivery goes in pieces, so that no call keeps the server for more than a few milliseconds. Each but the last
/// leaves `MARKER/N`, where `N` records are written, and the next is taken only after that.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Held {
    pub(crate) marker: Marker,
    /// `None` once all are.
    pub(crate) written: Option<usize>,
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.marker.fmt(f)?;
        self.written.map_or(Ok(()), |written| write!(f, "/{written}"))
    }
}

impl FromStr for Held {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').and_then(|(marker, count)| Some((marker, count.parse().ok()?))) {
            Some((marker, count @ 1..)) => Ok(Self { marker: marker.parse()?, written: Some(count) }),
            _ => Ok(Self { marker: text.parse()?, written: None }),
        }
    }
}

impl Server {
    /// Fails if `key` holds anything but a `kind`.
    pub(crate) async fn check_type(&self, key: &str, kind: &str) -> Result<()> {
        match self.call::<String>(Command::new("TYPE").key(key)).await? {
            found if found == kind || found == "none" => Ok(()),
            found => Err(Error::failed(format!(
                "the key {key} holds a {found}, not a {kind}; write to another key, or delete this one"
            ))),
        }
    }

    /// Makes a delivery through a script that starts with `marker.lua`. That takes `options`, and then what `push` adds for
    /// some records. `cost` says what a record costs the server, in arguments.
    pub(crate) async fn deliver(
        &self,
        delivery: &Delivery,
        (script, to): (&Script, &Destination),
        options: [&str; 2],
        cost: impl Fn(&[u8]) -> usize,
        push: impl Fn(&[&[u8]], &mut Command) -> Result<()>,
    ) -> Result<Receipt> {
        let &Delivery { ref job, previous, marker, ref records, .. } = delivery;
        let mut before = Held { marker: previous, written: None };
        loop {
            let mut piece = script.command().key(&to.key).key(self.keys().markers(job, to)).arg(&options[..]);
            let (start, mut spent) = (before.written.unwrap_or(0), 0);
            let fits = |record: &&[u8]| {
                let has_room = spent < PIECE_COST;
                spent += cost(record);
                has_room
            };
            let some = Vec::from_iter(records.iter().skip(start).take_while(fits));
            push(&some, &mut piece)?;
            let end = start + some.len();
            let after = Held { marker, written: (end < records.len()).then_some(end) };
            let piece = piece.arg((sender(delivery), before.to_string(), after.to_string()));
            // An earlier attempt may have got further, and a failover may have undone pieces.
            before = match self.write::<String>(job, piece).await?.parse::<Held>()? {
                held if held == before && after.written.is_none() => return Ok(Receipt::Taken),
                held if held == before => after,
                held @ Held { written: None, .. } if held.marker == previous => held,
                held @ Held { written: Some(count), .. }
                    if held.marker == marker && count < records.len() =>
                {
                    held
                }
                Held { marker: held, written: Some(count) } if held.epoch <= marker.epoch => {
                    return Err(Error::damaged(format!(
                        "{} has only the first {count} records of batch {held}, where batch {marker} is due: its server \
                         has lost writes that it had confirmed, so going on could lose or repeat rows. Reset the job",
                        to.key
                    )));
                }
                held => return Ok(Receipt::Holds(held.marker)),
            };
        }
    }

    pub(crate) async fn forget_markers(&self, job: &JobId, destinations: &[Destination]) -> Result<()> {
        let markers = destinations.iter().map(|destination| self.keys().markers(job, destination));
        // A server other than the store's has a count of its own.
        for key in markers.chain([self.keys().replicas(job)]) {
            self.write_outside_job::<()>(REMOVE.command().key(key)).await?;
        }
        Ok(())
    }
}
