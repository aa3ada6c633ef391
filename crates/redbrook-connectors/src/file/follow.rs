//! Reads a log as it grows and is rotated.
//!
//! A [survey](super::survey) finds the file of each cursor, and the files that have none yet. All are read to their ends,
//! oldest first. Then the live file is read on for as long as it only grows, and any other change leads to a new survey.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use redbrook_core::Result;
use redbrook_core::source::{Batch, Extent, Flow, Reopen};

use super::known::KnownFiles;
use super::pass::Pass;
use super::position::{Cursor, FilePosition, Stage};
use super::rotation::{LogFile, Reach, Role, State, moved};
use super::text::TextFile;
use crate::output::unblock;
use crate::reading::Outlet;
use crate::scan::{Settings, Tail};

pub(super) const POLL: Duration = Duration::from_millis(50);
/// How often to look for changes to the folder and to the files that are finished.
const POLL_ALL: Duration = Duration::from_secs(2);
/// Between surveys that settle nothing. Each may list every file of the pattern.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The longest that newer files wait for a rotated one to become quiet.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Follower<T> {
    known: KnownFiles,
    settings: Settings<T>,
    /// As of the last look.
    has_live_file: bool,
}

/// How the reading of a file has ended.
#[derive(PartialEq)]
enum End {
    Reached,
    /// It is rotated, and may still be written to.
    Unsettled,
    /// It is no longer the file that was surveyed.
    Changed,
}

