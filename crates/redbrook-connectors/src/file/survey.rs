//! Works out, from their content, which of a log's files the job knows and which are new.
//!
//! So a rename, a copy and truncate, and compression are all one case, whether or not the job was running at the time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::peers::Peer;
use super::position::{Cursor, Stage};
use super::rotation::{Log, LogFile, Reach, Role, State, moved};
use super::text::{TextFile, is_gzip};
use crate::format::syntax::{HEAD_SIZE, count_line_breaks};
use crate::scan::{Position, SAMPLE_SIZE, Tracker};

/// Ample time for a rotation to truncate or remove a short file that it has copied.
const SHORT_ROTATION: Duration = Duration::from_secs(5);

pub(super) struct Survey {
    pub(super) files: Vec<LogFile>,
    /// For each file, whether a cursor has it.
    is_taken: Vec<bool>,
    /// The split's own cursors, and then those of other splits, each with the index of its file if it has one.
    cursors: Vec<(Cursor, Option<usize>)>,
    own: usize,
    /// The indexes of the live and rotated files that no split knows.
    pub(super) unknown: Vec<usize>,
    /// Whether a file was passed over that may yet turn out to be new, without a change of its own.
    pub(super) is_provisional: bool,
}

/// What a survey starts from.
pub(super) struct Search<'a> {
    pub(super) log: &'a Log,
    pub(super) own: &'a [Cursor],
    /// The files that the split has open.
    pub(super) held: &'a [TextFile],
    /// The split's place among those of its pattern.
    pub(super) peer: Option<&'a Peer>,
    /// Whether it has not been surveyed before, so that what its folder had when it was listed will do.
    pub(super) is_first: bool,
    /// Whether the job has not run before, so that files which are alike are no copies.
    pub(super) is_first_run: bool,
}

impl Search<'_> {
    /// The survey, if all is as the split knows it and no other has a say.
    pub(super) fn glance(&self) -> io::Result<Option<Survey>> {
        let files = self.with_removed(self.log.list(Reach::Remembered)?, Reach::Remembered)?;
        let mut survey = Survey::by_inode(files, self.own, [])?;
        survey.note_unknown();
        Ok(survey.is_as_known().then_some(survey))
    }

    /// Fails with [`moved`] if a rotation got in the way.
    pub(super) fn survey(&self) -> io::Result<Survey> {
        // Most of the time every file is where it was, and the rest of the pattern need not be listed.
        let mut reach = if self.is_first && self.peer.is_some() { Reach::Remembered } else { Reach::Own };
        let mut listed = self.log.list(reach)?;
        let related = match self.peer {
            Some(peer) => peer.related(self.log, &listed, self.is_first_run)?,
            None => Vec::new(),
        };
        let mut files = self.files_of(&related, &listed)?;
        files.extend(listed.iter().cloned());
        let others = related.into_iter().map(|(_, cursor)| cursor);
        let mut survey = Survey::by_inode(self.with_removed(files, reach)?, self.own, others)?;
        if survey.cursors.iter().any(|(_, file)| file.is_none()) {
            (reach, listed) = (Reach::Wide, self.log.list(Reach::Wide)?);
            let others = self.peer.map(Peer::others).unwrap_or_default();
            let files = self.with_removed(listed.clone(), reach)?;
            survey = Survey::by_inode(files, self.own, others.iter().map(|(_, cursor)| *cursor))?;
            survey.match_by_content(|index| match index.checked_sub(self.own.len()) {
                Some(other) => self.log.of_split(&others[other].0).live.path().exists(),
                None => self.log.pattern.is_none() || self.log.live.path().exists(),
            })?;
        }
        survey.note_unknown();
        let places =
            |files: Vec<LogFile>| Vec::from_iter(files.into_iter().map(|file| (file.path, file.state.inode)));
        if places(listed) == places(self.log.list(reach)?) { Ok(survey) } else { Err(moved()) }
    }

    /// The files of the splits that have these cursors, apart from those that are `listed`.
    fn files_of(&self, cursors: &[(Arc<str>, Cursor)], listed: &[LogFile]) -> io::Result<Vec<LogFile>> {
        let mut paths = BTreeSet::new();
        for (split, _) in cursors {
            let log = self.log.of_split(split);
            paths.insert(std::path::absolute(log.live.path())?);
            paths.extend(log.rotated(Reach::Remembered)?);
        }
        listed.iter().for_each(|file| _ = paths.remove(&file.path));
        self.log.files_at(paths.into_iter().map(|path| (path, Role::Other)))
    }

    /// Adds the files that only the split's handles still lead to.
    fn with_removed(&self, mut files: Vec<LogFile>, reach: Reach) -> io::Result<Vec<LogFile>> {
        for text in self.held.iter().filter(|text| reach == Reach::Wide || text.bytes.is_deleted()) {
            let removed = LogFile::removed(text)?;
            if files.iter().all(|file| file.state.inode != removed.state.inode) {
                files.insert(0, removed);
            }
        }
        Ok(files)
    }
}

