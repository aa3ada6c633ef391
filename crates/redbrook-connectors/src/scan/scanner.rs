use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::source::{Batch, Flow, Origins};
use redbrook_core::{Error, Origin, Result, TooLarge};

use super::position::Tracker;
use super::pump::Block;
use super::{Position, Settings};
use crate::format::syntax::{Edge, HEAD_SIZE, Parsed, Parser, Window};

/// Only a guess at how much room a batch needs.
const SHORT_RECORD_SIZE: usize = 48;

/// Cuts blocks of text into batches. It holds at most a block and a record.
pub(crate) struct Scanner<T> {
    /// What places start with.
    name: Arc<str>,
    settings: Settings<T>,
    tail: Tail,
    /// `None` until the header is found.
    parser: Option<Box<dyn Parser<T>>>,
    unread: Bytes,
    /// Where `unread` starts.
    tracker: Tracker,
    ended: bool,
    overlong: Option<Overlong>,
}

/// What becomes of a last line that has no end.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "file"), allow(dead_code))]
pub(crate) enum Tail {
    /// It is read as it stands.
    Whole,
    /// Someone may still be writing it, and this run is about to end.
    ForTheNextRun,
    /// This run will read it when it is complete.
    Awaited,
}

/// A line that is being passed over, since it is too long to hold.
struct Overlong {
    start: Position,
    excerpt: Vec<u8>,
}

impl<T> Scanner<T> {
    /// A scanner for the start of a text.
    pub(crate) fn new(name: &str, settings: Settings<T>, tail: Tail) -> Self {
        Self {
            name: name.into(),
            settings,
            tail,
            parser: None,
            unread: Bytes::new(),
            tracker: Tracker::default(),
            ended: false,
            overlong: None,
        }
    }

    /// Makes it one for the text from `tracker` on, given the first [`HEAD_SIZE`] bytes or more.
    #[cfg(feature = "file")]
    pub(crate) fn resume(&mut self, head: &[u8], tracker: Tracker) -> Result<()> {
        let head = Window::new(head, Edge::End, HEAD_SIZE, self.settings.encoding);
        self.parser =
            self.settings.format.0.start(head).map_err(|cause| self.error(cause))?.map(|start| start.parser);
        self.tracker = tracker;
        Ok(())
    }

    /// Makes records of dead letters from the text that starts with `head`.
    #[cfg(feature = "file")]
    pub(crate) fn reread(
        mut self,
        head: &[u8],
        letters: &[redbrook_core::DeadLetter],
    ) -> Result<Vec<Result<T, redbrook_core::Cause>>> {
        self.resume(head, Tracker::default())?;
        let mut parser = self.parser.take().ok_or_else(|| self.error("it has no header".into()))?;
        let reread = |letter: &redbrook_core::DeadLetter| {
            // Only its start was kept.
            if letter.cause.starts_with("the record is longer than") {
                return Err(letter.cause.as_str().into());
            }
            // This ends a line, a row and an array's element alike.
            let (text, mut records) = ([&letter.origin().raw[..], b"\n]"].concat(), Vec::new());
            match parser.next(Window::new(&text, Edge::End, usize::MAX, self.settings.encoding), &mut records)
            {
                Some((_, Parsed::Unreadable(cause))) => Err(cause),
                _ => records.pop().ok_or_else(|| letter.cause.as_str().into()),
            }
        };
        Ok(letters.iter().map(reread).collect())
    }

    pub(super) fn feed(&mut self, block: Block) -> Result<()> {
        match block {
            Block::Text(text, encoding) => {
                self.settings.encoding = encoding;
                self.unread =
                    if self.unread.is_empty() { text } else { [&self.unread[..], &text].concat().into() };
            }
            Block::End => self.ended = true,
            Block::Failed(error) => return Err(Error::failed(format!("cannot read {}: {error}", self.name))),
        }
        Ok(())
    }

    /// The next records. [`Flow::CaughtUp`] asks for another block.
    pub(super) fn scan(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        let mut batch = Batch::new(Vec::new(), self.tracker.position, Flow::CaughtUp);
        if self.start()? && self.pass_overlong(&mut batch) {
            self.cut(limit, &mut batch)?;
        }
        batch.position = self.overlong.as_ref().map_or(self.tracker.position, |overlong| overlong.start);
        if self.ended && batch.flow == Flow::CaughtUp {
            batch.flow = Flow::Ended;
            let is_unfinished = self.overlong.is_some() || !self.unread.trim_ascii().is_empty();
            if is_unfinished && self.tail != Tail::Awaited {
                let place = place(&self.name, batch.position.lines);
                tracing::warn!(
                    "{place}: the text from here on is unfinished, so it is left for the next run"
                );
            }
        }
        Ok(batch)
    }

    /// Whether it has given all that it was fed, so that the end of the text would add nothing.
    pub(super) fn is_drained(&self) -> bool {
        self.parser.is_some() && self.unread.is_empty() && self.overlong.is_none()
    }

