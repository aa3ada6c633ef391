//! Drops the records that repeat a key too soon.

pub(crate) mod bloom;

use std::collections::hash_map::Entry;
use std::marker::PhantomData;
use std::time::Duration;

use redbrook_core::{Result, Timestamp};

use super::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Queue, Table};

pub(crate) struct Exact<K, T> {
    within: Duration,
    /// The key of each record that was kept, at the time from which that key's records are kept again.
    kept: Queue<(K,)>,
    /// Each key's latest time in `kept`.
    until: foldhash::HashMap<K, Timestamp>,
    records: PhantomData<fn(T)>,
}

impl<K: Key, T> Exact<K, T> {
    pub(crate) fn new(within: Duration) -> Self {
        Self { within, kept: Queue::by_time(), until: Default::default(), records: PhantomData }
    }
}

impl<K: Key, T: Data> Operator for Exact<K, T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let events = turn.take::<(K, T)>(0);
        let (mut kept, budget) = (Vec::new(), RESULTS_PER_TURN + events.len());
        for Event { stamp, watermark, value: (key, value) } in events {
            if stamp.time < turn.previous_watermark {
                turn.late(stamp, &value, turn.previous_watermark)?;
            } else if self.until.get(&key).is_none_or(|&until| stamp.time >= until) {
                let until = stamp.time + self.within;
                self.until.insert(key.clone(), until);
                self.kept.push(Event::made(Stamp::first_at(until), (key,)));
                kept.push(Event { stamp, watermark, value });
            }
        }
        turn.emit(0, kept);
        // A record that a forgotten key would have dropped is late.
        let watermark = turn.watermark;
        for expired in std::iter::from_fn(|| self.kept.pop_if(|until| until <= watermark)).take(budget) {
            if let Entry::Occupied(until) = self.until.entry(expired.value.0)
                && *until.get() == expired.stamp.time
            {
                until.remove();
            }
        }
        if self.kept.first_time().is_some_and(|until| until <= watermark) {
            turn.unfinished(watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.kept]
    }

    fn restored(&mut self) -> Result<()> {
        for (_, Event { stamp, value: (key,), .. }) in self.kept.iter() {
            let until = self.until.entry(key.clone()).or_insert(stamp.time);
            *until = stamp.time.max(*until);
        }
        Ok(())
    }
}
