//! Keeps a cursor for each file of a log, and decides which of the files that a [survey](super::survey) has found are
//! this split's to read.

use std::io;

use redbrook_core::source::{Extent, Split};
use redbrook_core::{Error, Result};

use super::follow::POLL;
use super::peers::Peer;
use super::position::{Cursor, FilePosition, Stage};
use super::rotation::{Log, LogFile, Role, State, moved};
use super::survey::{Search, Survey};
use super::text::{TextFile, is_gzip};

pub(super) struct KnownFiles {
    pub(super) log: Log,
    pub(super) extent: Extent,
    position: FilePosition,
    /// Whether the job has never run, so that rotated files are from before its time and no file is a copy of another.
    is_first_run: bool,
    is_added: bool,
    /// Its place among the splits of its pattern.
    pub(super) peer: Option<Peer>,
    has_warned: bool,
    /// For each cursor: its file as of the last survey and, while it is open, a handle that outlasts its removal.
    pub(super) files: Vec<(LogFile, Option<TextFile>)>,
    /// Whether the next look at all files is to lead to a survey, even if it shows no change.
    pub(super) is_due: bool,
    /// Whether the last survey left one of the log's files to another split.
    pub(super) has_foreign_file: bool,
}

impl KnownFiles {
    pub(super) fn new(log: Log, split: Split<FilePosition>) -> Self {
        Self {
            peer: None,
            has_foreign_file: false,
            log,
            extent: split.extent,
            is_first_run: split.position.is_none() && !split.is_added,
            is_added: split.position.is_none() && split.is_added,
            position: split.position.unwrap_or_default(),
            files: Vec::new(),
            is_due: false,
            has_warned: false,
        }
    }

