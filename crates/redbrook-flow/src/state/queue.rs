//! Records that an operator holds until their time has come.
//!
//! Those that came between two commits are stored together, in order, as a segment. They leave from the front, so a
//! commit notes only how far each segment is used up, and drops it whole at its end.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use bytes::Bytes;
use redbrook_core::{Result, Timestamp};

use super::arena::{Arena, RecordId};
use super::{Changes, Field, SegmentId, Table};
use crate::batch;
use crate::data::{self, Data};
use crate::event::{Event, Stamp};

/// A segment ends once it has this many bytes.
pub(super) const FULL_SEGMENT: usize = 512 << 10;

/// One with fewer is written again together with later records, so that a quiet job has few segments too.
pub(super) const SMALL_SEGMENT: usize = 32 << 10;

/// `T` is a tuple that starts with the record's key, by which its segments are divided among other tasks.
pub(crate) struct Queue<T> {
    by_time: bool,
    rank: Option<fn(&T) -> u8>,
    records: Arena<Held<T>>,
    /// Records that are in no run yet, as they came, and the first of them in order.
    incoming: Vec<(Order, RecordId)>,
    first_incoming: Option<(Order, RecordId)>,
    /// Sorted runs, numbered from the oldest. Those that are stored come first.
    runs: BTreeMap<u64, Run>,
    /// The front of each run. Of equal records, that of the older run goes first.
    fronts: BinaryHeap<Reverse<(Order, u64, RecordId)>>,
    unsaved: usize,
    /// Since the last save: the stored runs that have lost records, and the segments of those that have lost all.
    trimmed: Vec<u64>,
    dropped: Vec<SegmentId>,
}

type Order = (Stamp, u8);

struct Held<T> {
    event: Event<T>,
    is_saved: bool,
}

struct Run {
    records: VecDeque<RecordId>,
    segment: Option<Segment>,
}

struct Segment {
    id: SegmentId,
    size: usize,
    /// How many records it was written with, and how many it had left at the last save.
    written: usize,
    left: usize,
}

impl<T> Queue<T> {
    /// In the order of stamps. Records with one stamp stay as they came.
    pub(crate) fn by_time() -> Self {
        Self { by_time: true, ..Self::by_arrival() }
    }

    pub(crate) fn by_arrival() -> Self {
        let (records, incoming, first_incoming, runs, fronts, trimmed, dropped) = Default::default();
        Self {
            by_time: false,
            rank: None,
            records,
            incoming,
            first_incoming,
            runs,
            fronts,
            unsaved: 0,
            trimmed,
            dropped,
        }
    }

    /// Puts a record before those of a higher rank that it would otherwise only have come later than.
    pub(crate) fn ranked(self, rank: fn(&T) -> u8) -> Self {
        Self { rank: Some(rank), ..self }
    }

    #[inline]
    fn order(&self, event: &Event<T>) -> Order {
        let stamp = if self.by_time { event.stamp } else { Stamp::first_at(Timestamp::MIN) };
        (stamp, self.rank.map_or(0, |rank| rank(&event.value)))
    }

    /// It is quickest if records come [in order](crate::event::sort_by_time).
    #[inline]
    pub(crate) fn push(&mut self, event: Event<T>) -> RecordId {
        let order = self.order(&event);
        let id = self.records.insert(Held { event, is_saved: false });
        if self.first_incoming.is_none_or(|(first, _)| order < first) {
            self.first_incoming = Some((order, id));
        }
        self.incoming.push((order, id));
        self.unsaved += 1;
        id
    }

    #[inline]
    pub(crate) fn get(&self, id: RecordId) -> &Event<T> {
        &self.records[id].event
    }

    /// A change is stored only if the record [is not yet](Self::is_saved).
    #[inline]
    pub(crate) fn get_mut(&mut self, id: RecordId) -> &mut T {
        &mut self.records[id].event.value
    }

    #[inline]
    pub(crate) fn is_saved(&self, id: RecordId) -> bool {
        self.records[id].is_saved
    }

