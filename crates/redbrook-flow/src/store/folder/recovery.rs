//! Opening a folder: making its store if there is none, and replaying the journal.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use redbrook_core::Result;

use super::compaction::checkpoint;
use super::disk::{Disk, Stored};
use super::files::{DRAFT, Files, HEAD, damaged, explain, segment_name};
use super::format1::{self, Found};
use super::frame;
use super::head::{Head, Position};
use super::journal::Journal;
use crate::store::catalog::{Catalog, Task};

pub(super) fn open(folder: &Path, segment_bytes: u64) -> Result<Disk> {
    let files = Arc::new(Files::lock(folder)?);
    let found = format1::inspect(&files)?;
    if files.has(HEAD)? {
        found.confirm(&files)?;
    } else {
        create(&files, found, segment_bytes)?;
    }
    recover(files, segment_bytes)
}

pub(super) fn recover(files: Arc<Files>, segment_bytes: u64) -> Result<Disk> {
    let head_file = File::options().read(true).write(true).open(files.path(HEAD)).map_err(explain)?;
    let head = Head::read(&head_file)?;
    let sizes = files.segments().map_err(explain)?;
    let (mut catalog, end) = replay(&files, &sizes, head)?;
    check_extents(&mut catalog, &sizes)?;

    cut_tail(&files, &sizes, head.synced, end).map_err(explain)?;
    let head = Head { synced: end, ..head };
    head.write(&head_file).map_err(explain)?;
    Ok(Disk::new(catalog, Journal::resume(files, head_file, head, segment_bytes).map_err(explain)?))
}

/// The head gets its name only when the store is whole, so a missing one is damage, never a fresh start.
fn create(files: &Arc<Files>, found: Found, segment_bytes: u64) -> Result<()> {
    let (has_draft, leftovers) = (files.has(DRAFT)?, files.segments().map_err(explain)?);
    let is_made = matches!(found, Found::Notice);
    if !has_draft && (is_made || !leftovers.is_empty()) {
        return Err(damaged(HEAD, "it is missing"));
    }
    if !is_made {
        let begin = || {
            leftovers.keys().try_for_each(|&number| fs::remove_file(files.segment(number)))?;
            let (draft, start) =
                (File::create(files.path(DRAFT))?, Position { segment: 1, ..Position::default() });
            files.sync()?;
            File::create(files.segment(start.segment))?;
            Journal::resume(files.clone(), draft, Head { start, synced: start }, segment_bytes)
        };
        let mut disk = Disk::new(Catalog::default(), begin().map_err(explain)?);
        found.import(&mut disk)?;
        checkpoint(&mut disk)?;
        disk.journal.syncer.wait(disk.journal.end())?;
        files.sync().map_err(explain)?;
        format1::shut_out(files)?;
    }
    fs::rename(files.path(DRAFT), files.path(HEAD)).and_then(|()| files.sync()).map_err(explain)
}

/// Applies every frame up to the first that is not whole, and gives the end of the last.
fn replay(files: &Files, sizes: &BTreeMap<u64, u64>, head: Head) -> Result<(Catalog<Stored>, Position)> {
    let (mut catalog, mut end, mut has_all_synced) = (Catalog::default(), head.start, false);
    loop {
        let name = segment_name(end.segment);
        let &size = sizes.get(&end.segment).ok_or_else(|| damaged(&name, "it is missing"))?;
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => damaged(&name, error),
            _ => explain(error),
        };
        let mut file = BufReader::new(File::open(files.segment(end.segment)).map_err(explain)?);
        file.seek(SeekFrom::Start(end.offset)).map_err(explain)?;
        has_all_synced |= end == head.synced;
        while let Some((changes, after)) = frame::read(&mut file, end, size).map_err(unreadable)? {
            changes
                .into_iter()
                .try_for_each(|change| catalog.apply(change))
                .map_err(|error| damaged(&name, error))?;
            end = after;
            has_all_synced |= end == head.synced;
        }
        let next = Position { segment: end.segment + 1, offset: 0, ..end };
        if end.offset == size && (sizes.contains_key(&next.segment) || end.segment < head.synced.segment) {
            end = next;
        } else if has_all_synced {
            return Ok((catalog, end));
        } else {
            return Err(damaged(
                &name,
                format!("the journal breaks off at byte {}, before its last commit", end.offset),
            ));
        }
    }
}

/// The checksum of a payload is checked when it is read.
fn check_extents(catalog: &mut Catalog<Stored>, sizes: &BTreeMap<u64, u64>) -> Result<()> {
    for extent in catalog.tasks.values_mut().flat_map(Task::payloads).flat_map(|payload| &payload.extents) {
        match sizes.get(&extent.segment) {
            Some(&size) if size >= extent.offset + extent.len => {}
            Some(_) => return Err(damaged(&segment_name(extent.segment), "it is cut short")),
            None => return Err(damaged(&segment_name(extent.segment), "it is missing")),
        }
    }
    Ok(())
}

/// Removes what follows `end`, and syncs what a killed process had written before it.
fn cut_tail(files: &Files, sizes: &BTreeMap<u64, u64>, synced: Position, end: Position) -> io::Result<()> {
    if synced == end && sizes.last_key_value() == Some((&end.segment, &end.offset)) {
        return Ok(());
    }
    sizes.range(end.segment + 1..).try_for_each(|(&number, _)| fs::remove_file(files.segment(number)))?;
    for number in synced.segment..=end.segment {
        let file = File::options().write(true).open(files.segment(number))?;
        if number == end.segment {
            file.set_len(end.offset)?;
        }
        file.sync_all()?;
    }
    files.sync()
}