impl Survey {
    fn note_unknown(&mut self) {
        let is_unknown = |&index: &usize| self.files[index].role >= Role::Rotated && !self.is_taken[index];
        self.unknown = (0..self.files.len()).filter(is_unknown).collect();
    }

    /// Whether another split has one of the log's live and rotated files.
    pub(super) fn has_foreign_file(&self) -> bool {
        let mut files = self.cursors[self.own..].iter().filter_map(|(_, file)| *file);
        files.any(|file| self.files[file].role >= Role::Rotated)
    }

    /// Each of the split's own cursors, with the index of its file unless that is gone.
    pub(super) fn own(&self) -> &[(Cursor, Option<usize>)] {
        &self.cursors[..self.own]
    }

    /// Whether each file is where its cursor last saw it, and none is new.
    fn is_as_known(&self) -> bool {
        self.own().iter().all(|(_, file)| file.is_some())
            && self.unknown.iter().all(|&file| self.files[file].state.size == 0)
    }

    fn by_inode(
        files: Vec<LogFile>,
        own: &[Cursor],
        others: impl IntoIterator<Item = Cursor>,
    ) -> io::Result<Self> {
        let cursors = own.iter().copied().chain(others).map(|cursor| (cursor, None)).collect();
        let mut places = HashMap::<u64, Vec<usize>>::new();
        for (place, file) in files.iter().enumerate() {
            places.entry(file.state.inode).or_default().push(place);
        }
        let is_taken = vec![false; files.len()];
        let mut survey =
            Self { files, is_taken, cursors, own: own.len(), unknown: Vec::new(), is_provisional: false };
        for index in 0..survey.cursors.len() {
            let among = places.get(&survey.cursors[index].0.inode).into_iter().flatten().copied();
            survey.assign(index, among, |cursor, file| {
                Ok(cursor.was_seen_in(&file.state) && file.is(cursor)?)
            })?;
        }
        Ok(survey)
    }

    /// `goes_on` tells whether the log of the cursor at an index still has a live file. If not, and little is known of its
    /// text, a file that is alike is new: the old one was deleted rather than rotated, unless it was packed.
    fn match_by_content(&mut self, goes_on: impl Fn(usize) -> bool) -> io::Result<()> {
        // The more of a file is known, the fewer files fit.
        let mut lost: Vec<_> =
            (0..self.cursors.len()).filter(|&index| self.cursors[index].1.is_none()).collect();
        lost.sort_by_key(|&index| Reverse(self.cursors[index].0.furthest().offset));
        let lost: Vec<_> = lost
            .into_iter()
            .map(|index| (index, !self.cursors[index].0.is_short() || goes_on(index)))
            .collect();
        for &(index, may_be_copied) in &lost {
            let may_be_live = index >= self.own || self.cursors[index].0.stage == Stage::Open;
            let is_own = index < self.own;
            self.assign(index, 0..self.files.len(), |cursor, file| {
                Ok((may_be_live || file.role != Role::Live)
                    && (may_be_copied || is_gzip(&file.path) || (is_own && file.role == Role::Rotated))
                    && file.is(cursor)?)
            })?;
        }
        for &(index, _) in lost.iter().filter(|(_, may_be_copied)| *may_be_copied) {
            // A copy lacks the lines that came between it and the truncation, which may have been read already.
            let (is_own, was_lost) = (index < self.own, self.cursors[index].1.is_none());
            self.assign(index, 0..self.files.len(), |cursor, file| {
                Ok((!is_own || file.role != Role::Live)
                    && file.has(&cursor.fingerprint)?
                    && (file.start()?.len() < SAMPLE_SIZE || file.may_have(&cursor.at)?)
                    && file.look(TextFile::end)?.offset < cursor.at.offset)
            })?;
            if let (true, (cursor, Some(file))) = (was_lost, &mut self.cursors[index]) {
                let end = self.files[*file].look(TextFile::end)?;
                (cursor.at, cursor.ending) = (end.with_lines(cursor.at.lines), None);
            }
            let is_here = |file: usize| self.files[file].role >= Role::Rotated;
            self.is_provisional |= !is_own && self.cursors[index].1.is_some_and(is_here);
        }
        Ok(())
    }

