use std::collections::{BTreeMap, HashMap, VecDeque};

use redbrook_core::broker::{Membership, Start};
use redbrook_core::{Error, Message, Outgoing, Published, Result, Timestamp};
use tokio::time::Instant;

use super::group::Group;
use super::parse_id;
use crate::later;

const MOST_MESSAGES: usize = 1_000_000;
const MOST_PARTITIONS: u32 = 4096;

pub(super) struct Topic {
    pub(super) logs: Vec<Log>,
    pub(super) groups: HashMap<String, Group>,
    /// By due time and number, with their partitions.
    delayed: BTreeMap<(Instant, u64), (usize, Outgoing)>,
    published: u64,
}

/// One partition's messages.
#[derive(Default)]
pub(super) struct Log {
    /// The offset of the oldest.
    pub(super) first: u64,
    entries: VecDeque<Stored>,
    /// The id that each dedupe id was first published under.
    seen: HashMap<String, String>,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) message: Message,
    pub(super) at: Timestamp,
    dedupe_id: Option<String>,
}

impl Stored {
    pub(super) fn new(message: Message) -> Self {
        Self { message, at: Timestamp::now(), dedupe_id: None }
    }
}

impl Log {
    pub(super) fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub(super) fn get(&self, offset: u64) -> Option<&Stored> {
        self.entries.get(usize::try_from(offset.checked_sub(self.first)?).ok()?)
    }

    fn append(&mut self, Outgoing { message, dedupe_id, .. }: Outgoing) -> u64 {
        self.entries.push_back(Stored { dedupe_id, ..Stored::new(message) });
        self.end() - 1
    }
}

impl Topic {
    pub(super) fn new() -> Self {
        Self { logs: vec![Log::default()], groups: HashMap::new(), delayed: BTreeMap::new(), published: 0 }
    }

    pub(super) fn grow(&mut self, partitions: u32) -> Result<()> {
        let now = self.logs.len();
        if !(now..=MOST_PARTITIONS as usize).contains(&(partitions as usize)) {
            return Err(Error::invalid(format!(
                "it cannot have {partitions} partitions; use from {now} to {MOST_PARTITIONS}"
            )));
        }
        self.logs.resize_with(partitions as usize, Log::default);
        Ok(())
    }

    pub(super) fn publish(&mut self, outgoing: &Outgoing) -> Result<Published> {
        self.published += 1;
        // A resend must reach the partition that knows its dedupe id.
        let key = outgoing.message.key.as_deref().or(outgoing.dedupe_id.as_deref().map(str::as_bytes));
        let spread = key.map_or(self.published, |key| crc32fast::hash(key).into());
        let partition = (spread % self.logs.len() as u64) as usize;
        let log = &mut self.logs[partition];
        if let Some(id) = outgoing.dedupe_id.as_ref().and_then(|id| log.seen.get(id)) {
            let mut published = Published::new(id, partition as u32);
            published.duplicate = true;
            return Ok(published);
        }
        if log.entries.len() + self.delayed.len() >= MOST_MESSAGES {
            return Err(Error::failed(
                "the memory broker holds a million messages of this partition; trim it",
            ));
        }
        let delay = outgoing.due.map(|due| due.since(Timestamp::now())).filter(|delay| !delay.is_zero());
        let id = if let Some(delay) = delay {
            let due = later(Instant::now(), delay);
            self.delayed.insert((due, self.published), (partition, outgoing.clone()));
            format!("delayed-{}", self.published)
        } else {
            log.append(outgoing.clone()).to_string()
        };
        log.seen.extend(outgoing.dedupe_id.clone().map(|dedupe_id| (dedupe_id, id.clone())));
        Ok(Published::new(id, partition as u32))
    }

    /// Adds the messages that have come due, and tells groups of new partitions and of the time.
    pub(super) fn catch_up(&mut self) {
        let now = Instant::now();
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let (partition, outgoing) = first.remove();
            self.logs[partition].append(outgoing);
        }
        self.groups.values_mut().for_each(|group| group.catch_up(self.logs.len(), now));
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn join(&mut self, membership: &Membership) -> Result<u64> {
        let start = match &membership.start {
            None | Some(Start::Beginning) => Some(0),
            Some(Start::End) => None,
            Some(Start::After(id)) => Some(parse_id(id)?.saturating_add(1)),
            Some(other) => {
                return Err(Error::invalid(format!("a group in memory cannot start at {other:?}")));
            }
        };
        let offset = |log: &Log| start.map_or(log.end(), |start| start.max(log.first));
        let new = || Group::new(self.logs.iter().map(offset));
        self.groups.entry(membership.group.clone()).or_insert_with(new).join(membership)
    }

    pub(super) fn messages(&self) -> Vec<Message> {
        self.logs.iter().flat_map(|log| &log.entries).map(|stored| stored.message.clone()).collect()
    }

    pub(super) fn trim(&mut self, keep: usize) {
        for log in &mut self.logs {
            let excess = log.entries.len().saturating_sub(keep);
            log.first += excess as u64;
            for dedupe_id in log.entries.drain(..excess).filter_map(|stored| stored.dedupe_id) {
                log.seen.remove(&dedupe_id);
            }
        }
    }
}
