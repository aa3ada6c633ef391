//! The splits that a pattern has now, each with a version, so that only those that have changed need be opened.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use redbrook_core::Result;
use redbrook_core::source::Listed;
use xxhash_rust::xxh3::Xxh3Default;

use super::Location;
use super::pattern::live_files;
use super::peers::Peers;
use super::position::Cursor;
use super::rotation::{Log, Reach, Role, State, moved};
use super::text::is_gzip;

/// Without `follow`, a split is the file of its name.
pub(super) fn of_files(pattern: &Location) -> Result<Vec<Listed>> {
    Ok(pattern.files()?.into_iter().map(|(name, state)| listed(name, &[state], false)).collect())
}

/// With `follow`, a split is a log, which is there for as long as any of its files is, under any name.
pub(super) fn of_logs(pattern: &Log, peers: &Peers) -> Result<Vec<Listed>> {
    let began = Instant::now();
    let mut census = Census::take(pattern, peers)?;
    // A folder that is read while a file is renamed may show neither name, and to forget the file is to read it twice.
    if !census.gone.is_empty() {
        let gone_before: HashSet<_> = std::mem::take(&mut census).gone.into_iter().collect();
        census = Census::take(pattern, peers)?;
        let doubtful = census.gone.extract_if(.., |name| !gone_before.contains(name));
        census.doubtful.extend(doubtful);
    }
    let Census { mut logs, gone, doubtful } = census;
    // An empty folder may be a volume that is not mounted.
    if !logs.is_empty() {
        gone.iter().for_each(|name| peers.forget(name, began));
        logs.extend(doubtful.iter().map(|name| listed(name.to_string(), &[], true)));
    }
    peers.note_listed(logs.len());
    Ok(logs)
}

fn listed(name: String, files: &[State], follows: bool) -> Listed {
    let mut version = Xxh3Default::new();
    (files, follows).hash(&mut version);
    let mut listed = Listed::new(name);
    listed.version = Some(version.finish());
    listed.size = files.first().map_or(0, |file| file.size);
    listed.quiet_for = files.iter().map(State::unchanged_for).min().unwrap_or_default();
    listed
}

#[derive(Default)]
struct Census {
    logs: Vec<Listed>,
    /// The known splits of which no file was found.
    gone: Vec<Arc<str>>,
    /// Those for which that may be down to a rename.
    doubtful: Vec<Arc<str>>,
}

impl Census {
    fn take(pattern: &Log, peers: &Peers) -> Result<Self> {
        let files = pattern.live.files()?;
        pattern.folders.forget_outdated();
        Self::of(pattern, peers, &files).map_err(|error| pattern.live.read_error(error))
    }

    fn of(pattern: &Log, peers: &Peers, files: &[(String, State)]) -> io::Result<Self> {
        let by_inode: HashMap<u64, &State> = files.iter().map(|(_, state)| (state.inode, state)).collect();
        // Its live file, its rotated ones, and those that it has begun and that have moved on within the pattern.
        let files_of = |name: &str, live: Option<State>, cursors: &[Cursor]| {
            let rotated = pattern.of_split(name).rotated(Reach::Remembered)?;
            let mut states = Vec::from_iter(live);
            states.extend(rotated.iter().filter_map(|path| State::of(fs::metadata(path)).ok()));
            for cursor in cursors {
                let moved = by_inode.get(&cursor.inode).filter(|state| cursor.was_seen_in(state));
                if !states.iter().any(|state| cursor.was_seen_in(state)) {
                    states.extend(moved.copied());
                }
            }
            io::Result::Ok(states)
        };
        let (mut census, mut unmet) = (Self::default(), BTreeSet::from_iter(peers.names()));
        for (name, live) in live_files(files) {
            let cursors = peers.cursors_of(name);
            let states = files_of(name, Some(*live), &cursors)?;
            let is_known = unmet.remove(name.as_str());
            peers.note_size(name, live.size);
            if !(cursors.is_empty() && states.iter().all(|state| peers.have_begun(state))) {
                census.logs.push(listed(name.clone(), &states, true));
            } else if is_known {
                census.gone.push(name.as_str().into());
            }
        }
        let mut lost = BTreeMap::new();
        for name in unmet {
            let cursors = peers.cursors_of(&name);
            let live = State::of(fs::metadata(pattern.of_split(&name).live.path())).ok();
            match files_of(&name, live, &cursors)? {
                states if states.is_empty() => drop(lost.insert(name, cursors)),
                states if cursors.is_empty() && states.iter().all(|it| peers.have_begun(it)) => {
                    census.gone.push(name)
                }
                states => census.logs.push(listed(name.to_string(), &states, true)),
            }
        }
        match find_copies(pattern, peers, files, &lost) {
            Ok(mut copies) => {
                for name in lost.into_keys() {
                    match copies.remove(&name) {
                        Some(states) => census.logs.push(listed(name.to_string(), &states, true)),
                        None => census.gone.push(name),
                    }
                }
            }
            Err(error) if error.kind() == moved().kind() => census.doubtful.extend(lost.into_keys()),
            Err(error) => return Err(error),
        }
        Ok(census)
    }
}

/// For each of the `lost` splits, the files that no split has begun and that have the content of one of its own.
fn find_copies(
    pattern: &Log,
    peers: &Peers,
    files: &[(String, State)],
    lost: &BTreeMap<Arc<str>, Box<[Cursor]>>,
) -> io::Result<HashMap<Arc<str>, Vec<State>>> {
    let (mut copies, mut paths) = (HashMap::<_, Vec<_>>::new(), BTreeSet::new());
    if lost.values().all(|cursors| cursors.is_empty()) {
        return Ok(copies);
    }
    let has_long_one = lost.values().flatten().any(|cursor| !cursor.is_short());
    for (name, state) in files {
        let may_be_one = is_gzip(name.as_ref()) || has_long_one;
        if may_be_one && !peers.have_begun(state) {
            paths.insert(std::path::absolute(pattern.of_split(name).live.path())?);
        }
    }
    let mut stems = HashSet::new();
    for log in lost.keys().map(|name| pattern.of_split(name)) {
        if stems.insert(log.live.written.with_file_name(log.stem())) {
            paths.extend(log.archives()?);
        }
    }
    for path in paths {
        for file in
            pattern.files_at([(path, Role::Other)])?.into_iter().filter(|it| !peers.have_begun(&it.state))
        {
            for (name, cursor) in peers.starting_like(&file)? {
                if lost.contains_key(&name)
                    && (!cursor.is_short() || is_gzip(&file.path))
                    && file.is(&cursor)?
                {
                    copies.entry(name).or_default().push(file.state);
                }
            }
        }
    }
    Ok(copies)
}
