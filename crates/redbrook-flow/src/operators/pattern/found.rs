//! What a pattern has found: as its conditions see it, and as its results.

use std::sync::Arc;

use indexmap::IndexMap;
use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::Stage;
use super::links::{Link, LinkId, RecordId};
use crate::state::Entries;

/// The records of one key that fit a pattern. Its event time is `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Match<K, T> {
    /// The key.
    pub key: K,
    /// The time of its first record.
    pub start: Timestamp,
    /// The time of its last record or, if it had to wait out an absence, the time at which `within` ran out.
    pub end: Timestamp,
    /// The stages that took any records, in order.
    stages: IndexMap<Arc<str>, Vec<T>, foldhash::fast::RandomState>,
}

impl<K, T> Match<K, T> {
    /// The records that the named stage took, in order. A name that is not in the pattern has none.
    pub fn all(&self, stage: &str) -> &[T] {
        self.stages.get(stage).map_or(&[], Vec::as_slice)
    }

    /// The first record that the named stage took.
    pub fn first(&self, stage: &str) -> Option<&T> {
        self.all(stage).first()
    }

    /// The last record that the named stage took.
    pub fn last(&self, stage: &str) -> Option<&T> {
        self.all(stage).last()
    }

    /// All its records in order, each with the name of its stage.
    pub fn records(&self) -> impl Iterator<Item = (&str, &T)> {
        self.stages.iter().flat_map(|(name, records)| records.iter().map(|record| (&**name, record)))
    }
}

/// A partial match, as a stage's condition sees it: the records before the one that it is asked about.
///
/// Finding a record takes a step for each that came after it. A name that is not in the pattern has no records.
pub struct SoFar<'a, T> {
    pub(super) stages: &'a [Stage<T>],
    pub(super) links: Option<&'a Entries<LinkId, Link>>,
    pub(super) records: Option<&'a Entries<RecordId, T>>,
    pub(super) last: Option<LinkId>,
}

impl<'a, T> SoFar<'a, T> {
    /// The record just before, of whichever stage. It is `None` at the start of a match.
    pub fn previous(&self) -> Option<&'a T> {
        self.record(self.last?.0)
    }

    /// The records that the named stage has taken, in order.
    pub fn all(&self, stage: &str) -> Vec<&'a T> {
        let mut records: Vec<_> = self.backwards_in(stage).filter_map(|id| self.record(id)).collect();
        records.reverse();
        records
    }

    /// The first record that the named stage took.
    pub fn first(&self, stage: &str) -> Option<&'a T> {
        self.record(self.backwards_in(stage).last()?)
    }

    /// The last record that the named stage has taken.
    pub fn last(&self, stage: &str) -> Option<&'a T> {
        self.record(self.backwards_in(stage).next()?)
    }

    /// Each record and its stage, in order.
    pub(super) fn path(&self) -> Vec<(RecordId, u8)> {
        let mut path: Vec<_> = self.backwards().collect();
        path.reverse();
        path
    }

    /// The match of these records, and of `newest` if there is one.
    pub(super) fn to_match<K>(
        &self,
        key: K,
        (start, end): (Timestamp, Timestamp),
        newest: Option<(u8, &T)>,
    ) -> Match<K, T>
    where
        T: Clone,
    {
        let held = self.path().into_iter().filter_map(|(id, stage)| Some((stage, self.record(id)?)));
        let mut stages = IndexMap::<_, Vec<T>, _>::default();
        for (stage, record) in held.chain(newest) {
            stages.entry(self.stages[usize::from(stage)].name.clone()).or_default().push(record.clone());
        }
        Match { key, start, end, stages }
    }

    fn record(&self, id: RecordId) -> Option<&'a T> {
        self.records?.get(&id)
    }

    fn backwards(&self) -> impl Iterator<Item = (RecordId, u8)> {
        let mut next = self.last;
        std::iter::from_fn(move || {
            let id = next?;
            let link = self.links?.get(&id)?;
            next = link.parent;
            Some((id.0, link.stage))
        })
    }

    fn backwards_in(&self, stage: &str) -> impl Iterator<Item = RecordId> {
        let wanted =
            (0..).zip(self.stages).find(|(_, own)| *own.name == *stage).map_or(u8::MAX, |(index, _)| index);
        let reached = self.backwards().skip_while(move |&(_, stage)| stage > wanted);
        reached.take_while(move |&(_, stage)| stage == wanted).map(|(id, _)| id)
    }
}
