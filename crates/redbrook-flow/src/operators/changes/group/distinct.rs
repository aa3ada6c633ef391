//! Gives each key once, of records that are never taken back.

use std::marker::PhantomData;

use redbrook_core::{Result, Timestamp};

use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, Turn};
use crate::state::{Sorted, Table};

/// It ignores the `P` that comes with each key.
pub(crate) struct Distinct<K, P> {
    seen: Sorted<K, (), ()>,
    partials: PhantomData<fn(P)>,
}

impl<K: Key, P: 'static> Operator for Distinct<K, P> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let (mut events, mut new, mut scratch) = (turn.take::<(K, P)>(0).into_iter(), Vec::new(), Vec::new());
        while let Some(Event { value: (key, _), .. }) = self.seen.next_of(&mut events, |event| &event.value.0)
        {
            if self.seen.find(&key).is_none() {
                self.seen.add(None, key.clone(), (), ());
                // Which of the key's records came first depends on the run.
                new.push(Event::made(Stamp::of_key(Timestamp::MIN, &key, &mut scratch)?, key));
            }
        }
        turn.emit(0, new);
        if turn.watermark == Timestamp::MAX && !self.seen.clear_some() {
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.seen]
    }
}

impl<K, P> Default for Distinct<K, P> {
    fn default() -> Self {
        Self { seen: Sorted::default(), partials: PhantomData }
    }
}
