//! The partial matches of all keys, and what a record or a deadline does to them.

use std::cmp::Reverse;
use std::sync::Arc;

use redbrook_core::{Cause, Result, Timestamp};
use smallvec::SmallVec;

use super::links::{Link, LinkId, Links, RecordId};
use super::moves::Moves;
use super::{Follows, Match, Overlap, Pattern, SoFar};
use crate::data::{self, Data, Key};
use crate::state::{Entries, Sorted, Table};

pub(super) struct Partials<K, T> {
    pattern: Arc<Pattern<T>>,
    links: Links<K>,
    /// Each once, however many links hold it.
    records: Sorted<K, RecordId, T>,
}

/// What came of a record or a deadline.
pub(super) struct Outcome<K, T> {
    pub matches: Vec<Match<K, T>>,
    pub timed_out: Vec<Match<K, T>>,
    /// How many partial matches it affected.
    pub work: usize,
}

/// What a record does to one partial match.
#[derive(Clone, Copy)]
struct Effect {
    /// The stages that take the record, each into a longer match.
    takes: Moves,
    closes: Moves,
}

/// A record's effects, in the order of the partial matches. `None` is the empty match, from which new ones start.
type Effects = SmallVec<[(Option<LinkId>, Effect); 2]>;

impl<K: Key, T: Data + Clone> Partials<K, T> {
    pub(super) fn new(pattern: Arc<Pattern<T>>) -> Self {
        Self { links: Links::new(pattern.stages.len() as u8), records: Sorted::default(), pattern }
    }

    pub(super) fn tables(&mut self) -> [&mut dyn Table; 2] {
        [self.links.table(), &mut self.records]
    }

    /// To be called once its tables are loaded.
    pub(super) fn restored(&mut self) -> Result<()> {
        if !self.links.are_whole(|key, id| self.records.get(key, &id).is_some()) {
            return Err(data::unreadable("its partial matches do not fit together"));
        }
        self.links.restored()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.links.earliest_start().map(|start| self.pattern.deadline(start))
    }

    /// Takes a key's next record. It fails if a condition does, and then changes nothing. It also fails if the key
    /// has no room for all that the record began, but only after doing the rest.
    pub(super) fn take(
        &mut self,
        key: &K,
        time: Timestamp,
        record: &T,
        outcome: &mut Outcome<K, T>,
    ) -> Result<(), Cause> {
        let effects = self.effects(key, record)?;
        if effects.is_empty() {
            return Ok(());
        }
        outcome.work += effects.len();
        let id = self.records.of(key).and_then(Entries::last).map_or(0, |(last, _)| last + 1);
        let (mut complete, mut growing) = (Vec::new(), SmallVec::<[_; 2]>::new());
        for &(parent, effect) in &effects {
            for (link, is_match) in effect.takes.stages().map(|stage| self.extended(key, parent, stage, time))
            {
                complete.extend(is_match.then_some(link));
                growing.extend((!link.open.is_empty()).then_some(link));
            }
        }
        let path = |link: &Link| [self.so_far(key, link.parent).path(), vec![(id, link.stage)]].concat();
        let skips = self.keep_the_chosen(&mut complete, path);
        outcome.matches.extend(complete.iter().map(|link| {
            self.so_far(key, link.parent).to_match(
                key.clone(),
                (link.start, time),
                Some((link.stage, record)),
            )
        }));
        if skips {
            self.forget(key, outcome);
            return Ok(());
        }

        let unfollowed = self.advance(key, (id, record), effects, &growing);
        if unfollowed == 0 {
            return Ok(());
        }
        Err(format!(
            "its key has reached the limit of {} partial matches, so {unfollowed} more that hold this record were \
             not followed; narrow the pattern, shorten `within` or raise `max_partial_matches`",
            self.pattern.max_partial_matches
        )
        .into())
    }

    /// Ends one key's partial matches that have the earliest deadline, and gives the key.
    pub(super) fn expire(&mut self, reports_timeouts: bool, outcome: &mut Outcome<K, T>) -> Option<K> {
        let (key, ids) = self.links.earliest()?;
        outcome.work += ids.len();
        let links = ids.iter().filter_map(|&id| Some((id, self.links.get(&key, id)?)));
        let (mut complete, waiting): (Vec<_>, Vec<_>) =
            links.partition(|(_, link)| link.open.has(Moves::DEADLINE));
        let skips = self.keep_the_chosen(&mut complete, |&(id, _)| self.so_far(&key, Some(id)).path());
        let to_match = |(id, link): (LinkId, Link)| {
            let span = (link.start, self.pattern.deadline(link.start));
            self.so_far(&key, Some(id)).to_match(key.clone(), span, None)
        };
        outcome.matches.extend(complete.into_iter().map(to_match));
        if skips {
            self.forget(&key, outcome);
            return Some(key);
        }
        if reports_timeouts {
            outcome.timed_out.extend(waiting.into_iter().filter(|(_, link)| !link.led_on).map(to_match));
        }
        ids.into_iter().for_each(|id| self.narrow(&key, id, Moves::NONE));
        Some(key)
    }

