//! What tables write for a commit.

use bytes::Bytes;
use redbrook_core::Result;
use redbrook_core::store::{Blob, Commit};
use serde::Serialize;

use super::Table;
use super::log::entry::{Draft, Section};
use super::log::segment::{Listing, Segment, SegmentId};
use super::log::{Size, StoredState};
use crate::batch;
use crate::codec::Layouts;
use crate::data;

/// The changes to the state of all of a task's steps. Its entries go straight into the buffer that becomes the next
/// blob of the log. Of two with one name, the later counts.
#[derive(Default)]
pub(crate) struct Changes {
    /// The table that is being saved, and its step's place in the stage.
    step: usize,
    table: u8,
    pub(super) encoded: Vec<u8>,
    pub(super) entries: u64,
    /// Of each step, with these changes.
    sizes: Vec<Size>,
    layouts: Layouts,
    next_segment: u64,
    /// Of the segments that are added.
    pub(super) segment_bytes: usize,
    added: Vec<(SegmentId, Bytes)>,
    dropped: Vec<SegmentId>,
}

impl Changes {
    /// Every table must be [saved](Self::save) to it, since that counts the fields and records anew.
    pub(super) fn after(stored: &StoredState, capacity: usize) -> Self {
        Self {
            encoded: Vec::with_capacity(capacity),
            sizes: stored
                .sizes
                .iter()
                .map(|size| Size { segments: size.segments, ..Size::default() })
                .collect(),
            layouts: stored.layouts.clone(),
            next_segment: stored.next_segment,
            ..Self::default()
        }
    }

    /// Notes in `stored` how things stand with these changes.
    pub(super) fn update(&self, stored: &mut StoredState) {
        stored.sizes.clone_from(&self.sizes);
        stored.layouts.clone_from(&self.layouts);
        stored.next_segment = self.next_segment;
    }

    /// Saves the table with this number of the step in this place. Says how many bytes it wrote.
    pub(crate) fn save(&mut self, step: usize, number: u8, table: &mut dyn Table) -> Result<usize> {
        let before = self.encoded.len() + self.segment_bytes;
        (self.step, self.table) = (step, number);
        table.save(self)?;
        self.size().fields += table.fields() as u64;
        self.size().records += table.records() as u64;
        Ok((self.encoded.len() + self.segment_bytes).saturating_sub(before))
    }

    #[inline]
    pub(crate) fn set(
        &mut self,
        key: &impl Serialize,
        entry: &impl Serialize,
        value: &impl Serialize,
    ) -> Result<()> {
        let draft = self.begin_field();
        append_name(self.table, key, entry, &mut self.encoded)?;
        let name_end = self.encoded.len();
        data::append_with(value, &mut self.layouts, &mut self.encoded)?;
        draft.set(name_end, &mut self.encoded);
        Ok(())
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: &impl Serialize, entry: &impl Serialize) -> Result<()> {
        let draft = self.begin_field();
        append_name(self.table, key, entry, &mut self.encoded)?;
        draft.remove(&mut self.encoded);
        Ok(())
    }

    /// Sets a field that has a value, and removes one that has none but `is_stored`.
    pub(crate) fn put(
        &mut self,
        key: &impl Serialize,
        entry: &impl Serialize,
        value: Option<&impl Serialize>,
        is_stored: bool,
    ) -> Result<()> {
        match value {
            Some(value) => self.set(key, entry, value),
            None if is_stored => self.remove(key, entry),
            None => Ok(()),
        }
    }

    /// Stores records as a blob of their own, which is never rewritten.
    pub(crate) fn add_segment(&mut self, bytes: Bytes) -> SegmentId {
        let id = SegmentId::new(self.next_segment, &bytes);
        self.next_segment += 1;
        self.segment_bytes += bytes.len();
        self.size().segments += 1;
        self.added.push((id, bytes));
        self.trim_segment(id, 0);
        id
    }

    /// Notes that a segment's first `records` records are gone.
    pub(crate) fn trim_segment(&mut self, id: SegmentId, records: usize) {
        self.listing(id, records).set(&mut self.encoded);
    }

    pub(crate) fn drop_segment(&mut self, id: SegmentId) {
        self.size().segments -= 1;
        self.listing(id, 0).remove(&mut self.encoded);
        match self.added.binary_search_by_key(&id, |(added, _)| *added) {
            Ok(place) => self.segment_bytes -= self.added.remove(place).1.len(),
            Err(_) => self.dropped.push(id),
        }
    }

    /// Adds a field of another task. Its value must refer to no layouts.
    pub(super) fn copy_field(&mut self, step: usize, name: &[u8], value: &[u8]) {
        self.step = step;
        self.size().fields += 1;
        let draft = self.begin_field();
        self.encoded.extend_from_slice(name);
        let name_end = self.encoded.len();
        self.encoded.extend_from_slice(value);
        draft.set(name_end, &mut self.encoded);
    }

    /// Adds a segment as another task stored it.
    pub(super) fn copy_segment(&mut self, step: usize, Segment { table, bytes, trimmed }: Segment) {
        (self.step, self.table) = (step, table);
        // What is no batch is refused when it is restored.
        let records = batch::Reader::new(&bytes).map_or(0, |batch| batch.len());
        self.size().records += records.saturating_sub(trimmed) as u64;
        let id = self.add_segment(bytes);
        self.trim_segment(id, trimmed);
    }

    pub(super) fn move_segments_to(&mut self, commit: &mut Commit) {
        commit.added.extend(self.added.drain(..).map(|(id, bytes)| Blob { name: id.blob_name(), bytes }));
        commit.removed.extend(self.dropped.drain(..).map(SegmentId::blob_name));
        self.segment_bytes = 0;
    }

    #[inline]
    fn begin_field(&mut self) -> Draft {
        self.entries += 1;
        Draft::begin(Section::fields_of(self.step), &mut self.encoded)
    }

    fn listing(&mut self, id: SegmentId, trimmed: usize) -> Listing {
        self.entries += 1;
        Listing { step: self.step, table: self.table, id, trimmed }
    }

    fn size(&mut self) -> &mut Size {
        if self.sizes.len() <= self.step {
            self.sizes.resize(self.step + 1, Size::default());
        }
        &mut self.sizes[self.step]
    }
}

#[inline]
fn append_name(table: u8, key: &impl Serialize, entry: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0, table]);
    data::append(key, out)?;
    out[start] = data::key_group(&out[start + 2..]);
    data::append(entry, out)
}

/// The name under which [`Changes::set`] stores a field of the table in this place.
pub(crate) fn field_name(table: u8, key: &impl Serialize, entry: &impl Serialize) -> Result<Bytes> {
    let mut name = Vec::new();
    append_name(table, key, entry, &mut name)?;
    Ok(name.into())
}
