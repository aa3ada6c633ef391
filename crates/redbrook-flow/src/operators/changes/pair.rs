//! Puts an update together again, of a retraction and an addition with the same key.

use std::collections::VecDeque;

use foldhash::HashMap;
use redbrook_core::Result;
use serde::{Deserialize, Serialize};

use super::net;
use crate::causes::VectorClock;
use crate::data::{self, Key};
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, Quota, Turn};
use crate::state::{Sorted, Table};
use crate::weighted::{Update, Weighted};

pub(crate) const KIND: &str = "pair";

/// For halves that come in one turn. A row with no key has no other half.
pub(crate) fn within_turn<K: Key, T: Key>(turn: &mut Turn<'_>) -> Result<()> {
    let mut changes = turn.take::<Weighted<(Option<K>, T)>>(0);
    net(&mut changes);
    let mut updates: Vec<Event<Update<T>>> = Vec::with_capacity(changes.len());
    let mut deletions = HashMap::default();
    for Event { stamp, watermark, value: Weighted { row: (key, row), weight } } in changes {
        match key {
            Some(key) if weight == -1 => _ = deletions.insert(key, updates.len()),
            Some(key) if weight == 1 => {
                if let Some(place) = deletions.remove(&key) {
                    updates[place].value.after = Some(row);
                    continue;
                }
            }
            _ => {}
        }
        updates.push(Event { stamp, watermark, value: Weighted { row, weight }.into() });
    }
    turn.emit(0, updates);
    Ok(())
}

/// For halves that come through different tasks, in either order. One that is alone waits in state until all that has
/// the same [cause](crate::causes) has arrived.
pub(crate) struct Pair<K, T> {
    /// If not, a key can have its new row beside its old one for a while.
    additions_wait: bool,
    /// Those of one key are all retractions, or all additions.
    halves: Sorted<K, T, Half>,
    /// Those that have begun to wait in this turn, and its number.
    fresh: VecDeque<(K, T)>,
    turn: u64,
    /// The keys that seem to be new, each with the turn of its first addition. A row that takes that one's place takes
    /// its wait too, or else a key that keeps changing would never be shown.
    new_keys: HashMap<K, u64>,
    /// Each waits twice. On its way here, a new row can cancel out with its own retraction, which has a later cause, and
    /// the row that follows it may then still be to come.
    waits: [VecDeque<Wait<K, T>>; 2],
}

#[derive(Serialize, Deserialize)]
struct Half {
    weight: i64,
    stamp: Stamp,
    #[serde(skip)]
    turn: u64,
}

/// The halves of one turn. Some may have been paired since.
struct Wait<K, T> {
    turn: u64,
    /// See [`Requests::owes`](crate::operators::contract::Requests::owes).
    since: u64,
    until: VectorClock,
    halves: VecDeque<(K, T)>,
}

type Updates<K, T> = Vec<Event<(K, Update<T>)>>;

impl<K: Key, T: Key> Pair<K, T> {
    pub(crate) fn new(additions_wait: bool) -> Self {
        let (halves, fresh, new_keys, waits) = Default::default();
        Self { additions_wait, halves, fresh, turn: 0, new_keys, waits }
    }

    fn take(&mut self, stamp: Stamp, key: K, change: Weighted<T>, updates: &mut Updates<K, T>) {
        let Weighted { row, mut weight } = change;
        weight += self.halves.remove(&key, &row).map_or(0, |half| half.weight);
        if weight < 0 {
            self.new_keys.remove(&key);
        }
        while let Some(other) = self.take_other_half(&key, weight) {
            weight += other.weight;
            let (own, copies) = (Some(row.clone()), other.weight.unsigned_abs());
            let (before, after) =
                if other.weight < 0 { (Some(other.row), own) } else { (own, Some(other.row)) };
            updates.push(Event::made(stamp, (key.clone(), Update { before, after, copies })));
        }
        if weight > 0 && !self.additions_wait {
            updates.push(Event::made(stamp, (key, Weighted { row, weight }.into())));
        } else if weight != 0 {
            if weight > 0 {
                self.new_keys.entry(key.clone()).or_insert(self.turn);
            }
            self.fresh.push_back((key.clone(), row.clone()));
            self.halves.insert(key, row, Half { weight, stamp, turn: self.turn });
        }
    }