    /// Asks the stages about a record, each only if something waits for it.
    fn effects(&self, key: &K, record: &T) -> Result<Effects, Cause> {
        let (mut effects, first_moves) = (Effects::new(), self.pattern.first_moves());
        for (index, stage) in (0..).zip(&self.pattern.stages) {
            let start = first_moves.has(Moves::to(index)).then_some(None);
            let mut waiting =
                start.into_iter().chain(self.links.waiting_for(key, index).map(Some)).peekable();
            let may_fit = waiting.peek().is_some() && stage.fits(record)?;
            if !may_fit && stage.follows != Follows::Next {
                continue;
            }
            for link in waiting {
                let fits = may_fit && stage.fits_after(record, &self.so_far(key, link))?;
                let this = Moves::to(index);
                let (takes, closes) = match (fits, stage.follows) {
                    (true, _) if stage.is_absent => (Moves::NONE, Moves::onward(index)),
                    (true, Follows::Any) => (this, Moves::NONE),
                    (true, _) => (this, this),
                    (false, Follows::Next) if link.is_some() => (Moves::NONE, this),
                    (false, _) => continue,
                };
                effects.push((link, Effect { takes, closes }));
            }
        }
        effects.sort_unstable_by_key(|(link, _)| *link);
        effects.dedup_by(|(link, more), (own, effect)| {
            if link == own {
                effect.takes |= more.takes;
                effect.closes |= more.closes;
            }
            link == own
        });
        Ok(effects)
    }

    /// The link for `stage` taking a record after `parent`, and whether it is a match.
    fn extended(&self, key: &K, parent: Option<LinkId>, stage: u8, time: Timestamp) -> (Link, bool) {
        let before = parent.and_then(|parent| self.links.get(key, parent));
        let count = before.filter(|link| link.stage == stage).map_or(1, |link| link.count.saturating_add(1));
        let (open, is_match) = self.pattern.moves_after(stage, count);
        let start = before.map_or(time, |link| link.start);
        (Link { parent, start, stage, count, open, children: 0, led_on: is_match }, is_match)
    }

    /// Of matches that end together, leaves those to be given. Says whether the search must start afresh.
    fn keep_the_chosen<M: Copy>(
        &self,
        matches: &mut Vec<M>,
        path: impl Fn(&M) -> Vec<(RecordId, u8)>,
    ) -> bool {
        if self.pattern.overlap == Overlap::All {
            return false;
        }
        let chosen = matches.iter().copied().min_by_key(|candidate| {
            let path = path(candidate);
            (path.first().map(|(record, _)| *record), Reverse(path.len()), path)
        });
        *matches = Vec::from_iter(chosen);
        chosen.is_some()
    }

    /// Applies a record's effects, and adds its `growing` links, which are in the order of their parents. Gives the
    /// number of those for which there was no room.
    fn advance(
        &mut self,
        key: &K,
        (id, record): (RecordId, &T),
        mut effects: Effects,
        growing: &[Link],
    ) -> usize {
        let children = |parent| {
            let first = growing.partition_point(|link| link.parent < parent);
            growing[first..].iter().take_while(move |link| link.parent == parent)
        };
        // What ends here makes room for what goes on, and what is under way has room before what starts.
        effects.sort_by_key(|&(parent, _)| (parent.is_none(), children(parent).next().is_some()));
        let mut added = 0;
        for (parent, effect) in effects {
            for link in children(parent) {
                if self.links.of(key).map_or(0, Entries::len) < self.pattern.max_partial_matches {
                    self.links.add(key, (id, added), *link);
                    added += 1;
                }
            }
            self.apply(key, parent, effect);
        }
        if added > 0 {
            self.records.insert(key.clone(), id, record.clone());
        }
        growing.len() - added as usize
    }

    fn apply(&mut self, key: &K, id: Option<LinkId>, effect: Effect) {
        let Some((id, link)) = id.and_then(|id| Some((id, self.links.get(key, id)?))) else { return };
        if !effect.takes.is_empty() {
            self.links.mark_led_on(key, id);
        }
        if link.open.has(effect.closes) {
            self.narrow(key, id, self.pattern.worth_waiting_for(link.open.without(effect.closes)));
        }
    }

    fn narrow(&mut self, key: &K, id: LinkId, open: Moves) {
        self.links.narrow(key, id, open, |record| drop(self.records.remove(key, &record)));
    }

    fn forget(&mut self, key: &K, outcome: &mut Outcome<K, T>) {
        // The newest link has no children, so it goes as soon as it stops waiting.
        while let Some((&id, _)) = self.links.of(key).and_then(Entries::last) {
            self.narrow(key, id, Moves::NONE);
            outcome.work += 1;
        }
    }

    fn so_far(&self, key: &K, last: Option<LinkId>) -> SoFar<'_, T> {
        SoFar { stages: &self.pattern.stages, links: self.links.of(key), records: self.records.of(key), last }
    }
}
