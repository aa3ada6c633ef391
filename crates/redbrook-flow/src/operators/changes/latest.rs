//! Shows one row for each key: the latest to come of those that are still there.

use foldhash::HashMap;
use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::{Operator, Turn};
use crate::state::{Sorted, Table};
use crate::weighted::Update;

pub(crate) struct Latest<K, T> {
    /// With its number of copies. Most keys have no other.
    shown: Sorted<K, (), (T, u64)>,
    hidden: Sorted<K, T, Hidden>,
    /// The hidden rows again, in the order in which they were hidden.
    order: Sorted<K, u64, T>,
}

#[derive(Serialize, Deserialize)]
struct Hidden {
    place: u64,
    copies: u64,
}

impl<K: Key, T: Key> Latest<K, T> {
    fn shown(&self, key: &K) -> Option<T> {
        self.shown.get(key, &()).map(|(row, _)| row.clone())
    }

    fn add(&mut self, key: &K, row: T, copies: u64) {
        let copies = copies + self.unhide(key, &row);
        match self.shown.get_mut(key, &()) {
            Some((shown, own)) if *shown == row => *own += copies,
            // Its last copy has been taken back by the same update.
            Some(shown @ (_, 0)) => *shown = (row, copies),
            Some(shown) => {
                let (row, copies) = std::mem::replace(shown, (row, copies));
                let place = self.last_hidden(key).map_or(0, |(place, _)| place + 1);
                self.order.insert(key.clone(), place, row.clone());
                self.hidden.insert(key.clone(), row, Hidden { place, copies });
            }
            None => _ = self.shown.add(None, key.clone(), (), (row, copies)),
        }
    }

    /// A row that is shown stays so, even with no copy left.
    fn take_back(&mut self, key: &K, row: &T, copies: u64) {
        match (self.hidden.get_mut(key, row), self.shown.get_mut(key, &())) {
            (Some(hidden), _) if hidden.copies > copies => hidden.copies -= copies,
            (Some(_), _) => _ = self.unhide(key, row),
            (None, Some((shown, own))) if shown == row => *own = own.saturating_sub(copies),
            // It came before an upgrade added this step.
            _ => {}
        }
    }

    /// Brings back the row that was hidden last, if the one that is shown has no copy left.
    fn uncover(&mut self, key: &K) {
        if let Some((_, 0)) = self.shown.get(key, &()) {
            match self.last_hidden(key).map(|(_, row)| row.clone()) {
                Some(row) => self.add(key, row, 0),
                None => _ = self.shown.remove(key, &()),
            }
        }
    }

    fn last_hidden(&self, key: &K) -> Option<(&u64, &T)> {
        self.order.of(key)?.last()
    }

    /// Gives the number of copies that were hidden.
    fn unhide(&mut self, key: &K, row: &T) -> u64 {
        let Some(Hidden { place, copies }) = self.hidden.remove(key, row) else { return 0 };
        self.order.remove(key, &place);
        copies
    }
}

impl<K: Key, T: Key> Operator for Latest<K, T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut updates = turn.take::<(K, Update<T>)>(0).into_iter();
        // One for each key that the turn touches.
        let (mut results, mut places) = (Vec::with_capacity(updates.len()), HashMap::default());
        while let Some(Event { stamp, value: (key, update), .. }) =
            self.shown.next_of(&mut updates, |update| &update.value.0)
        {
            let place = *places.entry(key.clone()).or_insert_with(|| {
                // The sink can have a row that came before an upgrade added this step.
                let before = self.shown(&key).or_else(|| update.before.clone());
                results.push(Event::made(stamp, Update { before, after: None, copies: 1 }));
                results.len() - 1
            });
            if let Some(row) = &update.before {
                self.take_back(&key, row, update.copies);
            }
            match update.after {
                Some(row) => self.add(&key, row, update.copies),
                None => self.uncover(&key),
            }
            results[place].value.after = self.shown(&key);
        }
        results.retain(|result| result.value.before != result.value.after);
        turn.emit(0, results);
        if turn.inputs[0].frontier.has_ended()
            && !(self.shown.clear_some() && self.hidden.clear_some() && self.order.clear_some())
        {
            turn.unfinished(Timestamp::MIN);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.shown, &mut self.hidden, &mut self.order]
    }
}

impl<K, T> Default for Latest<K, T> {
    fn default() -> Self {
        Self { shown: Sorted::default(), hidden: Sorted::default(), order: Sorted::default() }
    }
}