    fn edge(&self) -> Edge {
        if self.ended && self.tail == Tail::Whole { Edge::End } else { Edge::More }
    }

    fn error(&self, cause: String) -> Error {
        Error::failed(cause).at(&self.name)
    }

    fn consume(&mut self, size: usize, lines: u64) -> Bytes {
        let text = self.unread.split_to(size);
        self.tracker.advance(&text, lines);
        text
    }

    /// Reads the header, and says whether that is done.
    fn start(&mut self) -> Result<bool> {
        if self.parser.is_some() {
            return Ok(true);
        }
        if self.settings.may_be_blank && self.ended && self.unread.trim_ascii().is_empty() {
            return Ok(false);
        }
        // Whole lines without a header are a mistake now, however the file may grow.
        let given_up = self.ended && self.unread.ends_with(b"\n");
        let edge = if given_up { Edge::End } else { self.edge() };
        let head = Window::new(&self.unread, edge, HEAD_SIZE, self.settings.encoding);
        let Some(start) = self.settings.format.0.start(head).map_err(|cause| self.error(cause))? else {
            return Ok(false);
        };
        self.parser = Some(start.parser);
        self.consume(start.span.size, start.span.lines);
        Ok(true)
    }

    /// Drops more of a line that is too long, and says whether the way is clear.
    fn pass_overlong(&mut self, batch: &mut Batch<T, Position>) -> bool {
        let Some(overlong) = self.overlong.take() else { return true };
        let window = Window::new(&self.unread, self.edge(), usize::MAX, self.settings.encoding);
        let Some(line) = window.line() else {
            // The last byte stays: it may be the first half of a CRLF.
            self.consume(window.bytes.len().saturating_sub(1), 0);
            self.overlong = Some(overlong);
            return false;
        };
        self.consume(line.size, 1);
        let origin = Origin { place: place(&self.name, overlong.start.lines), raw: overlong.excerpt };
        batch.reject(origin, Box::new(TooLarge { limit: self.settings.max_record_size }));
        true
    }

    fn cut(&mut self, limit: usize, batch: &mut Batch<T, Position>) -> Result<()> {
        let (edge, Settings { encoding, max_record_size, .. }) = (self.edge(), &self.settings);
        let Some(parser) = &mut self.parser else { return Ok(()) };
        let text = &self.unread[..];
        let room = limit.min(text.len().div_ceil(SHORT_RECORD_SIZE));
        let mut spots = Vec::with_capacity(room);
        batch.records.reserve(room);
        let (mut at, mut lines_before, mut is_overlong) = (0, self.tracker.position.lines, false);
        while at < text.len() {
            if batch.records.len() + batch.unreadable.len() >= limit {
                batch.flow = Flow::Behind;
                break;
            }
            let window = Window::new(&text[at..], edge, *max_record_size, *encoding);
            let Some((span, parsed)) = parser.next(window, &mut batch.records) else {
                is_overlong = window.edge == Edge::Limit;
                break;
            };
            let spot = Spot { range: at..at + span.content, lines_before };
            match parsed {
                Parsed::Record => spots.push(spot),
                Parsed::Unreadable(cause) => batch.unreadable.push((spot.origin(&self.name, text), cause)),
                Parsed::Blank => {}
            }
            at += span.size;
            lines_before += span.lines;
        }
        if is_overlong && !parser.has_a_record_on_each_line() {
            return Err(Error::failed(format!(
                "{}: no record ends within {max_record_size} bytes from here, so the next cannot be found; mend the \
                 file, or raise `max_record_size`",
                place(&self.name, lines_before)
            )));
        }
        let text = self.consume(at, lines_before - self.tracker.position.lines);
        batch.bytes = text.len();
        batch.origins = Some(Box::new(Spots { name: Arc::clone(&self.name), text, spots }));
        if is_overlong {
            let excerpt = self.unread[..TooLarge::EXCERPT_SIZE.min(self.settings.max_record_size)].to_vec();
            self.overlong = Some(Overlong { start: self.tracker.position, excerpt });
            batch.flow = Flow::Behind;
        }
        Ok(())
    }
}

fn place(name: &str, lines_before: u64) -> String {
    format!("{name}:{}", lines_before + 1)
}

/// Where a record lies in a batch's text.
struct Spot {
    range: Range<usize>,
    lines_before: u64,
}

impl Spot {
    fn origin(&self, name: &str, text: &[u8]) -> Origin {
        Origin { place: place(name, self.lines_before), raw: text[self.range.clone()].to_vec() }
    }
}

struct Spots {
    name: Arc<str>,
    text: Bytes,
    spots: Vec<Spot>,
}

impl Origins for Spots {
    fn origin(&self, index: usize) -> Origin {
        self.spots[index].origin(&self.name, &self.text)
    }
}