    /// One that waits with the opposite sign, or as many of its copies as `weight` has.
    fn take_other_half(&mut self, key: &K, weight: i64) -> Option<Weighted<T>> {
        let id = self.halves.find(key)?;
        let (row, half) =
            self.halves.at(id)?.1.first().filter(|it| it.1.weight.signum() == -weight.signum())?;
        let row = row.clone();
        if half.weight.abs() <= weight.abs() {
            return self.halves.remove_at(id, &row).map(|(_, half)| Weighted { row, weight: half.weight });
        }
        self.halves.get_mut_at(id, &row)?.weight += weight;
        Some(Weighted { row, weight: -weight })
    }

    /// Passes on the halves whose wait is over.
    fn release(&mut self, turn: &mut Turn<'_>, updates: &mut Updates<K, T>) {
        let (causes, has_ended) = (&turn.task.causes, turn.inputs[0].frontier.has_ended());
        let is_over = |wait: &Wait<K, T>| has_ended || causes.passed.has_reached(&wait.until);
        let ([first, second], mut quota) = (&mut self.waits, Quota::new(turn, 0));
        let over = first.iter().take_while(|wait| is_over(wait)).count();
        second.extend(first.drain(..over).map(|wait| Wait { until: causes.seen.clone(), ..wait }));
        while let Some(wait) = second.front_mut().filter(|wait| is_over(wait)) {
            if quota.is_spent() {
                return turn.unfinished(turn.previous_watermark);
            }
            let Some((key, row)) = wait.halves.pop_front() else {
                second.pop_front();
                continue;
            };
            let is_new = self.new_keys.get(&key) == Some(&wait.turn);
            let heir =
                || self.halves.of(&key)?.range(..).min_by_key(|(_, half)| half.turn).map(|it| it.0.clone());
            let due = match self.halves.get(&key, &row) {
                Some(half) if half.turn == wait.turn => Some(row),
                _ if is_new => heir(),
                _ => continue,
            };
            self.new_keys.remove(&key);
            if let Some(row) = due
                && let Some(Half { weight, stamp, .. }) = self.halves.remove(&key, &row)
            {
                quota.spend(data::size_of(&row));
                updates.push(Event::made(stamp, (key, Weighted { row, weight }.into())));
            }
        }
    }
}

impl<K: Key, T: Key> Operator for Pair<K, T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        // They are not netted, since a row that comes and goes shows that its key was in use.
        let changes = turn.take::<(K, Weighted<T>)>(0);
        let mut updates = Vec::with_capacity(changes.len());
        for Event { stamp, value: (key, change), .. } in changes {
            self.take(stamp, key, change, &mut updates);
        }
        let mut halves = std::mem::take(&mut self.fresh);
        halves.retain(|(key, row)| {
            self.halves.get(key, row).is_some() || self.new_keys.get(key) == Some(&self.turn)
        });
        if !halves.is_empty() {
            halves.shrink_to_fit();
            let (since, until) = (turn.task.since, turn.task.causes.seen.clone());
            self.waits[0].push_back(Wait { turn: self.turn, since, until, halves });
            self.turn += 1;
        }
        self.release(turn, &mut updates);
        turn.requests.owes = self.waits.iter().filter_map(VecDeque::front).map(|wait| wait.since).min();
        turn.emit(0, updates);
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.halves]
    }

    fn restored(&mut self) -> Result<()> {
        for (_, key, halves) in self.halves.iter() {
            self.fresh.extend(halves.range(..).map(|(row, _)| (key.clone(), row.clone())));
        }
        Ok(())
    }
}
