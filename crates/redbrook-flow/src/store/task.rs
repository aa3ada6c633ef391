//! One task inside a transaction: how it is laid out in maps, and the rules for changing it.

use bytes::Bytes;
use redbrook_core::store::{Commit, Head, LetterId, Token};
use redbrook_core::{Error, JobId, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::live::{Live, LiveTask};
use super::storage::{Limits, Maps, PAGE_ITEMS, number};

/// The map from a job's name to its manifest. The names of all other maps begin with `t`.
pub(super) const MANIFESTS: &[u8] = b"m";

const COUNTS: &[u8] = b"counts";
const PROGRESS: &[u8] = b"progress";

/// The maps of a task. Their numbers are part of a folder's format.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// [`COUNTS`] and [`PROGRESS`].
    Head = 0,
    /// One map for each step.
    State = 1,
    /// By epoch.
    Outbox = 2,
    /// By the letter's number, from 1.
    DeadLetters = 3,
    /// By the batch's number.
    Envelopes = 4,
    /// By the batch's number. Apart from the envelopes, so that memory can keep them without a copy.
    Payloads = 5,
    /// By the producer's id.
    Producers = 6,
    /// By epoch.
    Log = 7,
}

/// A task exists if it has these.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counts {
    epoch: u64,
    outbox: u64,
    dead_letters: u64,
    last_letter: u64,
    pub inbox: u64,
    #[serde(rename = "last_parcel")]
    pub last_batch: u64,
    /// The size of the log.
    #[serde(default)]
    pub logged: usize,
}

pub(super) struct Task<'a> {
    pub maps: &'a mut dyn Maps,
    live: &'a Live,
    job: &'a JobId,
    id: TaskId,
    prefix: Vec<u8>,
}

impl<'a> Task<'a> {
    /// The task need not exist.
    pub(super) fn new(maps: &'a mut dyn Maps, live: &'a Live, job: &'a JobId, id: TaskId) -> Self {
        let (generation, stage, index) =
            (job.generation.to_be_bytes(), id.stage.to_be_bytes(), id.index.to_be_bytes());
        let prefix = [b"t", job.name.as_bytes(), b"\0", &generation, &stage, &index].concat();
        Self { maps, live, job, id, prefix }
    }

    pub(super) fn map(&self, part: Part) -> Vec<u8> {
        [&self.prefix[..], &[part as u8]].concat()
    }

    fn place(&self) -> String {
        format!("task {} of job {}", self.id, self.job.name)
    }

    pub(super) fn damaged(&self, what: &str) -> Error {
        Error::damaged(format!("{}: {what}", self.place()))
    }

    /// Fails if the task does not exist, so every rule starts here.
    pub(super) fn counts(&self) -> Result<Counts> {
        let counts = self.maps.load(&self.map(Part::Head), COUNTS)?;
        counts.ok_or_else(|| self.damaged("it is not in the store; the job may have been reset or deleted"))
    }

    pub(super) fn save_counts(&mut self, counts: &Counts) -> Result<()> {
        self.maps.save(&self.map(Part::Head), COUNTS, counts)
    }

    /// Like [`counts`](Self::counts), for the owner alone.
    pub(super) fn owned_counts(&self, token: Token) -> Result<Counts> {
        let counts = self.counts()?;
        if !self.live(|task| task.is_owned_by(token))? {
            return Err(Error::fenced(format!("{}: this worker does not own it", self.place())));
        }
        Ok(counts)
    }

    pub(super) fn live<R>(&self, work: impl FnOnce(&mut LiveTask) -> R) -> Result<R> {
        self.counts()?;
        Ok(self.live.task(self.job, self.id, work))
    }

    pub(super) fn create(&mut self) -> Result<()> {
        match self.maps.get(&self.map(Part::Head), COUNTS)? {
            Some(_) => Ok(()),
            None => self.save_counts(&Counts::default()),
        }
    }

    pub(super) fn delete(&mut self) -> Result<()> {
        self.live.remove_task(self.job, self.id);
        self.maps.clear(&self.prefix)
    }

