//! Reads single names of a task's state, from outside the task.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::Result;
use redbrook_core::store::PAGE_ITEMS;
use tokio::sync::Mutex;

use super::StoredState;
use super::blobs::{Blobs, read_log, read_sealed};
use super::entry::{self, Entry, Section, Span};
use super::merge::Merge;
use super::segment::{Listing, SegmentId};
use super::snapshot::Snapshot;
use crate::event::Event;
use crate::state::records::records_of;

/// It keeps the log and the snapshots' indexes, and fetches only those that are new. The owner may remove a blob at any
/// moment, so after an error, look at the task's progress again.
#[derive(Default)]
pub(crate) struct Lookup {
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    writer: u64,
    /// Both by number.
    log: BTreeMap<u64, Arc<Searchable>>,
    indexes: BTreeMap<u64, Arc<Searchable>>,
}

/// A search of a step's segments for one key. A busy task may drop some before all are read, so the search remembers
/// what it found in each, and a second attempt reads only those that are new.
pub(crate) struct RecordSearch<'a> {
    key: &'a [u8],
    found: BTreeMap<SegmentId, Vec<(usize, Event<Bytes>)>>,
}

impl<'a> RecordSearch<'a> {
    /// For the key with these bytes.
    pub(crate) fn new(key: &'a [u8]) -> Self {
        Self { key, found: BTreeMap::new() }
    }
}

/// The log and the indexes as of one commit, each oldest first.
struct View {
    log: Vec<Arc<Searchable>>,
    snapshots: Vec<(Snapshot, Arc<Searchable>)>,
}

impl Lookup {
    /// The value of a field of the step in this place.
    pub(crate) async fn field(
        &self,
        blobs: &dyn Blobs,
        stored: &StoredState,
        step: usize,
        name: &[u8],
    ) -> Result<Option<Bytes>> {
        let (view, name) = (self.view(blobs, stored).await?, whole_name(Section::fields_of(step), name));
        if let Some(value) = view.log.iter().rev().find_map(|blob| blob.find(&name)) {
            return Ok(value);
        }
        for (snapshot, index) in view.snapshots.iter().rev() {
            let block = index.count_while(|start| start <= &name[..]) as u32;
            for body in read_sealed(blobs, (block > 0).then(|| snapshot.locate(block))).await? {
                if let Some(value) = Searchable::new(body)?.find(&name) {
                    return Ok(value);
                }
            }
        }
        Ok(None)
    }

    /// Gives `take` the name and the value of each field of a step whose name starts with `prefix`, in order, until it
    /// says that it has enough.
    pub(crate) async fn fields(
        &self,
        blobs: &dyn Blobs,
        stored: &StoredState,
        step: usize,
        prefix: &[u8],
        mut take: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        self.range(blobs, stored, &whole_name(Section::fields_of(step), prefix), &mut take).await
    }

    /// The first records, at most so many, that a step's segments hold for a key, each with its table.
    pub(crate) async fn records(
        &self,
        blobs: &dyn Blobs,
        stored: &StoredState,
        step: usize,
        search: &mut RecordSearch<'_>,
        most: usize,
    ) -> Result<Vec<(u8, Event<Bytes>)>> {
        let (listings, mut records) = (self.segments(blobs, stored, step).await?, Vec::new());
        for (place, listing) in listings.iter().enumerate() {
            if records.len() >= most {
                break;
            } else if !search.found.contains_key(&listing.id) {
                let unread = listings[place..].iter().filter(|it| !search.found.contains_key(&it.id));
                let unread: Vec<_> = unread.take(PAGE_ITEMS).collect();
                let names: Vec<_> = unread.iter().map(|it| it.id.blob_name()).collect();
                for (listing, bytes) in unread.into_iter().zip(blobs.page(&names).await?) {
                    search.found.insert(listing.id, records_of(&listing.with(bytes)?.bytes, search.key)?);
                }
            }
            let live = search.found[&listing.id].iter().filter(|(place, _)| *place >= listing.trimmed);
            records.extend(live.map(|(_, event)| (listing.table, event.clone())).take(most - records.len()));
        }
        Ok(records)
    }

    /// A step's segments, table by table and oldest first.
    pub(super) async fn segments(
        &self,
        blobs: &dyn Blobs,
        stored: &StoredState,
        step: usize,
    ) -> Result<Vec<Listing>> {
        let mut listings = Vec::new();
        let mut list = |name: &[u8], value: &[u8]| {
            listings.push(Listing::parse(step, name, value)?);
            Ok(true)
        };
        self.range(blobs, stored, &whole_name(Section::segments_of(step), &[]), &mut list).await?;
        Ok(listings)
    }

