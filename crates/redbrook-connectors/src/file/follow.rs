//! Reads a log as it grows and is rotated.
//!
//! Each round finds the file that the position was reached in, by its content, and reads it to its present end. So a
//! rename, a copy and truncate, and compression are all one case, whether or not the job was running at the time.

use std::time::{Duration, SystemTime};
use std::{fs, io};

use redbrook_core::source::{Batch, Extent, Flow};
use redbrook_core::{Error, Result};

use super::Location;
use super::pass::{From, Pass};
use super::rotation::{Generation, State, generations};
use super::text::TextFile;
use crate::output::unblock;
use crate::reading::Outlet;
use crate::scan::{Position, Settings, Tail, Trail};

const POLL: Duration = Duration::from_millis(50);
/// A program goes on writing to a renamed log until it hears of the new one.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Follower<T> {
    location: Location,
    settings: Settings<T>,
    extent: Extent,
    position: Position,
    /// The file of the last round, which can still be read if it has been removed.
    held: Option<Generation>,
    /// A file without records that was just passed. Its successor may have the same time.
    passed: Option<Generation>,
}

struct Round<T> {
    pass: Pass<T>,
    generation: Generation,
    /// Whether it goes on from the position, rather than starting a file.
    resumes: bool,
    then: Then,
}

/// What follows a round.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    /// Nothing, until a file changes.
    Wait,
    /// The same file again, until it is quiet.
    Linger,
    NextFile,
}

