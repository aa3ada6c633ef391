//! Stores records that only come, in the order in which they came.

use redbrook_core::{Result, Timestamp};

use crate::batch;
use crate::codec::Layouts;
use crate::data;
use crate::event::Stamp;
use crate::state::queue::{FULL_SEGMENT, SMALL_SEGMENT};
use crate::state::{Changes, SegmentId};

/// The most that one commit drops.
const DROPPED_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Segments {
    /// Those that are never written again.
    sealed: Vec<SegmentId>,
    /// The small ones after them, each with the place of its first record in `ends`.
    small: Vec<(SegmentId, usize)>,
    dropped: Vec<SegmentId>,
    /// The records of the small ones, and then those that are unsaved.
    tail: Vec<u8>,
    ends: Vec<usize>,
    /// How many of them are saved.
    saved: usize,
}

impl Segments {
    #[inline]
    pub(super) fn push(&mut self, record: &[u8]) {
        self.tail.extend_from_slice(record);
        self.ends.push(self.tail.len());
    }

    pub(super) fn restore(&mut self, id: SegmentId) {
        self.sealed.push(id);
    }

    fn start_of(&self, record: usize) -> usize {
        record.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    pub(super) fn unsaved(&self) -> usize {
        self.ends.len() - self.saved + self.dropped.len()
    }

    pub(super) fn unsaved_bytes(&self) -> usize {
        self.tail.len() - self.start_of(self.saved) + self.dropped.len() * size_of::<SegmentId>()
    }

    /// A record is written again only when its segment at least doubles, or stops being small.
    pub(super) fn save(&mut self, layouts: &Layouts, changes: &mut Changes) -> Result<()> {
        self.dropped.drain(..).for_each(|id| changes.drop_segment(id));
        let (count, is_small, mut next) = (self.ends.len(), self.tail.len() < SMALL_SEGMENT, self.saved);
        while let Some((id, first)) =
            self.small.pop_if(|(_, first)| !is_small || next - *first <= count - next)
        {
            changes.drop_segment(id);
            next = first;
        }
        while next < count {
            let (first, mut batch) = (next, batch::Writer::with_layouts(layouts.clone()));
            batch.expect((self.tail.len() - self.start_of(first)).min(FULL_SEGMENT));
            while next < count && batch.size() < FULL_SEGMENT {
                let record = &self.tail[self.start_of(next)..self.ends[next]];
                batch.push_encoded(Stamp::first_at(Timestamp::MIN), Timestamp::MIN, record);
                next += 1;
            }
            let id = changes.add_segment(batch.finish().map_err(data::unstorable)?);
            if is_small { self.small.push((id, first)) } else { self.sealed.push(id) }
        }
        if !is_small {
            self.tail.clear();
            self.ends.clear();
        }
        self.saved = self.ends.len();
        Ok(())
    }

    /// Drops a turn's worth of segments, the latest first. Says whether none is left.
    pub(super) fn clear_some(&mut self) -> bool {
        (self.tail, self.ends, self.saved) = Default::default();
        self.sealed.extend(self.small.drain(..).map(|(id, _)| id));
        self.dropped.extend(self.sealed.drain(self.sealed.len().saturating_sub(DROPPED_AT_ONCE)..));
        self.sealed.is_empty()
    }
}
