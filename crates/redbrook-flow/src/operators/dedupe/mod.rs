//! Drops the records that repeat a key too soon.

pub(crate) mod bloom;

use std::marker::PhantomData;
use std::time::Duration;

use redbrook_core::Result;

use super::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::data::{Data, Key};
use crate::event::Event;
use crate::state::{Deadlines, Table};

pub(crate) struct Exact<K, T> {
    within: Duration,
    /// The time from which each key's records are kept again.
    until: Deadlines<K>,
    records: PhantomData<fn(T)>,
}

impl<K: Key, T> Exact<K, T> {
    pub(crate) fn new(within: Duration) -> Self {
        Self { within, until: Deadlines::default(), records: PhantomData }
    }
}

impl<K: Key, T: Data> Operator for Exact<K, T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut kept = Vec::new();
        for Event { stamp, watermark, value: (key, value) } in turn.take::<(K, T)>(0) {
            if stamp.time < turn.previous_watermark {
                turn.late(stamp, &value, turn.previous_watermark)?;
            } else if self.until.get(&key).is_none_or(|until| stamp.time >= until) {
                self.until.set(key, stamp.time + self.within);
                kept.push(Event { stamp, watermark, value });
            }
        }
        turn.emit(0, kept);
        // A record that a forgotten key would have dropped is late.
        std::iter::from_fn(|| self.until.pop_due(turn.watermark)).take(RESULTS_PER_TURN).for_each(drop);
        if self.until.has_due(turn.watermark) {
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![self.until.table()]
    }

    fn restored(&mut self) -> Result<()> {
        self.until.restored();
        Ok(())
    }
}