    /// All its records, in no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (RecordId, &Event<T>)> {
        self.records.ids().map(|id| (id, self.get(id)))
    }

    #[inline]
    fn front(&self) -> Option<(Order, RecordId)> {
        let of_runs = self.fronts.peek().map(|&Reverse((order, _, id))| (order, id));
        match (of_runs, self.first_incoming) {
            (Some(older), Some(newer)) if newer.0 < older.0 => Some(newer),
            (older, newer) => older.or(newer),
        }
    }

    pub(crate) fn first(&self) -> Option<&Event<T>> {
        self.front().map(|(_, id)| self.get(id))
    }

    /// The time of the first record, if there is one. By arrival, it is [`Timestamp::MIN`].
    #[inline]
    pub(crate) fn first_time(&self) -> Option<Timestamp> {
        self.front().map(|((stamp, _), _)| stamp.time)
    }

    /// Takes the first record, if its time `is_due`.
    #[inline]
    pub(crate) fn pop_if(&mut self, is_due: impl FnOnce(Timestamp) -> bool) -> Option<Event<T>> {
        self.pop_with_id_if(is_due).map(|(_, event)| event)
    }

    #[inline]
    pub(crate) fn pop_with_id_if(
        &mut self,
        is_due: impl FnOnce(Timestamp) -> bool,
    ) -> Option<(RecordId, Event<T>)> {
        let (_, id) = self.front().filter(|((stamp, _), _)| is_due(stamp.time))?;
        if self.first_incoming.is_some_and(|(_, first)| first == id) {
            self.sort_incoming();
        }
        let &Reverse((_, number, _)) = self.fronts.peek()?;
        let run = self.runs.get_mut(&number)?;
        if run.segment.as_ref().is_some_and(|segment| segment.left == run.records.len()) {
            self.trimmed.push(number);
        }
        run.records.pop_front();
        // One record far in the future must not keep the room of its whole run.
        if run.records.len() == run.records.capacity() / 8 {
            run.records.shrink_to_fit();
        }
        let next = run.records.front().copied().map(|next| (self.order(self.get(next)), number, next));
        let mut front = self.fronts.peek_mut()?;
        match next {
            Some(next) => front.0 = next,
            None => {
                PeekMut::pop(front);
                self.dropped
                    .extend(self.runs.remove(&number).and_then(|run| run.segment).map(|segment| segment.id));
            }
        }
        let Held { event, is_saved } = self.records.remove(id);
        self.unsaved -= usize::from(!is_saved);
        Some((id, event))
    }

    /// Shows `visit` the records at the front that have this stamp.
    pub(crate) fn visit_front(&mut self, stamp: Stamp, mut visit: impl FnMut(&T)) {
        self.sort_incoming();
        let mut visited = Vec::new();
        while let Some(front) = self.fronts.peek_mut().filter(|front| front.0.0.0 == stamp).map(PeekMut::pop)
        {
            let events = self.runs[&front.0.1].records.iter().map(|&id| self.get(id));
            events.take_while(|event| event.stamp == stamp).for_each(|event| visit(&event.value));
            visited.push(front);
        }
        self.fronts.extend(visited);
    }

    fn sort_incoming(&mut self) {
        self.first_incoming = None;
        self.incoming.sort_by_key(|&(order, _)| order);
        let records = self.incoming.drain(..).map(|(_, id)| id).collect();
        self.add_run(Run { records, segment: None });
    }

    fn add_run(&mut self, run: Run) {
        let Some(&first) = run.records.front() else {
            return self.dropped.extend(run.segment.map(|it| it.id));
        };
        let number = self.runs.last_key_value().map_or(0, |(last, _)| last + 1);
        self.fronts.push(Reverse((self.order(self.get(first)), number, first)));
        self.runs.insert(number, run);
    }

    /// Takes out, in order, what is to be written: the unsaved records, and those of small segments before them. A
    /// record is written again only when its segment at least doubles.
    fn take_unsaved(&mut self) -> Vec<(Order, RecordId)> {
        let (mut runs, mut count) = (Vec::new(), self.unsaved);
        while let Some(last) = self.runs.last_entry() {
            match &last.get().segment {
                None => {}
                Some(segment) if segment.size < SMALL_SEGMENT && last.get().records.len() <= count => {
                    count += last.get().records.len();
                    self.dropped.push(segment.id);
                }
                Some(_) => break,
            }
            runs.push(last.remove());
        }
        if !runs.is_empty() {
            let kept = self.runs.last_key_value().map(|(last, _)| *last);
            self.fronts.retain(|Reverse((_, number, _))| Some(*number) <= kept);
        }
        let mut records = Vec::with_capacity(count);
        let of_runs = runs.iter().rev().flat_map(|run| &run.records);
        records.extend(of_runs.map(|&id| (self.order(self.get(id)), id)));
        records.append(&mut self.incoming);
        (self.first_incoming, self.unsaved) = (None, 0);
        records.sort_by_key(|&(order, _)| order);
        records
    }
}