    pub(super) fn head(&self) -> Result<Head> {
        let Counts { epoch, outbox, inbox, dead_letters, .. } = self.counts()?;
        let progress = self.maps.get(&self.map(Part::Head), PROGRESS)?.unwrap_or_default();
        Ok(Head { epoch, progress, leased: self.live(|task| task.is_leased())?, outbox, inbox, dead_letters })
    }

    pub(super) fn outbox(&self) -> Result<Vec<(u64, Bytes)>> {
        self.counts()?;
        let entries = self.maps.all(&self.map(Part::Outbox), None)?;
        entries.into_iter().map(|(epoch, output)| Ok((number(&epoch)?, output))).collect()
    }

    pub(super) fn dead_letters(&self, from: LetterId) -> Result<Vec<(LetterId, Bytes)>> {
        self.counts()?;
        let after = from.0.saturating_sub(u64::from(from.1 == 0)).to_be_bytes();
        let letters = self.maps.page(&self.map(Part::DeadLetters), Some(&after), PAGE_ITEMS)?.items;
        letters.into_iter().map(|(key, letter)| Ok((LetterId(number(&key)?, 0), letter))).collect()
    }

    pub(super) fn remove_dead_letters(&mut self, ids: &[LetterId]) -> Result<u64> {
        let mut counts = self.counts()?;
        let removed = self.take_letters(ids, &mut counts)?;
        self.save_counts(&counts).map(|()| removed)
    }

    fn take_letters(&mut self, ids: &[LetterId], counts: &mut Counts) -> Result<u64> {
        let (map, before) = (self.map(Part::DeadLetters), counts.dead_letters);
        for key in ids.iter().filter(|id| id.1 == 0).map(|id| id.0.to_be_bytes()) {
            if self.maps.get(&map, &key)?.is_some() {
                self.maps.remove(&map, &key)?;
                counts.dead_letters -= 1;
            }
        }
        Ok(before - counts.dead_letters)
    }

    pub(super) fn commit(&mut self, token: Token, commit: &Commit, limits: Limits) -> Result<()> {
        let mut counts = self.owned_counts(token)?;
        match commit.epoch.checked_sub(counts.epoch) {
            Some(0) => return Ok(()),
            Some(1) => counts.epoch = commit.epoch,
            _ => {
                let cause = format!("commit {} does not follow commit {}", commit.epoch, counts.epoch);
                return Err(Error::fenced(cause).at(self.place()));
            }
        }
        self.maps.put(&self.map(Part::Head), PROGRESS, &commit.progress)?;
        self.change_state(commit, &mut counts, limits.log_bytes)?;
        if let Some(output) = &commit.output {
            self.maps.put(&self.map(Part::Outbox), &commit.epoch.to_be_bytes(), output)?;
            counts.outbox += 1;
        }
        for batch in &commit.consumed {
            counts.inbox -= u64::from(self.consume(batch.id)?);
        }
        self.take_letters(&commit.replayed, &mut counts)?;
        let map = self.map(Part::DeadLetters);
        for (_, letter) in (counts.dead_letters..limits.dead_letters).zip(&commit.dead_letters) {
            counts.last_letter += 1;
            self.maps.put(&map, &counts.last_letter.to_be_bytes(), letter)?;
            counts.dead_letters += 1;
        }
        self.save_counts(&counts)
    }

    pub(super) fn forget(&mut self, token: Token, epoch: u64) -> Result<()> {
        let mut counts = self.owned_counts(token)?;
        let (map, last) = (self.map(Part::Outbox), epoch.to_be_bytes());
        let mut delivered = Vec::new();
        self.maps.scan(&map, None, &mut |(key, _)| {
            let more = key[..] < last[..];
            delivered.extend((key[..] <= last[..]).then_some(key));
            more
        })?;
        delivered.iter().try_for_each(|key| self.maps.remove(&map, key))?;
        counts.outbox -= delivered.len() as u64;
        self.save_counts(&counts)
    }
}
