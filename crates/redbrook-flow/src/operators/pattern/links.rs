//! Partial matches as a forest: each is one record, linked to the shorter match that it extends.

use std::collections::{BTreeMap, BTreeSet};

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::moves::Moves;
use crate::data::{self, Key};
use crate::state::{Entries, SmallMap, Sorted, Table};

/// Numbers the records that a key holds, in the order in which the pattern saw them.
pub(super) type RecordId = u64;

/// Names a link among its key's: the record that it ends in, and a number among the links that end there.
pub(super) type LinkId = (RecordId, u32);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Link {
    pub parent: Option<LinkId>,
    /// The time of the match's first record.
    pub start: Timestamp,
    /// The stage that took the record, and how many that stage has with it.
    pub stage: u8,
    pub count: u32,
    /// What it still waits for. It is kept while it waits or has children.
    pub open: Moves,
    pub children: u32,
    /// Whether it is a match, or was ever extended. If so, it does not count as timed out.
    pub led_on: bool,
}

pub(super) struct Links<K> {
    stages: u8,
    links: Sorted<K, LinkId, Link>,
    /// The open links by the stages that they wait for, so that a record visits only those it can affect.
    waiting: foldhash::HashMap<K, SmallMap<(u8, LinkId), ()>>,
    /// The open links by their start, which is the order of their deadlines.
    by_start: BTreeSet<(Timestamp, K, LinkId)>,
}

impl<K: Key> Links<K> {
    pub(super) fn new(stages: u8) -> Self {
        Self { stages, links: Sorted::default(), waiting: Default::default(), by_start: BTreeSet::new() }
    }

    pub(super) fn of(&self, key: &K) -> Option<&Entries<LinkId, Link>> {
        self.links.of(key)
    }

    pub(super) fn get(&self, key: &K, id: LinkId) -> Option<Link> {
        self.of(key)?.get(&id).copied()
    }

    pub(super) fn waiting_for(&self, key: &K, stage: u8) -> impl Iterator<Item = LinkId> {
        let links = (stage, (0, 0))..(stage + 1, (0, 0));
        self.waiting
            .get(key)
            .map(|waiting| waiting.range(links))
            .into_iter()
            .flatten()
            .map(|((_, id), ())| *id)
    }

    pub(super) fn earliest_start(&self) -> Option<Timestamp> {
        self.by_start.first().map(|(start, ..)| *start)
    }

    /// The open links of one key that share the earliest start.
    pub(super) fn earliest(&self) -> Option<(K, Vec<LinkId>)> {
        let (start, key, _) = self.by_start.first()?;
        let together = self.by_start.iter().take_while(|other| (&other.0, &other.1) == (start, key));
        Some((key.clone(), together.map(|(.., id)| *id).collect()))
    }

    pub(super) fn add(&mut self, key: &K, id: LinkId, link: Link) {
        if let Some(parent) = link.parent.and_then(|parent| self.links.get_mut(key, &parent)) {
            parent.children += 1;
        }
        self.index(key, id, &link);
        self.links.insert(key.clone(), id, link);
    }

    pub(super) fn mark_led_on(&mut self, key: &K, id: LinkId) {
        if self.get(key, id).is_some_and(|link| !link.led_on)
            && let Some(link) = self.links.get_mut(key, &id)
        {
            link.led_on = true;
        }
    }

    /// Leaves a link waiting only for `open`, and removes whatever is then of no use. It calls `release` for each
    /// record that no link holds any more.
    pub(super) fn narrow(&mut self, key: &K, id: LinkId, open: Moves, mut release: impl FnMut(RecordId)) {
        let Some(link) = self.links.get_mut(key, &id) else { return };
        let closed = std::mem::replace(&mut link.open, open).without(open);
        if open.is_empty() {
            self.by_start.remove(&(link.start, key.clone(), id));
        }
        if let Some(waiting) = self.waiting.get_mut(key) {
            closed.stages().for_each(|stage| _ = waiting.remove(&(stage, id)));
            if waiting.len() == 0 {
                self.waiting.remove(key);
            }
        }
        let is_spent = |link: &Link| link.open.is_empty() && link.children == 0;
        let mut spent = is_spent(link).then_some(id);
        while let Some(id @ (record, _)) = spent {
            let parent = self.links.remove(key, &id).and_then(|link| link.parent);
            if self.of(key).and_then(|links| links.range((record, 0)..(record + 1, 0)).next()).is_none() {
                release(record);
            }
            spent = parent.filter(|parent| {
                self.links.get_mut(key, parent).is_some_and(|parent| {
                    parent.children -= 1;
                    is_spent(parent)
                })
            });
        }
    }

    /// Whether each link has its record, comes after its parent, and counts its children right. Walking and pruning
    /// the forest end only if so.
    pub(super) fn are_whole(&self, has_record: impl Fn(&K, RecordId) -> bool) -> bool {
        self.links.iter().all(|(_, key, links)| {
            let mut children = BTreeMap::<LinkId, u32>::new();
            let is_sound = |(id, link): (&LinkId, &Link)| {
                link.parent.into_iter().for_each(|parent| *children.entry(parent).or_default() += 1);
                has_record(key, id.0)
                    && link.parent.is_none_or(|parent| parent.0 < id.0)
                    && link.children == children.remove(id).unwrap_or(0)
            };
            links.range(..).rev().all(is_sound) && children.is_empty()
        })
    }

    pub(super) fn table(&mut self) -> &mut dyn Table {
        &mut self.links
    }

    /// To be called once its table is loaded.
    pub(super) fn restored(&mut self) -> Result<()> {
        let links = std::mem::take(&mut self.links);
        for (_, key, own) in links.iter() {
            for (&id, link) in own.range(..) {
                if link.open.stages().chain([link.stage]).any(|stage| stage >= self.stages) {
                    return Err(data::unreadable("it is of a pattern with more stages"));
                }
                self.index(key, id, link);
            }
        }
        self.links = links;
        Ok(())
    }

    fn index(&mut self, key: &K, id: LinkId, link: &Link) {
        if !link.open.is_empty() {
            self.by_start.insert((link.start, key.clone(), id));
        }
        for stage in link.open.stages() {
            self.waiting.entry(key.clone()).or_default().insert((stage, id), ());
        }
    }
}