impl<T: Data> Table for Queue<T> {
    fn unsaved(&self) -> usize {
        self.unsaved + self.trimmed.len() + self.dropped.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        let mut unsaved = self.take_unsaved().into_iter().peekable();
        for number in self.trimmed.drain(..) {
            if let Some(Run { records, segment: Some(segment) }) = self.runs.get_mut(&number) {
                segment.left = records.len();
                changes.trim_segment(segment.id, segment.written - segment.left);
            }
        }
        self.dropped.drain(..).for_each(|id| changes.drop_segment(id));
        let mut batch = batch::Writer::default();
        while unsaved.peek().is_some() {
            let mut records = VecDeque::new();
            while let Some((_, id)) = unsaved.next_if(|_| batch.size() < FULL_SEGMENT) {
                let Held { event, is_saved } = &mut self.records[id];
                batch.push(event.stamp, event.watermark, &event.value).map_err(data::unstorable)?;
                *is_saved = true;
                records.push_back(id);
            }
            let (size, written) = (batch.size(), batch.len());
            let id = changes.add_segment(batch.finish().map_err(data::unstorable)?);
            self.add_run(Run { records, segment: Some(Segment { id, size, written, left: written }) });
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        0
    }

    fn records(&self) -> usize {
        self.records.len()
    }

    fn restore(&mut self, _: &Field<'_>) -> Result<()> {
        Err(data::unreadable("it has an entry where the step keeps only records"))
    }

    fn restore_segment(&mut self, id: SegmentId, bytes: Bytes, trimmed: usize) -> Result<()> {
        let events = batch::Reader::new(&bytes).and_then(|batch| batch.decode()).map_err(data::unreadable)?;
        let written = events.len();
        let hold = |event| self.records.insert(Held { event, is_saved: true });
        let records: VecDeque<_> = events.into_iter().skip(trimmed).map(hold).collect();
        let segment = Segment { id, size: bytes.len(), written, left: records.len() };
        self.add_run(Run { records, segment: Some(segment) });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::state::Saved;

    type Record = (u8, u32, String);

    fn queue(by_time: bool) -> Queue<Record> {
        if by_time { Queue::by_time() } else { Queue::by_arrival() }.ranked(|(rank, ..)| *rank)
    }

    #[test]
    fn records_leave_in_order_across_saves_and_restores() {
        for seed in 0..200 {
            let (mut rng, by_time) = (Rng::with_seed(seed), seed % 4 > 0);
            let (mut own, mut saved, mut model) = (queue(by_time), Saved::default(), BTreeMap::new());
            for number in 0..300 {
                match rng.u8(..20) {
                    0..11 => {
                        let (stamp, rank) =
                            (Stamp::first_at(Timestamp::from_millis(rng.i64(-5..5))), rng.u8(..2));
                        let size = [SMALL_SEGMENT, FULL_SEGMENT].get(rng.usize(..100)).copied().unwrap_or(0);
                        own.push(Event::made(stamp, (rank, number, "x".repeat(size))));
                        model.insert((by_time.then_some(stamp), rank, number), stamp);
                    }
                    11..17 => {
                        let taken = own.pop_if(|_| true).map(|event| (event.value.1, event.stamp));
                        assert_eq!(taken, model.pop_first().map(|(id, stamp)| (id.2, stamp)), "seed {seed}");
                        let Some((_, stamp)) = taken.filter(|_| by_time && rng.bool()) else { continue };
                        let mut twins = 0;
                        own.visit_front(stamp, |_| twins += 1);
                        assert_eq!(twins, model.values().filter(|own| **own == stamp).count(), "seed {seed}");
                    }
                    17..19 => saved.save(&mut own),
                    _ => {
                        saved.save(&mut own);
                        own = queue(by_time);
                        saved.restore(&mut own);
                    }
                }
                assert_eq!(own.iter().count(), model.len(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_commit_for_each_record_leaves_few_segments() {
        let (mut own, mut saved) = (queue(true), Saved::default());
        for number in 0..5_000 {
            own.push(Event::made(
                Stamp::first_at(Timestamp::from_secs(number.into())),
                (0, number, "x".repeat(20)),
            ));
            saved.save(&mut own);
        }
        assert!(own.runs.len() < 16, "{}", own.runs.len());
    }
}
