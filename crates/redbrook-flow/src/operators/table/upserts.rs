//! Turns upserts into weighted rows. It keeps each key's row, so what it takes back is always what it gave.

use std::vec::IntoIter;

use super::replacement::Replacement;
use super::rule::{Results, Rule};
use super::update::Update;
use crate::data::{self, Data, KEY_GROUPS, Key};
use crate::event::Event;
use crate::state::{self, KeyId, Sorted};

pub(crate) struct Upserts<K, V, O> {
    /// The results that a change comes out as.
    view: fn(&K, Replacement<V>) -> O,
    /// Whether a row that takes the place of another changes nothing.
    is_repeat: fn(&V, &V) -> bool,
    /// Completes a [patch](Update::Patch) from the old row.
    complete: fn(&V, V) -> V,
    rows: Sorted<K, (), V>,
    /// The rows of each key group, worked out once for all the [`Update::Clear`]s that follow one another.
    groups: Option<Vec<Vec<KeyId>>>,
}

impl<K: Key, V: Data + Clone, O: IntoIterator> Upserts<K, V, O> {
    pub(crate) fn new(view: fn(&K, Replacement<V>) -> O) -> Self {
        Self { view, is_repeat: |_, _| false, complete: |_, new| new, rows: Sorted::default(), groups: None }
    }

    /// For updates from change events, which may repeat and may be patches.
    pub(crate) fn of_events(self, complete: fn(&V, V) -> V) -> Self
    where
        V: Eq,
    {
        Self { is_repeat: V::eq, complete, ..self }
    }

    #[inline]
    fn give(&self, key: &K, old: Option<V>, new: Option<V>, results: &mut Results<O::Item>) {
        let bytes = old.as_ref().map_or(0, data::size_of);
        if let Some(replacement) = Replacement::of(old, new) {
            results.push_all((self.view)(key, replacement), bytes);
        }
    }

    /// Takes back a turn's worth of a key group's rows. Says whether none is left.
    fn clear(&mut self, group: u8, results: &mut Results<O::Item>) -> bool {
        while !self.rows.is_empty() {
            if results.quota.is_spent() {
                return false;
            }
            let groups = self.groups.get_or_insert_with(|| {
                let (mut groups, mut scratch) = (vec![Vec::new(); KEY_GROUPS], Vec::new());
                for (id, key, _) in self.rows.iter() {
                    groups[usize::from(group_of(key, &mut scratch))].push(id);
                }
                groups
            });
            let Some(id) = groups[usize::from(group)].pop() else { return true };
            if let Some((key, old)) = self.rows.remove_at(id, &()) {
                self.give(&key, Some(old), None, results);
            }
        }
        self.groups = None;
        true
    }
}

/// The group of a key that has crossed a shuffle, and so can be encoded.
pub(crate) fn group_of(key: &impl Key, scratch: &mut Vec<u8>) -> u8 {
    scratch.clear();
    data::append(key, scratch).map_or(0, |()| data::key_group(scratch))
}

impl<K: Key, V: Data + Clone, O: IntoIterator<Item: Send + 'static> + 'static> Rule for Upserts<K, V, O> {
    type Key = K;
    type Input = Update<V>;
    type Output = O::Item;

    #[inline]
    fn next_of(&self, updates: &mut IntoIter<Event<(K, Update<V>)>>) -> Option<Event<(K, Update<V>)>> {
        self.rows.next_of(updates, |update| &update.value.0)
    }

    #[inline]
    fn apply(&mut self, key: &K, update: Update<V>, results: &mut Results<O::Item>) -> Option<Update<V>> {
        let id = self.rows.find(key);
        let held = id.and_then(|id| self.rows.at(id)?.1.get(&()));
        let new = match (update, held) {
            (Update::Clear, _) => {
                return (!self.clear(group_of(key, &mut Vec::new()), results)).then_some(Update::Clear);
            }
            (Update::Patch(new), Some(held)) => Some((self.complete)(held, new)),
            (update, _) => update.value(),
        };
        if held.zip(new.as_ref()).is_some_and(|(held, new)| (self.is_repeat)(held, new)) {
            return None;
        }
        self.groups = None;
        let old = match (id, &new) {
            (Some(id), Some(new)) => {
                self.rows.get_mut_at(id, &()).map(|row| std::mem::replace(row, new.clone()))
            }
            (Some(id), None) => self.rows.remove_at(id, &()).map(|(_, row)| row),
            (None, Some(new)) => {
                self.rows.add(None, key.clone(), (), new.clone());
                None
            }
            (None, None) => None,
        };
        self.give(key, old, new, results);
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![&mut self.rows]
    }

    fn clear_some(&mut self) -> bool {
        self.rows.clear_some()
    }
}
