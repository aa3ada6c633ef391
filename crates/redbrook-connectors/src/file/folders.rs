//! The names in the folders of a followed source. Its splits share them, so that a folder of many logs is not read once
//! for each.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use super::lock;
use super::rotation::State;
use super::staging::if_found;

#[derive(Default)]
pub(super) struct Folders(Mutex<HashMap<PathBuf, Arc<Names>>>);

pub(super) struct Names {
    /// The folder's state just before it was read, if any change since would show in that.
    state: Option<State>,
    sorted: Vec<OsString>,
}

impl Folders {
    /// The names as they were last read, however long ago.
    pub(super) fn remembered(&self, folder: &Path) -> io::Result<Arc<Names>> {
        let known = lock(&self.0).get(folder).cloned();
        known.map_or_else(|| self.present(folder), Ok)
    }

    /// The names as they are now. A folder that is not there has none.
    pub(super) fn present(&self, folder: &Path) -> io::Result<Arc<Names>> {
        let state = State::of(fs::metadata(folder)).ok().filter(State::is_settled);
        if let Some(known) = lock(&self.0).get(folder).filter(|known| state.is_some() && known.state == state)
        {
            return Ok(known.clone());
        }
        let entries = if_found(fs::read_dir(folder))?.into_iter().flatten();
        let mut sorted = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        sorted.sort_unstable();
        let names = Arc::new(Names { state, sorted });
        lock(&self.0).insert(folder.to_owned(), names.clone());
        Ok(names)
    }

    /// Forgets the folders that have changed or gone, so that they are read again when they are next asked for.
    pub(super) fn forget_outdated(&self) {
        let known: Vec<_> =
            lock(&self.0).iter().map(|(folder, names)| (folder.clone(), names.state)).collect();
        for (folder, state) in known {
            if state.is_none() || State::of(fs::metadata(&folder)).ok() != state {
                lock(&self.0).remove(&folder);
            }
        }
    }
}

impl Names {
    pub(super) fn starting_with<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a OsString> {
        let first = self.sorted.partition_point(|name| name.as_os_str() < OsStr::new(start));
        self.sorted[first..].iter().take_while(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    }
}
