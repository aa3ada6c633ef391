//! Fetches a stream page by page, in a task of its own, so that the server works while the last page is decoded.

use std::time::Instant;

use bytes::Bytes;
use redbrook_client::{Dedicated, ErrorKind as ClientErrorKind};
use redbrook_core::source::{Extent, Flow, Split};
use redbrook_core::{Error, Result};
use tokio::sync::mpsc;

use super::position::{Gap, StreamPosition};
use super::start::Start;
use super::summary::Summary;
use crate::entries::{Bookmark, Entry, EntryId, Pager};
use crate::error::explain;
use crate::stream::Options;

const MOST_ENTRIES: usize = 2_000;
/// A reply this many times as long as was expected is left unread, and asked for again in smaller parts.
const MOST_OVERSHOOT: usize = 8;

/// The entries of one reply.
pub(super) struct Page {
    pub(super) reply: Bytes,
    pub(super) entries: Vec<Found>,
    pub(super) from: StreamPosition,
    pub(super) to: StreamPosition,
    pub(super) flow: Flow,
    /// How many entries were ever added, up to the end of what is to be read.
    pub(super) total: u64,
    pub(super) asked_at: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) id: EntryId,
    pub(super) fields: Bookmark,
    /// Its place in the reply, from 1.
    pub(super) number: usize,
}

pub(super) struct Fetcher {
    key: String,
    connection: Dedicated,
    pager: Pager,
    batch_bytes: usize,
    position: StreamPosition,
    /// The stream at the last look or, if reading ends where it ended then, at the first.
    seen: Summary,
    is_finite: bool,
    allow_gaps: bool,
    /// The job has to store this position before it can wait for input.
    starts_at_end: bool,
    /// When the last request was sent.
    asked_at: Instant,
}

impl Fetcher {
    pub(super) async fn open(options: &Options, split: Split<StreamPosition>) -> Result<Self> {
        let (key, asked_at) = (split.name, Instant::now());
        let mut connection = options.server.for_reading().await?.dedicated();
        let seen = Summary::read(&key, connection.call_raw(Summary::command(&key)).await)?;
        let start = options.start.clone().unwrap_or_default();
        let starts_at_end = split.position.is_none() && start == Start::End;
        let position = match split.position {
            Some(position) => position,
            None => start.find(&key, &seen, &mut connection).await?,
        };
        let (batch_bytes, allow_gaps) = (split.batch_bytes, options.allow_gaps);
        let (pager, is_finite) =
            (Pager::new(MOST_ENTRIES).aiming_at(batch_bytes), split.extent != Extent::All);
        Ok(Self {
            key,
            connection,
            pager,
            batch_bytes,
            position,
            seen,
            is_finite,
            allow_gaps,
            starts_at_end,
            asked_at,
        })
    }

    /// Fails on a gap at the position.
    pub(super) async fn check(mut self) -> Result<()> {
        self.fetch(false).await.map(drop)
    }

    /// Fetches until the end, an error, or the drop of the receiver.
    pub(super) fn spawn(mut self) -> mpsc::Receiver<Result<Page>> {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = self.run(&sender) => {}
            }
        });
        receiver
    }

    async fn run(&mut self, pages: &mpsc::Sender<Result<Page>>) {
        let mut flow = Flow::Behind;
        while flow != Flow::Ended {
            let page = if std::mem::take(&mut self.starts_at_end) {
                Ok(self.advance(Bytes::new(), Vec::new(), self.position.clone(), true))
            } else {
                self.fetch(flow == Flow::CaughtUp).await
            };
            flow = page.as_ref().map_or(Flow::Ended, |page| page.flow);
            if pages.send(page).await.is_err() {
                return;
            }
        }
    }

    /// The next entries, and the stream as it is after they were read.
    async fn ask(&mut self, block: bool) -> Result<(Bytes, Summary)> {
        loop {
            let is_limited = self.pager.count() > 1;
            let limit = if is_limited { self.batch_bytes.saturating_mul(MOST_OVERSHOOT) } else { usize::MAX };
            let read = self.pager.command(&self.key, self.position.after, block).safe_to_repeat();
            self.asked_at = Instant::now();
            self.connection.limit_first_replies(limit);
            // Not a transaction, in which nothing can block, and which a server at its maxmemory may refuse.
            let mut replies = self.connection.pipeline_raw([read, Summary::command(&self.key)]).await;
            self.connection.limit_first_replies(usize::MAX);
            match (replies.remove(1), replies.remove(0)) {
                (_, Err(error)) if is_limited && error.kind() == ClientErrorKind::Protocol => {
                    self.pager.back_off()
                }
                (now, reply) => {
                    let now = Summary::read(&self.key, now)?;
                    return Ok((reply.map_err(explain)?, now));
                }
            }
        }
    }

    async fn fetch(&mut self, block: bool) -> Result<Page> {
        let (reply, now) = self.ask(block).await?;
        let asked = self.pager.count();

        if self.position.is_ahead_of(&self.seen, &now) {
            self.report(Gap::Replaced)?;
            self.seen = now;
            let to = StreamPosition::new(self.position.after, self.position.skip.clone(), &now);
            return Ok(self.advance(Bytes::new(), Vec::new(), to, false));
        }

        let mut entries = self.scan(&reply)?;
        // A short page shows that nothing else remains of what was there before it was asked for.
        let is_short = entries.len() < asked;
        let reached = entries.last().map_or(self.position.after, |last| last.id);
        let reached = if is_short { reached.max(self.seen.last) } else { reached };
        let (to, gap) = self.position.after_read(entries.len(), reached, &self.seen, &now);
        if let Some(gap) = gap {
            self.report(gap)?;
            self.position.passed = None;
        }
        if let Some(skip) = &self.position.skip {
            let exceptions =
                skip.exceptions(&self.key, self.position.after, reached, &mut self.connection).await?;
            entries.retain(|entry| entry.id > skip.until || exceptions.contains(&entry.id));
        }
        if !self.is_finite {
            self.seen = now;
        }
        Ok(self.advance(reply, entries, to, is_short))
    }

    fn scan(&mut self, reply: &[u8]) -> Result<Vec<Found>> {
        let (count, mut cursor) = self.pager.open(reply)?;
        let mut entries = Vec::with_capacity(count);
        for number in 1..=count {
            let Entry { id, fields } = Entry::read(&mut cursor)?;
            if self.is_finite && id > self.seen.last {
                break;
            }
            entries.push(Found { id, fields: Bookmark::of(&fields), number });
        }
        Ok(entries)
    }

    fn advance(&mut self, reply: Bytes, entries: Vec<Found>, to: StreamPosition, is_short: bool) -> Page {
        let flow = match (is_short || to.after >= self.seen.last, self.is_finite) {
            (false, _) => Flow::Behind,
            (true, false) => Flow::CaughtUp,
            (true, true) => Flow::Ended,
        };
        let from = std::mem::replace(&mut self.position, to.clone());
        Page { reply, entries, from, to, flow, total: self.seen.added, asked_at: self.asked_at }
    }

    fn report(&self, gap: Gap) -> Result<()> {
        let key = &self.key;
        if self.allow_gaps {
            tracing::warn!("stream {key}: {gap}; the job goes on, as allow_gaps says");
            return Ok(());
        }
        Err(Error::failed(format!(
            "stream {key}: {gap}; keep entries until the job has read them, and to go on without these, set \
             allow_gaps on the source or start again with --reset"
        )))
    }
}
