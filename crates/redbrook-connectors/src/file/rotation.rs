//! The files among which a log is looked for: its own, those that it has been rotated to, and others that it may have
//! been renamed to.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::folders::Folders;
use super::position::Cursor;
use super::staging::if_found;
use super::text::{TextFile, is_gzip};
use super::{Location, binary_format};
use crate::format::Encoding;
use crate::scan::{Position, SAMPLE_SIZE};

/// A program goes on writing to a renamed log until it hears of the new one.
const QUIET: Duration = Duration::from_secs(1);

/// Whether `name` is what `live` becomes: `app.log.1`, `app.log.2.gz` or `app.log-20260101`.
pub(super) fn is_rotated(live: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(live).and_then(|rest| rest.strip_prefix(['.', '-', '_']));
    suffix.is_some_and(|suffix| suffix.starts_with(|first: char| first.is_ascii_digit()))
}

/// Where the files of one split of a followed source may be.
#[derive(Clone)]
pub(super) struct Log {
    pub(super) live: Location,
    /// The pattern that it matches, if there is one.
    pub(super) pattern: Option<Location>,
    pub(super) allowed_folders: Option<Arc<[PathBuf]>>,
    pub(super) encoding: Encoding,
    pub(super) folders: Arc<Folders>,
}

/// How far to look for a log's files. Each step costs more, where there are many.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Its live file, and the rotated ones that its folder had when that was last read.
    Remembered,
    /// Its live and rotated files.
    Own,
    /// Those, and all that it may have been renamed to.
    Wide,
}

/// What a file's name says of it. In order, that of the oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It is held open, and is no longer among the others.
    Removed,
    /// It counts only if it turns out to be a file that the job knows.
    Other,
    Rotated,
    Live,
}

/// A file as it was listed. It is open only while it is looked at, since there may be thousands.
#[derive(Clone)]
pub(super) struct LogFile {
    pub(super) path: PathBuf,
    pub(super) role: Role,
    pub(super) state: State,
    encoding: Encoding,
    held: Option<TextFile>,
    /// The start of its text, and whether a hole comes before that.
    start: OnceCell<(Vec<u8>, bool)>,
}

/// What shows that a file has changed.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) struct State {
    pub(super) inode: u64,
    /// When it was made, in nanoseconds, or 0 if that is not known. A deleted file's inode goes to the next new one.
    pub(super) born: u64,
    pub(super) size: u64,
    pub(super) modified: SystemTime,
    /// Unlike `modified`, it cannot be set back.
    changed: SystemTime,
}

impl State {
    pub(super) fn of(metadata: io::Result<Metadata>) -> io::Result<Self> {
        let metadata = metadata?;
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            let since_1970 = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
            SystemTime::UNIX_EPOCH + since_1970
        };
        #[cfg(not(unix))]
        let changed = metadata.modified()?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Ok(Self {
            inode: super::inode(&metadata),
            born: born.map_or(0, |born| born.as_nanos() as u64),
            size: metadata.len(),
            modified: metadata.modified()?,
            changed,
        })
    }

    pub(super) fn is_quiet(&self) -> bool {
        !self.modified.elapsed().is_ok_and(|age| age < QUIET)
    }

    pub(super) fn has_changed_within(&self, time: Duration) -> bool {
        self.changed.elapsed().is_ok_and(|age| age < time)
    }

    pub(super) fn unchanged_for(&self) -> Duration {
        self.changed.elapsed().unwrap_or_default()
    }

    /// Whether a further change would show, as one within the same tick of the file system's clock does not.
    pub(super) fn is_settled(&self) -> bool {
        let since_1970 = self.changed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let tick = Duration::from_millis(if since_1970.subsec_nanos() == 0 { 2_000 } else { 20 });
        !self.has_changed_within(tick)
    }
}

/// The error for a file that was rotated while it was being looked at.
pub(super) fn moved() -> io::Error {
    io::ErrorKind::Interrupted.into()
}

impl Log {
    /// The log of another split of its pattern.
    pub(super) fn of_split(&self, split: &str) -> Self {
        Self { live: self.pattern.as_ref().unwrap_or(&self.live).of_split(split), ..self.clone() }
    }

    /// The files that the live one has been rotated to.
    pub(super) fn rotated(&self, reach: Reach) -> io::Result<Vec<PathBuf>> {
        let own_name = self.own_name();
        self.neighbours(reach, &own_name, |name| is_rotated(&own_name, name))
    }

    /// The other files beside it that it may have been packed as, as far as they are remembered.
    pub(super) fn archives(&self) -> io::Result<Vec<PathBuf>> {
        let own_name = self.own_name();
        let is_one = |name: &str| name != own_name && is_gzip(name.as_ref()) && !is_rotated(&own_name, name);
        self.neighbours(Reach::Remembered, &self.stem(), is_one)
    }

    /// What the names of its archives start with.
    pub(super) fn stem(&self) -> String {
        self.own_name().split('.').next().unwrap_or_default().to_owned()
    }

