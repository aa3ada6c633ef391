//! Drops the records that repeat a key too soon.

use std::marker::PhantomData;
use std::time::Duration;

use redbrook_core::Result;

use super::bloom::Bloom;
use super::late::LateRoute;
use crate::data::{Data, Key};
use crate::event::Event;
use crate::graph::Node;
use crate::operator::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Deadlines, Table};
use crate::stream::{KeyedStream, Stream};

/// The options of [`KeyedStream::dedupe_with`].
#[must_use]
pub struct Dedupe<T> {
    within: Duration,
    bloom: Option<Bloom>,
    late: LateRoute<T>,
}

impl<T> Dedupe<T> {
    /// An exact dedupe, which remembers each key for `within` of event time.
    pub fn within(within: Duration) -> Self {
        Self { within, bloom: None, late: None }
    }

    /// Remembers keys in Bloom filters, at a few bytes each. It still never keeps two records of a key that are
    /// less than `within` apart. But it may drop one that comes up to twice `within` after the last, and now and
    /// then one whose key is new.
    pub fn bloom(self, bloom: Bloom) -> Self {
        Self { bloom: Some(bloom), ..self }
    }

    /// Hands late records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Drops each record whose event time is below that of its key's last kept record plus `within`. It goes by
    /// source order, and passes records on at once. One whose time is below the watermark is late.
    pub fn dedupe(self, within: Duration) -> Stream<T> {
        self.dedupe_with(Dedupe::within(within))
    }

    /// Like [`dedupe`](Self::dedupe), with every option.
    pub fn dedupe_with(self, options: Dedupe<T>) -> Stream<T> {
        let (Self { stream, key }, Dedupe { within, bloom, late }) = (self, options);
        stream.require_event_time("a dedupe");
        if within < Duration::from_micros(1) {
            stream.refuse(format!("a dedupe is within {within:?}; it must be at least 1µs"));
        }
        let on_time = Self { stream: stream.without_late(late, |_, _| true), key };
        match bloom {
            Some(bloom) => bloom.dedupe(on_time, within),
            None => {
                let exact =
                    move || Exact::<K, T> { within, until: Deadlines::default(), records: PhantomData };
                let node = Node::new("dedupe", exact).detail(format!("within {within:?}"));
                on_time.shuffled().then(node.in_source_order())
            }
        }
    }
}

struct Exact<K, T> {
    within: Duration,
    /// The time from which each key's records are kept again.
    until: Deadlines<K>,
    records: PhantomData<fn(T)>,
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
        vec![&mut self.until]
    }
}