impl<T: Send + 'static> Follower<T> {
    pub(super) fn new(known: KnownFiles, settings: Settings<T>) -> Self {
        Self { known, settings, has_live_file: false }
    }

    pub(super) async fn run(mut self, mut outlet: Outlet<T, FilePosition>) -> Result<()> {
        let mut pause = POLL;
        loop {
            let (around, surveyed);
            (self, (around, surveyed)) =
                self.off_thread(|it| Ok(((it.live_state(), it.surroundings()), it.known.survey()))).await?;
            match surveyed {
                Ok(true) => pause = POLL,
                Err(error) if error.kind() != moved().kind() => {
                    return Err(self.known.log.live.read_error(error));
                }
                unsettled => {
                    if unsettled.is_ok() {
                        outlet.give(Batch::new(Vec::new(), self.known.position(), Flow::Behind)).await;
                    }
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                    continue;
                }
            }
            let (began, mut index, mut end) = (Instant::now(), 0, End::Reached);
            while index < self.known.files.len() && end != End::Changed {
                (self, end) = self.read(index, &mut outlet).await?;
                self.known.is_due |= end == End::Unsettled;
                match end {
                    End::Unsettled if began.elapsed() < LINGER => tokio::time::sleep(POLL).await,
                    _ => index += 1,
                }
            }
            match end {
                End::Changed => tokio::time::sleep(POLL).await,
                _ => self = self.keep_up(around, &mut outlet).await?,
            }
        }
    }

    /// Reads the live file as it grows, until it is time for a survey. `around` was seen before the last one.
    async fn keep_up(
        mut self,
        (mut live, around): (Option<State>, Surroundings),
        outlet: &mut Outlet<T, FilePosition>,
    ) -> Result<Self> {
        let mut looked_at_all = Instant::now();
        outlet.give(self.at_end()).await;
        loop {
            tokio::time::sleep(self.known.peer.as_ref().map_or(POLL, |peer| peer.all.poll_interval())).await;
            let at_all = looked_at_all.elapsed() >= POLL_ALL;
            if at_all {
                looked_at_all = Instant::now();
            }
            let (now, has_changed);
            let around = at_all.then(|| around.clone());
            (self, (now, has_changed)) = self
                .off_thread(move |it| {
                    let has_changed =
                        around.is_some_and(|around| it.known.is_due || it.surroundings() != around);
                    Ok((it.live_state(), has_changed || it.known.has_changed(at_all)))
                })
                .await?;
            if has_changed {
                return Ok(self);
            } else if now == live {
                if at_all && self.reopen().is_some() {
                    outlet.give(self.at_end()).await;
                }
                continue;
            }
            live = now;
            let is_live = |(file, _): &(LogFile, _)| {
                file.role == Role::Live && now.is_some_and(|now| now.inode == file.state.inode)
            };
            let Some(index) = self.known.files.iter().position(is_live) else { return Ok(self) };
            let end;
            (self, end) = self.read(index, outlet).await?;
            if end == End::Changed {
                return Ok(self);
            }
            // Another change within the same tick of the clock would not show.
            self.known.is_due = true;
            outlet.give(self.at_end()).await;
        }
    }

    /// The batch that says that all there is has been read.
    fn at_end(&mut self) -> Batch<T, FilePosition> {
        let flow = if self.known.extent == Extent::All { Flow::CaughtUp } else { Flow::Ended };
        let mut batch = Batch::new(Vec::new(), self.known.position(), flow);
        batch.reopen = self.reopen();
        batch
    }

    /// Whether to leave it to the listing of the pattern to notice more, as all but the liveliest splits must.
    fn reopen(&mut self) -> Option<Reopen> {
        let KnownFiles { files, peer, extent, is_due, has_foreign_file, .. } = &mut self.known;
        let peer = peer.as_mut()?;
        let only_handle_is_left =
            files.iter().any(|(file, held)| file.role == Role::Removed && held.is_some());
        let named = files.iter().filter(|(file, _)| file.role != Role::Removed);
        let is_worth_a_seat = match named.map(|(file, _)| file.state.unchanged_for()).min() {
            Some(quiet_for) => peer.may_stay(quiet_for),
            // It is empty so far, unless it is deleted or another split's.
            None => {
                files.is_empty() && !*has_foreign_file && self.has_live_file && peer.may_stay(Duration::MAX)
            }
        };
        let stays = *extent == Extent::All && (only_handle_is_left || is_worth_a_seat);
        (!stays).then_some(if *is_due || *has_foreign_file {
            Reopen::WhenListed
        } else {
            Reopen::WhenChanged
        })
    }

    async fn off_thread<R: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<R> + Send + 'static,
    ) -> Result<(Self, R)> {
        unblock(move || work(&mut self).map(|outcome| (self, outcome))).await
    }

    fn live_state(&mut self) -> Option<State> {
        let state = State::of(fs::metadata(self.known.log.live.path())).ok();
        self.has_live_file = state.is_some();
        state
    }

    fn surroundings(&self) -> Surroundings {
        let log = &self.known.log;
        match self.known.peer {
            // The folder of a pattern may change all the time, and its listing keeps the names up to date.
            Some(_) => Surroundings::Rotated(log.rotated(Reach::Remembered).ok()),
            None => Surroundings::Folder(State::of(fs::metadata(log.live.path().with_file_name("."))).ok()),
        }
    }

    /// Reads the file of a cursor to its present end.
    async fn read(mut self, index: usize, outlet: &mut Outlet<T, FilePosition>) -> Result<(Self, End)> {
        let begun;
        (self, begun) = self.off_thread(move |it| it.begin(index)).await?;
        let Round { mut pass, text, ending, stage, end } = match begun {
            Ok(round) => round,
            Err(end) => {
                self.known.files[index].1 = None;
                return Ok((self, end));
            }
        };
        let Cursor { fingerprint, at, .. } = self.known.cursors()[index];
        let mut is_unconfirmed = at.offset < fingerprint.offset;
        loop {
            let mut batch = match pass.read(outlet.limit()).await {
                Err(_) if is_changing(&text) => return Ok((self, End::Changed)),
                batch => batch?,
            };
            // It may have been truncated and refilled, with the same first lines, just before the pass read from it.
            if std::mem::take(&mut is_unconfirmed) {
                let text = text.clone();
                if !unblock(move || Ok(text.resume(&fingerprint).is_ok_and(|found| found.is_some()))).await? {
                    return Ok((self, End::Changed));
                }
            }
            let is_at_end = batch.flow == Flow::Ended;
            let cursor = &mut self.known.cursors()[index];
            (cursor.at, cursor.ending) = (batch.position, is_at_end.then_some(ending));
            cursor.stage = if is_at_end { stage } else { Stage::Open };
            if !(batch.records.is_empty() && batch.unreadable.is_empty()) {
                (batch.flow, batch.share) = (Flow::Behind, batch.share.filter(|_| self.known.peer.is_some()));
                outlet.give(self.known.position().after(batch)).await;
            }
            if is_at_end {
                if let (Some(peer), Role::Live) = (&self.known.peer, self.known.files[index].0.role) {
                    peer.has_read(text.bytes.size);
                }
                self.known.files[index].1 = (stage == Stage::Open).then_some(text);
                return Ok((self, end));
            }
        }
    }

    /// The inner error is for a file that there is nothing to read from.
    fn begin(&mut self, index: usize) -> Result<Result<Round<T>, End>> {
        let cursor = self.known.cursors()[index];
        let (file, held) = &self.known.files[index];
        if cursor.stage == Stage::Skipped {
            return Ok(Err(End::Reached));
        }
        let open = || {
            let text = held.as_ref().map_or_else(|| file.open(), TextFile::again)?;
            let (ending, state) = (text.bytes.ending()?, State::of(text.bytes.file.metadata())?);
            // Beyond the fingerprint, the pass itself sees to it that this is the file.
            let is_it =
                cursor.at.offset >= cursor.fingerprint.offset || text.resume(&cursor.fingerprint)?.is_some();
            let is_done = cursor.stage == Stage::Finished
                && (cursor.ending == Some(ending) || text.ends_at(&cursor.at)?);
            if is_it { Ok((text, ending, state, is_done)) } else { Err(moved()) }
        };
        let (text, ending, state, is_done) = match open() {
            Err(error) if error.kind() == moved().kind() || file.has_changed() => {
                return Ok(Err(End::Changed));
            }
            opened => opened.map_err(|error| self.known.log.live.read_error(error))?,
        };
        if is_done {
            self.known.cursors()[index].ending = Some(ending);
            return Ok(Err(End::Reached));
        }
        // The files of a pattern come and go, so no successor need follow one that was removed.
        let is_succeeded = index + 1 < self.known.files.len()
            || cursor.stage == Stage::Finished
            || (file.role == Role::Removed && self.known.log.pattern.is_some());
        let (stage, end) = match file.role != Role::Live && is_succeeded {
            true if text.is_gzip || state.is_quiet() => (Stage::Finished, End::Reached),
            true => (Stage::Open, End::Unsettled),
            false => (Stage::Open, End::Reached),
        };
        let is_whole =
            stage == Stage::Finished || (end == End::Reached && self.known.extent == Extent::Drain);
        let tail = if is_whole { Tail::Whole } else { Tail::Awaited };
        match Pass::start(
            &self.known.log.live,
            &text,
            &cursor.at,
            &self.settings,
            tail,
            self.known.peer.is_some(),
        ) {
            Ok(Some(pass)) => Ok(Ok(Round { pass, text, ending, stage, end })),
            Err(error) if !is_changing(&text) => Err(error),
            _ => Ok(Err(End::Changed)),
        }
    }
}

/// One pass over one file, and what holds of that file once the pass has ended.
struct Round<T> {
    pass: Pass<T>,
    text: TextFile,
    ending: u64,
    stage: Stage,
    end: End,
}

/// What shows that a log may have gained or lost a file.
#[derive(Clone, PartialEq)]
enum Surroundings {
    Folder(Option<State>),
    Rotated(Option<Vec<PathBuf>>),
}

/// Whether a failure to read it is down to a truncation, or to an archive that is still being written.
fn is_changing(text: &TextFile) -> bool {
    text.bytes.is_overwritten()
        || (text.is_gzip && State::of(text.bytes.file.metadata()).is_ok_and(|state| !state.is_quiet()))
}
