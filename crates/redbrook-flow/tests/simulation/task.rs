//! What the simulated store holds for one task.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::store::{Batch, BatchId, Commit, Head, LetterId, Posted, Token};
use redbrook_core::{Error, Marker, Result, TaskId};
use tokio::time::Instant;

use crate::rules::{Rule, Without};

#[derive(Clone, Default)]
pub(crate) struct Task {
    /// With the time when its lease ends.
    pub owner: Option<(Token, Instant)>,
    pub outbox: BTreeMap<u64, Bytes>,
    pub inbox: BTreeMap<BatchId, Batch>,
    pub blobs: BTreeMap<String, Bytes>,
    pub dead_letters: BTreeMap<LetterId, Bytes>,
    letters_made: u64,
    epoch: u64,
    progress: Bytes,
    posted: u64,
    markers: BTreeMap<TaskId, Marker>,
}

impl Task {
    pub(crate) fn is_owned_by(&self, token: Token) -> bool {
        self.owner.is_some_and(|(owner, _)| owner == token)
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.owner.is_some_and(|(_, end)| end > Instant::now())
    }

    pub(crate) fn head(&self) -> Head {
        Head {
            epoch: self.epoch,
            progress: self.progress.clone(),
            leased: self.is_leased(),
            outbox: self.outbox.len() as u64,
            inbox: self.inbox.len() as u64,
            dead_letters: self.dead_letters.len() as u64,
        }
    }

    /// The blocks of the snapshots that have no index, which is written last.
    pub(crate) fn unfinished_blocks(&self) -> impl Iterator<Item = &String> {
        let index_of =
            |name: &str| Some(format!("snapshot/{}/0", name.strip_prefix("snapshot/")?.split_once('/')?.0));
        self.blobs
            .keys()
            .filter(move |name| index_of(name).is_some_and(|index| !self.blobs.contains_key(&index)))
    }

    pub(crate) fn remove_letters(&mut self, ids: &[LetterId]) -> u64 {
        ids.iter().filter_map(|id| self.dead_letters.remove(id)).count() as u64
    }

    pub(crate) fn commit(&mut self, commit: &Commit) -> Result<()> {
        if commit.epoch == self.epoch {
            return Ok(());
        } else if commit.epoch != self.epoch + 1 {
            return Err(Error::fenced(format!("epoch {} does not follow {}", commit.epoch, self.epoch)));
        }
        (self.epoch, self.progress) = (commit.epoch, commit.progress.clone());
        self.outbox
            .extend((!commit.output.is_empty()).then(|| (commit.epoch, commit.output.concat().into())));
        for blob in &commit.added {
            let replaced = self.blobs.insert(blob.name.clone(), blob.bytes.clone());
            assert!(
                replaced.is_none() && !commit.removed.contains(&blob.name),
                "{} is used twice",
                blob.name
            );
        }
        commit.removed.iter().for_each(|name| drop(self.blobs.remove(name)));
        self.remove_letters(&commit.replayed);
        for letter in &commit.dead_letters {
            self.letters_made += 1;
            self.dead_letters.insert(LetterId(self.letters_made, 0), letter.clone());
        }
        for consumed in &commit.consumed {
            self.inbox.remove(&consumed.id);
        }
        Ok(())
    }

    pub(crate) fn post(&mut self, batch: &Batch, room: usize, rules: Without) -> Posted {
        let Batch { producer, marker, .. } = *batch;
        let held = self.markers.get(&producer).copied().unwrap_or_default();
        if held != batch.previous && rules.keeps(Rule::InboxMarker) {
            return Posted::Holds(held);
        }
        let waiting = self.inbox.values().filter(|waiting| waiting.producer == producer);
        if waiting.map(|waiting| waiting.payload.len()).sum::<usize>() >= room {
            return Posted::Full;
        }
        self.posted += 1;
        let digest = if rules.keeps(Rule::UniqueBatchIds) { marker.nonce.into() } else { 0 };
        self.inbox.insert(BatchId(self.posted, digest), batch.clone());
        self.markers.insert(producer, marker);
        Posted::Taken
    }
}