    /// Gives a cursor that has no file the first free one `among` some that fits.
    fn assign(
        &mut self,
        index: usize,
        among: impl Iterator<Item = usize>,
        fits: impl Fn(&Cursor, &LogFile) -> io::Result<bool>,
    ) -> io::Result<()> {
        let (cursor, None) = self.cursors[index] else { return Ok(()) };
        for place in among {
            if !self.is_taken[place] && fits(&cursor, &self.files[place])? {
                (self.cursors[index].1, self.is_taken[place]) = (Some(place), true);
                break;
            }
        }
        Ok(())
    }

    /// Whether an unknown file holds nothing but the start of another, as one does that is being copied or compressed.
    /// The live file is no copy of the log's own older ones, however alike their lines are.
    ///
    /// Short files are often alike by chance, as when each run of a program logs the same line. Such a file is a copy
    /// only if there is another sign of that. The answer is `None` while a rotation may yet give one.
    pub(super) fn is_copy(&self, index: usize) -> io::Result<Option<bool>> {
        let (file, mut end) = (&self.files[index], None);
        let known = &self.cursors[if file.role == Role::Live { self.own } else { 0 }..];
        let last = self.files.len() - 1;
        let live = (self.files[last].role == Role::Live && file.role != Role::Live).then_some(last);
        let mut is_alike = false;
        for place in known.iter().filter_map(|(_, file)| *file).chain(live) {
            let original = &self.files[place];
            if !original.start()?.starts_with(file.start()?) {
                continue;
            }
            // The job has read on in the original, and would have come to an older file first.
            let is_passed = place > index
                && self.is_taken[place]
                && (original.role == Role::Live || original.start()?.len() > file.start()?.len());
            let is_telling = is_passed
                || file.start()?.len() == SAMPLE_SIZE
                || original.role == Role::Removed
                || (cfg!(unix) && original.state.inode == file.state.inode)
                || (file.role == Role::Live && is_gzip(&file.path) && !is_gzip(&original.path));
            if !is_telling {
                is_alike = true;
                continue;
            }
            let end = match end {
                Some(end) => end,
                None => *end.insert(file.look(TextFile::end)?),
            };
            if original.has(&end)? {
                return Ok(Some(true));
            }
        }
        Ok((!(is_alike && file.state.has_changed_within(SHORT_ROTATION))).then_some(false))
    }

    /// Fails with [`moved`] if a file was truncated during the survey, since its copy may then have passed for new.
    pub(super) fn confirm(&self) -> io::Result<()> {
        for (cursor, file) in &self.cursors {
            if let (Stage::Open, Some(file)) = (cursor.stage, file)
                && !self.files[*file].is(cursor)?
            {
                return Err(moved());
            }
        }
        Ok(())
    }
}

impl LogFile {
    /// A cursor at its start, unless it has no whole line yet. With `is_whole`, its last line needs no end.
    pub(super) fn first_cursor(&self, is_whole: bool) -> io::Result<Option<Cursor>> {
        let mut start = self.look(|text| text.start(HEAD_SIZE))?;
        if !is_whole && start.len() < HEAD_SIZE {
            start.truncate(memchr::memrchr2(b'\n', b'\r', &start).map_or(0, |at| at + 1));
        }
        let mut tracker = Tracker::default();
        tracker.advance(&start, count_line_breaks(&start));
        let (fingerprint, at, State { inode, born, .. }) =
            (tracker.position, Position::default(), self.state);
        let cursor = Cursor { fingerprint, at, inode, born, stage: Stage::Open, ending: None };
        Ok((!start.is_empty()).then_some(cursor))
    }
}

impl Cursor {
    /// For a file from before the job's first run. A short one can pass for the start of another, whose further lines
    /// must then be read.
    pub(super) fn passed_over(self) -> Self {
        let is_short = self.fingerprint.offset < HEAD_SIZE as u64;
        Self { at: self.fingerprint, stage: if is_short { Stage::Finished } else { Stage::Skipped }, ..self }
    }
}
