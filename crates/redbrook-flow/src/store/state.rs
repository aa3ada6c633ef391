//! A task's state: a map for each step, and a log of the commits that have yet to be merged into them.
//!
//! On a disk, changing fields all over a map rewrites a page for each. The log takes a commit in one piece, and a field
//! that changes many times, or comes and goes, before the next merge is written once or never. A read lays the log
//! over the maps, and so needs no room on the disk.

use bytes::Bytes;
use redbrook_core::store::{Commit, Field, Page, StateChanges};
use redbrook_core::{Error, Result};

use super::storage::PAGE_ITEMS;
use super::task::{Counts, Part, Task};

/// A step in an entry of the log: its id, the fields that are set, and those that are removed.
type Logged<'a> = (&'a str, Vec<(&'a [u8], &'a [u8])>, Vec<&'a [u8]>);
/// By step and name. A field without a value is removed.
type Newest<'a> = foldhash::HashMap<(&'a str, &'a [u8]), Option<Bytes>>;

/// What lookups have read of the log, so that each reads only the commits since the last. They share no transaction with a
/// commit, so it holds nothing that could be undone.
#[derive(Default)]
pub(super) struct LogIndex {
    last_epoch: Option<Bytes>,
    fields: foldhash::HashMap<(Bytes, Bytes), Option<Bytes>>,
}

impl Task<'_> {
    fn state_map(&self, step: &str) -> Vec<u8> {
        [&self.map(Part::State), step.as_bytes(), b"\0"].concat()
    }

    pub(super) fn state(&self, step: &str, after: Option<&[u8]>) -> Result<Page<Field>> {
        // Each page goes through the whole log, so a long one is worth longer pages.
        let most = PAGE_ITEMS + self.counts()?.logged / PAGE_ITEMS;
        let (mut page, log) = (self.maps.page(&self.state_map(step), after, most)?, self.log(None)?);
        let is_on_page =
            |name: &[u8]| Some(name) > after && page.cursor.as_ref().is_none_or(|last| name <= last);
        let newer = self.newest(&log, |id, name| id == step && is_on_page(name))?;
        page.items.retain(|(name, _)| !newer.contains_key(&(step, &name[..])));
        let set =
            newer.into_iter().filter_map(|((_, name), value)| Some((Bytes::copy_from_slice(name), value?)));
        page.items.extend(set);
        Ok(page)
    }

    pub(super) fn field(&self, step: &str, name: &[u8]) -> Result<Option<Bytes>> {
        let mut index = self.live(|task| std::mem::take(&mut task.log_index))?;
        let unread = self.log(index.last_epoch.as_deref())?;
        let owned =
            |step: &str, name| (Bytes::copy_from_slice(step.as_bytes()), Bytes::copy_from_slice(name));
        for ((step, name), value) in self.newest(&unread, |_, _| true)? {
            index.fields.insert(owned(step, name), value);
        }
        index.last_epoch = unread.last().map(|(epoch, _)| epoch.clone()).or(index.last_epoch);
        let logged = index.fields.get(&owned(step, name)).cloned();
        self.live(|task| task.log_index = index)?;
        logged.map_or_else(|| self.maps.get(&self.state_map(step), name), Ok)
    }

    /// The log holds at most `room` bytes.
    pub(super) fn change_state(&mut self, commit: &Commit, counts: &mut Counts, room: usize) -> Result<()> {
        let size: usize = commit.state.iter().map(size_of_changes).sum();
        if size > room.saturating_sub(counts.logged) {
            self.merge_log(counts)?;
        }
        if size > room {
            return commit.state.iter().try_for_each(|changes| self.apply(changes));
        }
        if size > 0 {
            let steps = Vec::from_iter(commit.state.iter().map(|it| (&it.step, &it.set, &it.removed)));
            let entry = rmp_serde::to_vec(&steps).map_err(Error::failed)?;
            self.maps.put(&self.map(Part::Log), &commit.epoch.to_be_bytes(), &entry.into())?;
            counts.logged += size;
        }
        Ok(())
    }

    fn apply(&mut self, changes: &StateChanges) -> Result<()> {
        let map = self.state_map(&changes.step);
        changes.set.iter().try_for_each(|(name, value)| self.maps.put(&map, name, value))?;
        changes.removed.iter().try_for_each(|name| self.maps.remove(&map, name))
    }

    fn merge_log(&mut self, counts: &mut Counts) -> Result<()> {
        if std::mem::take(&mut counts.logged) == 0 {
            return Ok(());
        }
        drop(self.live(|task| std::mem::take(&mut task.log_index))?);
        let log = self.log(None)?;
        let mut fields = Vec::from_iter(self.newest(&log, |_, _| true)?);
        fields.sort_unstable_by_key(|&(id, _)| id);
        for fields in fields.chunk_by(|((step, _), _), ((next, _), _)| step == next) {
            let map = self.state_map(fields[0].0.0);
            for ((_, name), value) in fields {
                match value {
                    Some(value) => self.maps.put(&map, name, value)?,
                    None => self.maps.remove(&map, name)?,
                }
            }
        }
        self.maps.clear(&self.map(Part::Log))
    }

    fn log(&self, after: Option<&[u8]>) -> Result<Vec<Field>> {
        self.maps.all(&self.map(Part::Log), after)
    }

    /// The last that `log` says of each field that is `wanted`.
    fn newest<'a>(&self, log: &'a [Field], wanted: impl Fn(&str, &[u8]) -> bool) -> Result<Newest<'a>> {
        let mut newest = Newest::default();
        for (_, entry) in log {
            let steps: Vec<Logged> = rmp_serde::from_slice(entry)
                .map_err(|error| self.damaged(&format!("the log of its state is unreadable: {error}")))?;
            for (step, set, removed) in steps {
                let set = set.into_iter().map(|(name, value)| (name, Some(value)));
                let changes = set.chain(removed.into_iter().map(|name| (name, None)));
                for (name, value) in changes.filter(|(name, _)| wanted(step, name)) {
                    newest.insert((step, name), value.map(|value| entry.slice_ref(value)));
                }
            }
        }
        Ok(newest)
    }
}

/// With what each field takes up during a merge.
fn size_of_changes(changes: &StateChanges) -> usize {
    let set = changes.set.iter().map(|(name, value)| name.len() + value.len());
    set.chain(changes.removed.iter().map(Bytes::len)).map(|size| size + 48).sum()
}