    /// `prefix` starts with a section, and the names that `take` gets do not.
    async fn range(
        &self,
        blobs: &dyn Blobs,
        stored: &StoredState,
        prefix: &[u8],
        take: &mut impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let is_not_past = |name: &[u8]| name < prefix || name.starts_with(prefix);
        let (view, mut merge) = (self.view(blobs, stored).await?, Merge::default());
        for (snapshot, index) in &view.snapshots {
            let (first, last) = (index.count_while(|start| start <= prefix), index.count_while(is_not_past));
            merge.add_blocks(*snapshot, first.max(1) as u32..last as u32 + 1);
        }
        for blob in &view.log {
            let [start, end] = [blob.count_while(|name| name < prefix), blob.count_while(is_not_past)];
            merge.add_sorted(blob.bytes.slice(blob.start_of(start)..blob.start_of(end)));
        }
        let mut wants_more = true;
        while wants_more && merge.fill(blobs).await? {
            merge.drain(|entry| {
                if let Some(value) = entry.value().filter(|_| entry.name().starts_with(prefix)) {
                    wants_more = take(Section::split(entry.name())?.1, value)?;
                }
                Ok(wants_more)
            })?;
        }
        Ok(())
    }

    async fn view(&self, blobs: &dyn Blobs, stored: &StoredState) -> Result<View> {
        let cache = &mut *self.cache.lock().await;
        if cache.writer != stored.writer {
            *cache = Cache { writer: stored.writer, ..Cache::default() };
        }
        // A caller with a later progress may have come first, so what is newer than this one stays.
        let newest = stored.snapshots.last().map_or(stored.next_snapshot, |snapshot| snapshot.number);
        cache
            .indexes
            .retain(|&number, _| number > newest || stored.snapshots.iter().any(|it| it.number == number));
        cache.log.retain(|&number, _| number >= stored.log.start);

        let missing = stored.log.clone().filter(|number| !cache.log.contains_key(number));
        let bodies = read_log(blobs, missing.clone()).await?;
        for (number, body) in missing.zip(bodies).collect::<Vec<_>>() {
            cache.log.insert(number, Arc::new(Searchable::new(entry::sort(&[body])?)?));
        }
        let missing: Vec<_> =
            stored.snapshots.iter().filter(|it| !cache.indexes.contains_key(&it.number)).collect();
        let wanted: Vec<_> = missing.iter().map(|snapshot| snapshot.locate(Snapshot::INDEX)).collect();
        for (snapshot, body) in missing.into_iter().zip(read_sealed(blobs, wanted).await?) {
            cache.indexes.insert(snapshot.number, Arc::new(Searchable::new(body)?));
        }
        Ok(View {
            log: stored.log.clone().map(|number| cache.log[&number].clone()).collect(),
            snapshots: stored.snapshots.iter().map(|it| (*it, cache.indexes[&it.number].clone())).collect(),
        })
    }
}

fn whole_name(section: Section, rest: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    section.append_to(&mut name);
    name.extend_from_slice(rest);
    name
}

/// Sorted entries, and where each starts.
struct Searchable {
    bytes: Bytes,
    starts: Vec<usize>,
}

impl Searchable {
    fn new(bytes: Bytes) -> Result<Self> {
        let (mut starts, mut next) = (Vec::new(), 0);
        entry::for_each(&bytes, |entry| {
            starts.push(next);
            next += entry.encoded().len();
        })?;
        Ok(Self { bytes, starts })
    }

    fn entry_at(&self, start: usize) -> Option<Entry<'_>> {
        Span::at(&self.bytes, start).ok().map(|span| span.of(&self.bytes))
    }

    fn start_of(&self, place: usize) -> usize {
        self.starts.get(place).copied().unwrap_or(self.bytes.len())
    }

    /// How many of the first names meet a condition that no later name meets.
    fn count_while(&self, is_met: impl Fn(&[u8]) -> bool) -> usize {
        self.starts.partition_point(|&start| self.entry_at(start).is_some_and(|entry| is_met(entry.name())))
    }

    /// If it has an entry of this name: the value, or `None` for a removal.
    fn find(&self, name: &[u8]) -> Option<Option<Bytes>> {
        let entry = self.entry_at(*self.starts.get(self.count_while(|other| other < name))?)?;
        (entry.name() == name).then(|| entry.value().map(|value| self.bytes.slice_ref(value)))
    }
}
