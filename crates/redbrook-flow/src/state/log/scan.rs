//! Reads all of a task's state, for a restore or a savepoint.

use std::collections::VecDeque;

use bytes::Bytes;
use redbrook_core::store::PAGE_ITEMS;
use redbrook_core::{Result, TaskId};

use super::blobs::{self, Blobs};
use super::entry::{self, Section};
use super::merge::Merge;
use super::segment::{Listing, Segment, SegmentId};
use super::{Size, StoredState};
use crate::data;

/// Gives each live field once, and then each segment. It holds the log and a few blocks in memory.
pub(crate) struct Scan<'a> {
    blobs: &'a dyn Blobs,
    expected: &'a [Size],
    /// What to call each step in an error.
    places: Vec<String>,
    log: Vec<Bytes>,
    merge: Merge,
    found: Vec<Size>,
    segments: VecDeque<Listing>,
}

impl<'a> Scan<'a> {
    /// `steps` are the ids of the task's steps.
    pub(crate) async fn open(
        blobs: &'a dyn Blobs,
        stored: &'a StoredState,
        task: TaskId,
        steps: &[&str],
    ) -> Result<Self> {
        let places: Vec<_> =
            steps.iter().map(|step| format!("the state of step {step} in task {task}")).collect();
        let log = blobs::read_log(blobs, stored.log.clone()).await?;
        let mut merge = Merge::of(&stored.snapshots);
        merge.add_sorted(entry::sort(&log)?);
        let found = vec![Size::default(); places.len()];
        Ok(Self { blobs, expected: &stored.sizes, places, log, merge, found, segments: VecDeque::new() })
    }

    /// Gives `take` the next fields, as a step's place, a name and a value, until it says that it has enough or more
    /// must be fetched. Says whether there may be more. Before it says no, it checks that nothing is missing.
    pub(crate) async fn fields(
        &mut self,
        mut take: impl FnMut(usize, &[u8], &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        if !self.merge.fill(self.blobs).await? {
            return self.check_sizes().map(|()| false);
        }
        self.merge.drain(|entry| {
            let Some(value) = entry.value() else { return Ok(true) };
            let (Section { step, is_segments }, name) = Section::split(entry.name())?;
            let found = self.found.get_mut(step).ok_or_else(|| data::unreadable("there is no such step"))?;
            let taken = if is_segments {
                found.segments += 1;
                Listing::parse(step, name, value)
                    .map(|listing| self.segments.push_back(listing))
                    .map(|()| true)
            } else {
                found.fields += 1;
                take(step, name, value)
            };
            taken.map_err(|error| error.at(&self.places[step]))
        })?;
        Ok(true)
    }

    fn check_sizes(&self) -> Result<()> {
        for (step, (found, place)) in self.found.iter().zip(&self.places).enumerate() {
            let expected = self.expected.get(step).copied().unwrap_or_default();
            let counts =
                [("fields", found.fields, expected.fields), ("segments", found.segments, expected.segments)];
            if let Some((what, found, expected)) =
                counts.iter().find(|(_, found, expected)| found != expected)
            {
                return Err(
                    blobs::damaged(format!("it has {found} {what}, and {expected} were committed")).at(place)
                );
            }
        }
        Ok(())
    }

    /// After the fields: the next segments, each with its step's place. A table's are in the order in which they were
    /// added.
    pub(crate) async fn segments(&mut self) -> Result<Option<Vec<(usize, SegmentId, Segment)>>> {
        let names: Vec<_> = self.segments.iter().take(PAGE_ITEMS).map(|it| it.id.blob_name()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let page = self.blobs.page(&names).await?;
        let checked = self.segments.drain(..page.len()).zip(page).map(|(listing, bytes)| {
            let segment = listing.with(bytes).map_err(|error| error.at(&self.places[listing.step]))?;
            Ok((listing.step, listing.id, segment))
        });
        checked.collect::<Result<_>>().map(Some)
    }

    /// What to call a step's state in an error.
    pub(crate) fn place(&self, step: usize) -> &str {
        &self.places[step]
    }

    /// The log, for a [`StateLog`](super::StateLog).
    pub(crate) fn into_log(self) -> Vec<Bytes> {
        self.log
    }
}
