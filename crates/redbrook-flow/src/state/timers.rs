use std::collections::BTreeSet;

use redbrook_core::{Result, Timestamp};

use super::journal::Journal;
use super::{Changes, Field, Table};
use crate::data::Key;

/// Times at which something is due for a key, told apart by a name `N`. They come due in the order of time, key
/// and name, and setting one twice sets it once.
pub(crate) struct Timers<K, N = ()> {
    queue: BTreeSet<(Timestamp, K, N)>,
    journal: Journal<(Timestamp, K, N)>,
}

impl<K: Key, N: Key> Timers<K, N> {
    pub(crate) fn set(&mut self, time: Timestamp, key: K, name: N) {
        let timer = (time, key, name);
        if self.queue.insert(timer.clone()) {
            self.journal.touch(timer, false);
        }
    }

    pub(crate) fn cancel(&mut self, time: Timestamp, key: K, name: N) {
        if let Some(timer) = self.queue.take(&(time, key, name)) {
            self.journal.remove(timer, true);
        }
    }

    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.queue.first().map(|(time, ..)| *time)
    }

    /// Takes the earliest timer, if it is at or before `now`.
    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, K, N)> {
        self.earliest().filter(|&time| time <= now)?;
        let timer = self.queue.pop_first()?;
        self.journal.remove(timer.clone(), true);
        Some(timer)
    }
}

impl<K, N> Default for Timers<K, N> {
    fn default() -> Self {
        Self { queue: BTreeSet::new(), journal: Journal::default() }
    }
}

impl<K: Key, N: Key> Table for Timers<K, N> {
    fn unsaved(&self) -> usize {
        self.journal.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.journal.drain().try_for_each(|(timer, stored)| {
            let (time, key, name) = &timer;
            changes.put(key, &(time, name), self.queue.contains(&timer).then_some(&()), stored)
        })
    }

    fn fields(&self) -> usize {
        self.queue.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, (time, name)) = field.name()?;
        self.queue.insert((time, key, name));
        Ok(())
    }
}
