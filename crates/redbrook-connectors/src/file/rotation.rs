//! A log, and the files that it has been rotated to.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::text::is_gzip;

/// Whether `name` is what `live` becomes: `app.log.1`, `app.log.2.gz` or `app.log-20260101`.
pub(super) fn is_rotated(live: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(live).and_then(|rest| rest.strip_prefix(['.', '-', '_']));
    suffix.is_some_and(|suffix| suffix.starts_with(|first: char| first.is_ascii_digit()))
}

/// One file of a log. It is held open, so that a rotation cannot put another in its place.
#[derive(Clone)]
pub(super) struct Generation {
    pub(super) file: Arc<File>,
    pub(super) is_gzip: bool,
    /// Whether it is the one under the log's own name.
    pub(super) is_live: bool,
    pub(super) state: State,
}

/// What shows that a file has changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct State {
    pub(super) inode: u64,
    pub(super) size: u64,
    pub(super) modified: SystemTime,
}

impl State {
    pub(super) fn of(metadata: io::Result<Metadata>) -> io::Result<Self> {
        let metadata = metadata?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Ok(Self { inode, size: metadata.len(), modified: metadata.modified()? })
    }
}

/// The log's files, oldest first, as they were at one moment.
pub(super) fn generations(live: &Path) -> io::Result<Vec<Generation>> {
    loop {
        let listed = list(live)?;
        let opened = listed.iter().map(|(path, _)| open(path, path == live)).collect::<io::Result<Vec<_>>>();
        let inodes =
            |listed: Vec<(PathBuf, State)>| listed.into_iter().map(|(path, state)| (path, state.inode));
        if inodes(listed).eq(inodes(list(live)?)) {
            return opened;
        }
    }
}

fn open(path: &Path, is_live: bool) -> io::Result<Generation> {
    let file = File::open(path)?;
    Ok(Generation {
        state: State::of(file.metadata())?,
        file: Arc::new(file),
        is_gzip: is_gzip(path),
        is_live,
    })
}

fn list(live: &Path) -> io::Result<Vec<(PathBuf, State)>> {
    let own_name = live.file_name().unwrap_or_default().to_string_lossy();
    let mut found = Vec::new();
    for entry in fs::read_dir(live.with_file_name("."))? {
        let name = entry?.file_name();
        let path = live.with_file_name(&name);
        // While it is being compressed, only the original is whole.
        let is_unfinished = || is_gzip(&path) && path.with_extension("").exists();
        if path == live || (is_rotated(&own_name, &name.to_string_lossy()) && !is_unfinished()) {
            found.extend(
                State::of(fs::metadata(&path)).ok().filter(|_| path.is_file()).map(|state| (path, state)),
            );
        }
    }
    // Where the clock cannot tell two apart, the higher number is the older file, or else the earlier date.
    let number = |path: &Path| {
        let name = if is_gzip(path) { path.with_extension("") } else { path.to_owned() };
        name.extension().and_then(|number| number.to_str()?.parse::<u16>().ok())
    };
    found.sort_by_cached_key(|(path, state)| {
        (path == live, state.modified, Reverse(number(path)), path.clone())
    });
    Ok(found)
}
