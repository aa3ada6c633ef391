//! Paths with wildcards.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use redbrook_core::{Error, Result};

use super::{Location, rotation};

/// Each is read by a task of its own, all at once.
const MOST_FILES: usize = 1_000;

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

    /// The names of the files that it matches, in order. Under `follow`, a file stands for those that it was rotated to.
    pub(super) fn expand(&self, follows: bool) -> Result<Vec<String>> {
        let name = self.name();
        let failed = |cause: &dyn std::fmt::Display| Error::failed(format!("cannot list {name}: {cause}"));
        let folder = std::path::absolute(self.folder.join(".")).map_err(|error| failed(&error))?;
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(&name);
        let found = glob::glob_with(&pattern.to_string_lossy(), RULES)
            .map_err(|error| Error::invalid(format!("{name} is not a valid pattern: {}", error.msg)))?;
        let mut names = Vec::new();
        for path in found {
            let path = path.map_err(|error| failed(&error))?;
            let written =
                path.strip_prefix(&folder).ok().filter(|_| self.written.is_relative()).unwrap_or(&path);
            let is_rotated = |live: &String| rotation::is_rotated(live, &written.to_string_lossy());
            if path.is_file() && !(follows && names.iter().any(is_rotated)) {
                let not_text =
                    || failed(&format_args!("the name {written:?} is not UTF-8; rename that file"));
                names.push(written.to_str().ok_or_else(not_text)?.to_owned());
            }
            if names.len() > MOST_FILES {
                return Err(failed(&format_args!(
                    "it matches over {MOST_FILES} files; narrow it, or join the files"
                )));
            }
        }
        match names.is_empty() {
            true => Err(Error::failed(format!("no file matches {}", self.path().display()))),
            false => Ok(names),
        }
    }
}