impl<T: Send + 'static> Follower<T> {
    pub(super) fn new(
        location: Location,
        settings: Settings<T>,
        position: Option<Position>,
        extent: Extent,
    ) -> Self {
        let position = position.unwrap_or_else(|| Position::after_files_until(SystemTime::now()));
        Self { location, settings, extent, position, held: None, passed: None }
    }

    /// Fails if the file that the last run was reading is gone.
    pub(super) fn check(&self) -> Result<()> {
        let files = generations(&self.location.path()).map_err(|error| self.location.read_error(error))?;
        if self.position.is_between_files() || self.resume(&files).is_some() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{} was replaced or cut short since the job read it up to line {}, and no rotated file beside it is the \
             old one, so lines may be missing; put the old file back, or set `allow_gaps`",
            self.location.name(),
            self.position.lines
        )))
    }

    pub(super) async fn run(mut self, mut outlet: Outlet<T, Position>) -> Result<()> {
        loop {
            let (seen, round);
            (self, seen, round) = unblock(move || {
                let (seen, round) = (self.look(), self.next_round()?);
                Ok((self, seen, round))
            })
            .await?;
            match round {
                Some(round) => match self.read(round, &mut outlet).await? {
                    Then::NextFile => continue,
                    Then::Linger => {
                        tokio::time::sleep(POLL).await;
                        continue;
                    }
                    Then::Wait => {}
                },
                None => self.held = None,
            }
            let flow = if self.extent == Extent::All { Flow::CaughtUp } else { Flow::Ended };
            outlet.give(Batch::new(Vec::new(), self.position, flow)).await;
            let mut is_unchanged = true;
            while is_unchanged {
                tokio::time::sleep(POLL).await;
                (is_unchanged, self) = unblock(move || Ok((self.look() == seen, self))).await?;
            }
        }
    }

    fn look(&self) -> [Option<State>; 2] {
        let held = self.held.as_ref().and_then(|held| State::of(held.file.metadata()).ok());
        [State::of(fs::metadata(self.location.path())).ok(), held]
    }

    async fn read(&mut self, round: Round<T>, outlet: &mut Outlet<T, Position>) -> Result<Then> {
        let Round { mut pass, generation, resumes: mut is_adopted, then } = round;
        let (state, file) = (generation.state, generation.file.clone());
        self.held = Some(generation);
        loop {
            let mut batch = match pass.read(outlet.limit()).await {
                Err(_) if file.metadata().is_ok_and(|now| now.len() < state.size) => return Ok(Then::Linger),
                batch => batch?,
            };
            let has_records = !(batch.records.is_empty() && batch.unreadable.is_empty());
            let is_at_end = batch.flow == Flow::Ended;
            let is_finished = is_at_end && then == Then::NextFile;
            // Before its first record a file looks like any other of the log, so the position stays in the last one.
            is_adopted |= has_records;
            if is_adopted {
                self.passed = None;
                self.position = batch.position;
                self.position.trail =
                    Some(Trail { inode: state.inode, modified: state.modified, is_finished });
            } else if is_finished {
                self.position = Position::after_files_until(state.modified);
                self.passed.clone_from(&self.held);
            }
            if has_records {
                (batch.position, batch.flow, batch.share) = (self.position, Flow::Behind, None);
                outlet.give(batch).await;
            }
            if is_at_end {
                return Ok(then);
            }
        }
    }

    fn next_round(&mut self) -> Result<Option<Round<T>>> {
        let location = self.location.clone();
        let failed = |error: io::Error| location.read_error(error);
        let files = generations(&location.path()).map_err(failed)?;
        let mut current = self.resume(&files);
        if current.is_none() && !self.position.is_between_files() {
            let (name, lines) = (location.name(), self.position.lines);
            tracing::warn!(
                "{name} was replaced or cut short after line {lines}, and any lines after that are lost"
            );
            self.position = Position::after_files_until(
                self.position.trail.map_or_else(SystemTime::now, |it| it.modified),
            );
        }
        let is_between = self.position.is_between_files();
        let (generation, text, from) = match current.take_if(|_| !is_between) {
            Some(current) => current,
            None => {
                let last = current.as_ref().map(|(last, ..)| last).or(self.passed.as_ref());
                let Some(next) = self.successors(&files, last).first() else {
                    return Ok(None);
                };
                let text = self.text(next).map_err(failed)?;
                let from = From::Start(text.read_from(0).map_err(failed)?);
                (next.clone(), text, from)
            }
        };
        let is_succeeded = self.successors(&files, Some(&generation)).iter().any(|next| next.state.size > 0);
        let then = match generation.state.modified.elapsed() {
            _ if generation.is_live || !is_succeeded => Then::Wait,
            Ok(age) if age < QUIET => Then::Linger,
            _ => Then::NextFile,
        };
        let is_whole = then == Then::NextFile || (then == Then::Wait && self.extent == Extent::Drain);
        let tail = if is_whole && text.size > 0 { Tail::Whole } else { Tail::Awaited };
        let pass = Pass::start(&location.name(), &text, from, &self.settings, tail)?;
        Ok(Some(Round { pass, generation, resumes: !is_between, then }))
    }

    fn text(&self, generation: &Generation) -> io::Result<TextFile> {
        TextFile::new(generation.file.clone(), generation.is_gzip, self.settings.encoding, true)
    }

    /// The file that the position was reached in. One that cannot be read is not it.
    fn resume(&self, files: &[Generation]) -> Option<(Generation, TextFile, From)> {
        let position = Some(self.position).filter(|position| position.offset > 0)?;
        let removed = self.held.iter().filter_map(|held| {
            Some(Generation { is_live: false, state: State::of(held.file.metadata()).ok()?, ..held.clone() })
        });
        let mut candidates: Vec<_> = files.iter().rev().cloned().chain(removed).collect();
        candidates.retain(|file| !(file.is_live && position.is_between_files()));
        candidates.sort_by_key(|file| position.trail.is_some_and(|trail| trail.inode != file.state.inode));
        candidates.into_iter().find_map(|file| {
            let text = self.text(&file).ok()?;
            let (head, rest) = text.resume(&position).ok()??;
            Some((file, text, From::Position(position, head, rest)))
        })
    }

    /// The files after `last` or, if that is gone, those that were written later.
    fn successors<'a>(&self, files: &'a [Generation], last: Option<&Generation>) -> &'a [Generation] {
        let until = last.map(|last| last.state.modified).or(self.position.trail.map(|trail| trail.modified));
        let is_later =
            |file: &Generation| file.is_live || until.is_some_and(|until| file.state.modified > until);
        let listed = last.and_then(|last| files.iter().position(|file| file.state == last.state));
        &files[listed.map(|at| at + 1).or_else(|| files.iter().position(is_later)).unwrap_or(files.len())..]
    }
}
