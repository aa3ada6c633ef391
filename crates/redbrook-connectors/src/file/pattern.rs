//! Paths with wildcards.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use redbrook_core::{Error, Result};

use super::rotation::State;
use super::{Location, rotation};

/// As in a shell. Programs write under a name with a leading dot until a file is whole.
const RULES: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Whether a [`FileSource`](super::FileSource) with the path `pattern` would read the file at `path`.
#[doc(hidden)]
pub fn matches(pattern: &Path, path: &Path) -> bool {
    let compiled = pattern.to_str().and_then(|pattern| Pattern::new(pattern).ok());
    pattern == path || compiled.is_some_and(|pattern| pattern.matches_path_with(path, RULES))
}

impl Location {
    pub(super) fn has_wildcards(&self) -> bool {
        self.name().contains(['*', '?', '['])
    }

    fn list_error(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::failed(format!("cannot list {}: {cause}", self.name()))
    }

    fn absolute_folder(&self) -> Result<PathBuf> {
        std::path::absolute(self.folder.join(".")).map_err(|error| self.list_error(&error))
    }

    /// The absolute paths of all that it matches, in order.
    pub(super) fn matches(&self) -> Result<impl Iterator<Item = Result<PathBuf>>> {
        let name = self.name();
        let pattern = Path::new(&Pattern::escape(&self.absolute_folder()?.to_string_lossy())).join(&name);
        let found = glob::glob_with(&pattern.to_string_lossy(), RULES)
            .map_err(|error| Error::invalid(format!("{name} is not a valid pattern: {}", error.msg)))?;
        Ok(found.map(|path| path.map_err(|error| self.list_error(&error))))
    }

    /// The names and states of the files that it matches, in order. A file whose name has wildcards matches only itself.
    pub(super) fn files(&self) -> Result<Vec<(String, State)>> {
        if let Ok(state) = State::of(fs::metadata(self.path())) {
            return Ok(vec![(self.name(), state)]);
        }
        let (folder, mut files) = (self.absolute_folder()?, Vec::new());
        for path in self.matches()? {
            let path = path?;
            let Some(metadata) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
            let written =
                path.strip_prefix(&folder).ok().filter(|_| self.written.is_relative()).unwrap_or(&path);
            let not_text =
                || self.list_error(&format_args!("the name {written:?} is not UTF-8; rename that file"));
            let state = State::of(Ok(metadata)).map_err(|error| self.list_error(&error))?;
            files.push((written.to_str().ok_or_else(not_text)?.to_owned(), state));
        }
        Ok(files)
    }

    /// The file of one of its splits.
    pub(super) fn of_split(&self, split: &str) -> Self {
        let is_matched = self.has_wildcards() && split != self.name();
        Self {
            written: if is_matched { split.into() } else { self.written.clone() },
            folder: self.folder.clone(),
        }
    }
}

/// Those of `files` that no other has been rotated to. Under `follow`, each stands for its rotated files too.
pub(super) fn live_files(files: &[(String, State)]) -> impl Iterator<Item = &(String, State)> {
    let names: HashSet<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
    files.iter().filter(move |(name, _)| {
        let mut starts = name.match_indices(['.', '-', '_']).map(|(end, _)| &name[..end]);
        !starts.any(|live| rotation::is_rotated(live, name) && names.contains(live))
    })
}
