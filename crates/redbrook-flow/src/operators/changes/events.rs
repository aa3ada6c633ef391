//! Reads change events as upserts, in the task of their source.

use std::sync::Arc;

use redbrook_core::{Cause, Result, Timestamp};
use serde::Serialize;

use crate::data::{KEY_GROUPS, Key};
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, Turn};
use crate::operators::table::update::Update;
use crate::operators::table::upserts::group_of;
use crate::state::{Cell, Table};

/// Takes what a change event does to its table.
pub struct TableWriter<'a, K, V> {
    updates: Vec<Event<(K, Update<V>)>>,
    cause: Event<()>,
    /// Whether the event has a new row, and so a time of its own.
    has_row: bool,
    is_timed: bool,
    group_keys: &'a [K],
}

impl<K: Key, V> TableWriter<'_, K, V> {
    /// Gives a key this row.
    #[inline]
    pub fn set(&mut self, key: K, row: V) {
        self.has_row = true;
        self.updates.push(self.cause.with((key, Update::Set(row))));
    }

    /// The same, for a row that is to be completed from the key's old one.
    pub fn patch(&mut self, key: K, row: V) {
        self.has_row = true;
        self.updates.push(self.cause.with((key, Update::Patch(row))));
    }

    /// Deletes a key's row, if it has one.
    pub fn delete(&mut self, key: K) {
        self.updates.push(self.cause.with((key, Update::Delete)));
    }

    /// Deletes every row.
    pub fn truncate(&mut self) {
        // Only a lookup by time could still ask for the rows before it.
        if !self.is_timed {
            self.updates.clear();
        }
        self.updates.extend(self.group_keys.iter().map(|key| self.cause.with((key.clone(), Update::Clear))));
    }
}

/// A key in each key group, from among those that `key` makes of numbers.
pub(crate) fn group_keys<K: Key>(key: fn(u16) -> K) -> Arc<[K]> {
    let (mut has_key, mut scratch) = ([false; KEY_GROUPS], Vec::new());
    let is_first = |key: &K| !std::mem::replace(&mut has_key[usize::from(group_of(key, &mut scratch))], true);
    let keys: Arc<[K]> = (0..=u16::MAX).map(key).filter(is_first).take(KEY_GROUPS).collect();
    assert_eq!(keys.len(), KEY_GROUPS, "different numbers make different keys");
    keys
}

pub(crate) type Read<T, K, V> = Arc<dyn Fn(&T, &mut TableWriter<K, V>) -> Result<(), Cause> + Send + Sync>;

pub(crate) struct ReadEvents<T, K, V> {
    read: Read<T, K, V>,
    group_keys: Arc<[K]>,
    /// The highest time of a new row, of those that have come. A delete or a truncate has no row to take a time from, and happens no sooner than this.
    newest: Cell<Option<Timestamp>>,
}

impl<T, K, V> ReadEvents<T, K, V> {
    pub(crate) fn new(read: Read<T, K, V>, group_keys: Arc<[K]>) -> Self {
        Self { read, group_keys, newest: Cell::default() }
    }
}

impl<T: Serialize + Send + 'static, K: Key, V: Send + 'static> Operator for ReadEvents<T, K, V> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let events = turn.take::<T>(0);
        let mut table = TableWriter {
            updates: Vec::with_capacity(events.len()),
            cause: Event::made(Stamp::first_at(Timestamp::MIN), ()),
            has_row: false,
            is_timed: turn.inputs[0].timed,
            group_keys: &self.group_keys,
        };
        for event in &events {
            let first = table.updates.len();
            (table.cause, table.has_row) = (event.with(()), false);
            if let Err(cause) = (self.read)(&event.value, &mut table) {
                turn.reject(event.stamp, &event.value, cause)?;
            }
            if !table.is_timed {
                continue;
            }
            let newest = self.newest.get().unwrap_or(Timestamp::MIN);
            if !table.has_row {
                let time = event.stamp.time.max(event.watermark).max(newest);
                table.updates[first..].iter_mut().for_each(|update| update.stamp.time = time);
            } else if event.stamp.time > newest && event.stamp.time <= turn.task.now {
                *self.newest.get_mut() = Some(event.stamp.time);
            }
        }
        turn.emit(0, table.updates);
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.newest]
    }
}