    fn own_name(&self) -> Cow<'_, str> {
        self.live.written.file_name().unwrap_or_default().to_string_lossy()
    }

    fn neighbours(&self, reach: Reach, start: &str, fits: impl Fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
        let live = std::path::absolute(self.live.path())?;
        let folder = live.parent().unwrap_or(&live);
        let names = match reach {
            Reach::Remembered => self.folders.remembered(folder)?,
            Reach::Own | Reach::Wide => self.folders.present(folder)?,
        };
        let fitting = names.starting_with(start).filter(|name| fits(&name.to_string_lossy()));
        Ok(fitting.map(|name| folder.join(name)).collect())
    }

    /// Its files, oldest first. The others come before the rotated ones.
    pub(super) fn list(&self, reach: Reach) -> io::Result<Vec<LogFile>> {
        let mut paths = Vec::from_iter(self.rotated(reach)?.into_iter().map(|path| (path, Role::Rotated)));
        paths.push((std::path::absolute(self.live.path())?, Role::Live));
        if reach == Reach::Wide {
            paths.extend(self.archives()?.into_iter().map(|path| (path, Role::Other)));
        }
        if let Some(pattern) = self.pattern.as_ref().filter(|_| reach == Reach::Wide) {
            let listed: HashSet<_> = paths.iter().map(|(path, _)| path.clone()).collect();
            for path in pattern.matches().map_err(io::Error::other)? {
                let path = path.map_err(io::Error::other)?;
                paths.extend((!listed.contains(&path)).then_some((path, Role::Other)));
            }
        }
        self.files_at(paths)
    }

    /// Those of `paths` that are there and may be read, oldest first.
    pub(super) fn files_at(
        &self,
        paths: impl IntoIterator<Item = (PathBuf, Role)>,
    ) -> io::Result<Vec<LogFile>> {
        let mut files = Vec::new();
        for (path, role) in paths {
            // While it is being compressed, only the original is whole.
            let is_text = if is_gzip(&path) {
                !path.with_extension("").exists()
            } else {
                binary_format(&path).is_none()
            };
            let is_allowed = self.allowed_folders.iter().all(|folders| super::is_within(&path, folders));
            let metadata = fs::metadata(&path).ok().filter(Metadata::is_file);
            if let Some(metadata) = metadata.filter(|_| is_allowed && (is_text || role == Role::Live)) {
                let (state, encoding) = (State::of(Ok(metadata))?, self.encoding);
                files.push(LogFile { path, role, state, encoding, held: None, start: OnceCell::new() });
            }
        }
        // Compressing can give a file a new time. The higher number is the older file, or else the earlier date.
        let has_times = !files.iter().any(|file| file.role == Role::Rotated && is_gzip(&file.path));
        files.sort_by_cached_key(|LogFile { path, role, state, .. }| {
            let name = if is_gzip(path) { path.with_extension("") } else { path.clone() };
            let number = name.extension().and_then(|number| number.to_str()?.parse::<u16>().ok());
            (*role, has_times.then_some(state.modified), Reverse(number), name)
        });
        Ok(files)
    }
}

impl LogFile {
    pub(super) fn removed(text: &TextFile) -> io::Result<Self> {
        Ok(Self {
            path: PathBuf::new(),
            role: Role::Removed,
            state: State::of(text.bytes.file.metadata())?,
            encoding: text.encoding,
            held: Some(text.clone()),
            start: OnceCell::new(),
        })
    }

    pub(super) fn open(&self) -> io::Result<TextFile> {
        if let Some(held) = &self.held {
            return held.again();
        }
        let file = if_found(File::open(&self.path))?.ok_or_else(moved)?;
        if super::inode(&file.metadata()?) != self.state.inode {
            return Err(moved());
        }
        TextFile::new(file.into(), is_gzip(&self.path), self.encoding, true)
    }

    /// Whether it is no longer as it was listed.
    pub(super) fn has_changed(&self) -> bool {
        let metadata =
            self.held.as_ref().map_or_else(|| fs::metadata(&self.path), |held| held.bytes.file.metadata());
        State::of(metadata).ok() != Some(self.state)
    }

    /// Looks at its text. That of an archive that does not unpack, or of a stranger that cannot be read, is no one's.
    pub(super) fn look<T: Default>(&self, at: impl FnOnce(&TextFile) -> io::Result<T>) -> io::Result<T> {
        match self.open().and_then(|text| at(&text)) {
            Err(error) if error.kind() == moved().kind() => Err(error),
            Err(_) if self.has_changed() => Err(moved()),
            Err(error)
                if self.role <= Role::Other || (is_gzip(&self.path) && error.raw_os_error().is_none()) =>
            {
                tracing::debug!("{} is passed over: {error}", self.path.display());
                Ok(T::default())
            }
            outcome => outcome,
        }
    }

    /// The start of its text, as much as a position has a sample of.
    pub(super) fn start(&self) -> io::Result<&[u8]> {
        Ok(&self.first_look()?.0)
    }

    fn first_look(&self) -> io::Result<&(Vec<u8>, bool)> {
        if let Some(start) = self.start.get() {
            return Ok(start);
        }
        let start = self.look(|text| Ok((text.start(SAMPLE_SIZE)?, text.hole_size > 0)))?;
        Ok(self.start.get_or_init(|| start))
    }

    /// Whether `position` was reached in a text like its own.
    pub(super) fn has(&self, position: &Position) -> io::Result<bool> {
        Ok(self.may_have(position)? && self.look(|text| Ok(text.resume(position)?.is_some()))?)
    }

    /// Whether it has the content that `cursor` knows.
    pub(super) fn is(&self, cursor: &Cursor) -> io::Result<bool> {
        let position = cursor.furthest();
        let has_it = |text: &TextFile| {
            let is_as_read = cursor.ending == Some(text.bytes.ending()?)
                && position.is_in_text_with(&text.start(SAMPLE_SIZE)?);
            Ok(is_as_read || text.resume(position)?.is_some())
        };
        Ok(self.may_have(position)? && self.look(has_it)?)
    }

    pub(super) fn has_hole(&self) -> io::Result<bool> {
        Ok(self.first_look()?.1)
    }

    /// Goes by its start alone. A stored position may count a hole as text.
    pub(super) fn may_have(&self, position: &Position) -> io::Result<bool> {
        Ok(position.is_in_text_with(self.start()?) || self.has_hole()?)
    }
}