    fn search<'a>(&'a self, own: &'a [Cursor], held: &'a [TextFile]) -> Search<'a> {
        let (is_first, is_first_run) = (self.position.cursors.is_none() && own.is_empty(), self.is_first_run);
        Search { log: &self.log, own, held, peer: self.peer.as_ref(), is_first, is_first_run }
    }

    /// Fails if a file that the last run was reading is gone.
    pub(super) fn check(&self) -> Result<()> {
        let own = self.position.cursors();
        if own.is_empty() {
            return Ok(());
        }
        let search = self.search(&own, &[]);
        let survey = loop {
            match search.survey() {
                Err(error) if error.kind() == moved().kind() => std::thread::sleep(POLL),
                survey => break survey.map_err(|error| self.log.live.read_error(error))?,
            }
        };
        match survey.own().iter().find(|(cursor, file)| cursor.stage == Stage::Open && file.is_none()) {
            None => Ok(()),
            Some((cursor, _)) => Err(Error::failed(format!(
                "{} was replaced or cut short since the job read it up to line {}, and no rotated file beside it is \
                 the old one, so lines may be missing; put the old file back, or set `allow_gaps`",
                self.log.live.name(),
                cursor.at.lines
            ))),
        }
    }

    pub(super) fn cursors(&mut self) -> &mut Vec<Cursor> {
        self.position.cursors.get_or_insert_default()
    }

    pub(super) fn position(&mut self) -> FilePosition {
        let live = self.files.iter().position(|(file, _)| file.role == Role::Live);
        self.position.text = live.map(|index| self.cursors()[index].at).unwrap_or_default();
        self.tell_peers();
        self.position.clone()
    }

    fn tell_peers(&self) {
        if let (Some(peer), Some(cursors)) = (&self.peer, &self.position.cursors) {
            peer.set_cursors(cursors);
        }
    }

    /// Whether a file other than the live one has changed since the survey: one that is open or, with `at_all`, any.
    pub(super) fn has_changed(&self, at_all: bool) -> bool {
        self.files.iter().filter(|(file, _)| file.role != Role::Live).any(|(file, held)| match held {
            Some(text) => State::of(text.bytes.file.metadata()).ok() != Some(file.state),
            None => at_all && file.has_changed(),
        })
    }

    /// Brings the cursors up to date, and says whether they are complete. If not, that takes time.
    pub(super) fn survey(&mut self) -> io::Result<bool> {
        let held: Vec<_> = self.files.iter().filter_map(|(_, held)| held.clone()).collect();
        let (own, peers) = (self.position.cursors(), self.peer.as_ref().map(|peer| peer.all.clone()));
        let search = self.search(&own, &held);
        if peers.is_some()
            && !own.is_empty()
            && let Some(survey) = search.glance()?
        {
            return self.adopt(&survey, &held);
        }
        let _turn = peers.as_ref().map(|peers| peers.take_turn());
        let survey = search.survey()?;
        self.adopt(&survey, &held)
    }

    fn adopt(&mut self, survey: &Survey, held: &[TextFile]) -> io::Result<bool> {
        let mut known: Vec<_> =
            survey.own().iter().filter_map(|&(cursor, file)| Some((cursor, file?))).collect();
        let (mut new, mut is_due) = (Vec::new(), survey.is_provisional);
        for &index in &survey.unknown {
            let file = &survey.files[index];
            let Some(cursor) = file.first_cursor(file.role != Role::Live || self.extent == Extent::Drain)?
            else {
                if file.role == Role::Live && is_gzip(&file.path) {
                    is_due |= !file.state.is_quiet();
                    if file.state.is_quiet() {
                        file.open()?.head()?;
                    }
                }
                continue;
            };
            let is_original = self.is_first_run && file.role == Role::Live;
            let Some(is_copy) = (if is_original { Some(false) } else { survey.is_copy(index)? }) else {
                return Ok(false);
            };
            if is_copy {
                // Within a rotation, a copy is one only for a moment.
                if file.role == Role::Live
                    && file.state.is_quiet()
                    && !std::mem::replace(&mut self.has_warned, true)
                {
                    let name = self.log.live.name();
                    tracing::warn!(
                        "{name} has only what another file has, so it is read only once it differs"
                    );
                }
                is_due = true;
            } else if self.is_history(survey, index) {
                known.insert(0, (cursor.passed_over(), index));
            } else {
                new.push((cursor, index));
            }
        }
        if !new.is_empty() {
            survey.confirm()?;
        }
        // The files of a pattern come and go.
        let is_deleted = survey.files.iter().all(|file| file.role != Role::Live)
            && self.peer.as_ref().is_some_and(|peer| !peer.has_grown());
        for (cursor, file) in survey.own() {
            if cursor.stage == Stage::Open && file.is_none() && !(is_deleted && cursor.ending.is_some()) {
                let (name, lines) = (self.log.live.name(), cursor.at.lines);
                tracing::warn!(
                    "{name} was replaced or cut short after line {lines}, and any lines after that are lost"
                );
            }
        }
        known.extend(new);
        self.is_first_run = false;
        // Rotated files that have turned up are older than the live one.
        known.sort_by_key(|(_, index)| survey.files[*index].role == Role::Live);
        let file_of = |&(cursor, index): &(Cursor, usize)| {
            let file = survey.files[index].clone();
            let is_it = |text: &&TextFile| {
                text.bytes.file.metadata().is_ok_and(|it| super::inode(&it) == file.state.inode)
            };
            let text = held
                .iter()
                .find(is_it)
                .filter(|_| cursor.stage == Stage::Open && cursor.at.offset > 0)
                .cloned();
            (file, text)
        };
        self.files = known.iter().map(file_of).collect();
        let cursors = known.iter().map(|&(cursor, index)| {
            let State { inode, born, .. } = survey.files[index].state;
            Cursor { inode, born, ..cursor }
        });
        self.position = FilePosition { cursors: Some(cursors.collect()), ..Default::default() };
        self.tell_peers();
        self.has_foreign_file = survey.has_foreign_file();
        self.is_due =
            is_due || survey.files.iter().any(|file| file.role == Role::Live && !file.state.is_quiet());
        Ok(true)
    }

    /// Whether an unknown file is from before the job's time. Once there are cursors, all such files have one.
    fn is_history(&self, survey: &Survey, index: usize) -> bool {
        let file = &survey.files[index];
        if self.position.cursors.is_some() || self.is_added || file.role == Role::Live {
            return false;
        }
        match survey.own() {
            [(_, Some(own))] if survey.files[*own].role >= Role::Rotated => index < *own,
            _ => self.position.trail.is_none_or(|trail| file.state.modified <= trail.modified),
        }
    }
}
