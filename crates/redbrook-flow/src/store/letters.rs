//! A task's dead letters. They are stored in groups, so that a million of them take little room in the catalog.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use redbrook_core::store::{LetterId, PAGE_BYTES, PAGE_ITEMS};
use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::medium::{Medium, Payload, Purpose, page};

/// A letter's id is the number of its group, and its place in that.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DeadLetters<P> {
    groups: BTreeMap<u64, Group<P>>,
    last_group: u64,
    len: u64,
}

/// Up to 64 letters of one commit, as a MessagePack list.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group<P> {
    payload: P,
    /// A bit for each letter that has not been removed.
    left: u64,
}

impl<P> Group<P> {
    pub(super) fn stage(medium: &mut impl Medium<Payload = P>, letters: &[Bytes]) -> Vec<Self> {
        let group = |letters: &[Bytes]| {
            let list = rmp_serde::to_vec(letters).expect("a list of bytes can be written to memory");
            Self {
                payload: medium.stage(vec![list.into()], Purpose::Keeping),
                left: u64::MAX >> (64 - letters.len()),
            }
        };
        letters.chunks(64).map(group).collect()
    }

    fn has(&self, place: u64) -> bool {
        place < 64 && self.left >> place & 1 == 1
    }
}

impl<P> Default for DeadLetters<P> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), last_group: 0, len: 0 }
    }
}

impl<P: Payload> DeadLetters<P> {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn push(&mut self, group: Group<P>) {
        self.insert(self.last_group + 1, group);
    }

    /// `number` must be above all that there have been.
    pub(super) fn insert(&mut self, number: u64, group: Group<P>) {
        self.last_group = number;
        self.len += u64::from(group.left.count_ones());
        self.groups.insert(number, group);
    }

    /// Those of `ids` that are here, each once.
    pub(super) fn among(&self, ids: &[LetterId]) -> BTreeSet<LetterId> {
        ids.iter().copied().filter(|id| self.groups.get(&id.0).is_some_and(|group| group.has(id.1))).collect()
    }

    pub(super) fn remove(&mut self, ids: &[LetterId]) {
        for &LetterId(number, place) in ids {
            let Some(group) = self.groups.get_mut(&number).filter(|group| group.has(place)) else { continue };
            group.left &= !(1 << place);
            self.len -= 1;
            if group.left == 0 {
                self.groups.remove(&number);
            }
        }
    }

    pub(super) fn read(
        &self,
        medium: &impl Medium<Payload = P>,
        from: LetterId,
    ) -> Result<Vec<(LetterId, Bytes)>> {
        let is_wanted = |number, group: &Group<P>, place| group.has(place) && LetterId(number, place) >= from;
        let groups = self.groups.range(from.0..);
        let groups = groups.filter(|(number, group)| (0..64).any(|place| is_wanted(**number, group, place)));
        let mut letters = Vec::new();
        for (&number, group) in page(groups, PAGE_BYTES, |(_, group)| group.payload.size()) {
            let list: Vec<Bytes> = rmp_serde::from_slice(&medium.load(&group.payload)?)
                .map_err(|error| Error::damaged(format!("a group of dead letters is unreadable: {error}")))?;
            let wanted = (0..).zip(list).filter(|(place, _)| is_wanted(number, group, *place));
            letters.extend(wanted.map(|(place, letter)| (LetterId(number, place), letter)));
            if letters.len() >= PAGE_ITEMS {
                break;
            }
        }
        Ok(page(letters, PAGE_BYTES, |(_, letter)| letter.len()).collect())
    }

    #[cfg(feature = "folder")]
    pub(super) fn payloads(&mut self) -> impl Iterator<Item = &mut P> {
        self.groups.values_mut().map(|group| &mut group.payload)
    }
}
