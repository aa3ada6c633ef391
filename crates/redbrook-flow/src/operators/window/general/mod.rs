//! The operator for windows that have a life of their own: they merge, count, follow the clock, or give several rows.
//!
//! Whatever happens at a point of event time goes through one queue, in the order of [`Due`], so that it does not
//! matter in what batches records and watermarks arrive.

mod open;
mod session;

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use self::open::OpenWindows;
use super::rows::{Rows, missed, result_time};
use super::trigger::Trigger;
use super::windows::Cut;
use super::{Span, Windowed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Sorted, Table};
use crate::ttl::TimeDomain;

const TICK: Duration = Duration::from_micros(1);

/// What a window step was told.
pub(crate) struct Rules<A, G> {
    pub cut: Cut,
    /// The clock that cuts and closes the windows.
    pub clock: TimeDomain,
    pub lateness: Duration,
    pub aggregate: Arc<A>,
    pub trigger: Option<G>,
}

/// What crosses the shuffle for a record, or for several where no trigger has to see each.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<C, S> {
    #[serde(rename = "n")]
    pub records: u64,
    #[serde(rename = "a")]
    pub accumulator: C,
    /// For the trigger. The tuple keeps a signal that serialises as null apart from none.
    #[serde(rename = "s")]
    pub signal: Option<(S,)>,
    /// On the way, only those that an assigner gave it.
    #[serde(rename = "w")]
    pub windows: Vec<Span>,
}

/// A waiting record's split and position, and a number to tell it from others that were made from the same one.
type Ticket = (u32, u64, u64);

/// What a timer stands for. Those of one time and key come due in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Due {
    /// A record has waited its turn for a trigger that goes by event time.
    Record(Ticket),
    End(Span),
    /// A record that came after its window's end has waited for the on-time result.
    Update(Ticket),
    Alarm(Span),
    /// The allowed lateness is over.
    Expiry(Span),
}

pub(crate) type EntryOf<T, A, G> = Entry<<A as Aggregate<T>>::Accumulator, <G as Trigger<T>>::Signal>;

pub(crate) struct General<K, T, A: Aggregate<T>, G: Trigger<T>> {
    rules: Arc<Rules<A, G>>,
    open: OpenWindows<K, T, A, G>,
    waiting: Sorted<K, Ticket, (Stamp, EntryOf<T, A, G>)>,
    /// Processing time, kept from going back.
    now: Timestamp,
}

/// One turn's surroundings.
struct Firing<'a, 'b, K, V> {
    turn: &'a mut Turn<'b>,
    rows: Rows<K, V>,
}

impl<K: Key, T: 'static, A: Aggregate<T>, G: Trigger<T>> General<K, T, A, G> {
    pub(crate) fn new(rules: Arc<Rules<A, G>>) -> Self {
        Self { open: OpenWindows::new(rules.clone()), rules, waiting: Sorted::default(), now: Timestamp::MIN }
    }

    fn receive(
        &mut self,
        firing: &mut Firing<K, A::Output>,
        Event { stamp, watermark, value: (key, mut entry) }: Event<(K, EntryOf<T, A, G>)>,
    ) -> Result<()> {
        let watermark = watermark.max(firing.turn.previous_watermark);
        let time = if self.rules.clock == TimeDomain::Event { stamp.time } else { self.now };
        self.rules.cut.add_windows_of(time, &mut entry.windows);
        if self.rules.closes_by_watermark() && time < watermark {
            let last = entry.windows.last().copied();
            let is_session = matches!(self.rules.cut, Cut::Sessions(_));
            entry.windows.retain(|span| !is_session && span.end() + self.rules.lateness > watermark);
            if let (Some(last), []) = (last, &*entry.windows) {
                let accumulator = Windowed::on_time(key, last, entry.accumulator);
                return missed(firing.turn, stamp, entry.records, &accumulator);
            }
            for span in entry.windows.extract_if(.., |span| span.end() <= watermark) {
                let accumulator = entry.accumulator.clone();
                let update = Entry { records: entry.records, accumulator, signal: None, windows: vec![span] };
                self.put_aside(key.clone(), stamp, update, span.end(), Due::Update);
            }
        }
        if self.rules.trigger.as_ref().is_some_and(|trigger| trigger.clock() == TimeDomain::Event) {
            self.put_aside(key, stamp, entry, stamp.time.max(watermark) + TICK, Due::Record);
            return Ok(());
        }
        self.open.add(firing, &key, stamp, &entry, self.now)
    }

    fn put_aside(
        &mut self,
        key: K,
        stamp: Stamp,
        entry: EntryOf<T, A, G>,
        until: Timestamp,
        due: fn(Ticket) -> Due,
    ) {
        let Stamp { split, position, .. } = stamp;
        let siblings = (split, position, 0)..=(split, position, u64::MAX);
        let last = self.waiting.of(&key).and_then(|waiting| waiting.range(siblings).next_back());
        let ticket = (split, position, last.map_or(0, |((.., number), _)| number + 1));
        self.open.timers(TimeDomain::Event).set(until, key.clone(), due(ticket));
        self.waiting.insert(key, ticket, (stamp, entry));
    }

    fn act(&mut self, firing: &mut Firing<K, A::Output>, time: Timestamp, key: &K, due: Due) -> Result<()> {
        match due {
            Due::Record(ticket) => self
                .waiting
                .remove(key, &ticket)
                .map_or(Ok(()), |(stamp, entry)| self.open.add(firing, key, stamp, &entry, time - TICK)),
            Due::Update(ticket) => self
                .waiting
                .remove(key, &ticket)
                .map_or(Ok(()), |(stamp, entry)| self.open.update(firing, key, stamp, &entry)),
            Due::End(id) => self.open.end(firing, key, id, time),
            Due::Alarm(id) => self.open.ring(firing, key, id),
            Due::Expiry(id) => {
                self.open.forget(key, id);
                Ok(())
            }
        }
    }

    /// Takes the next thing that is due. At the end of input, everything is.
    fn pop_due(&mut self, watermark: Timestamp) -> Option<(Timestamp, K, Due)> {
        let has_ended = watermark == Timestamp::MAX;
        self.open.timers(TimeDomain::Event).pop_due(watermark).or_else(|| {
            let now = self.now;
            let timers = self.open.timers(TimeDomain::Processing);
            // An alarm whose time has not come would only repeat the result of its window's end.
            std::iter::from_fn(|| timers.pop_due(if has_ended { Timestamp::MAX } else { now }))
                .find(|(time, _, due)| *time <= now || !matches!(due, Due::Alarm(_)))
        })
    }

    /// The earliest event time that a result can still have, once everything due by `done` is done.
    fn earliest_result(&self, done: Timestamp) -> Timestamp {
        let expired = done - self.rules.lateness;
        match &self.rules.cut {
            _ if !self.rules.closes_by_watermark() => Timestamp::MIN,
            Cut::Aligned(grid) => result_time(grid.next_end(expired)),
            _ => result_time(expired),
        }
    }
}

impl<A, G> Rules<A, G> {
    /// Whether its windows are stretches of event time. Only then do records come late, and results have times.
    pub(crate) fn closes_by_watermark(&self) -> bool {
        self.clock == TimeDomain::Event && self.cut.has_bounds()
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>, G: Trigger<T>> Operator for General<K, T, A, G> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.now = self.now.max(turn.task.now);
        let (events, watermark) = (turn.take(0), turn.watermark);
        let (budget, mut firing) = (RESULTS_PER_TURN + events.len(), Firing { turn, rows: Rows::new() });
        events.into_iter().try_for_each(|event| self.receive(&mut firing, event))?;
        let mut is_done = false;
        for _ in 0..budget {
            let Some((time, key, due)) = self.pop_due(watermark) else {
                is_done = true;
                break;
            };
            self.act(&mut firing, time, &key, due)?;
        }
        firing.rows.emit(turn);
        if is_done {
            turn.hold(self.earliest_result(watermark));
        } else {
            let next =
                self.open.timers(TimeDomain::Event).earliest().map_or(watermark, |next| next.min(watermark));
            turn.unfinished(self.earliest_result(next - TICK));
        }
        if let Some(time) = self.open.timers(TimeDomain::Processing).earliest() {
            turn.wake_at(time);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let mut tables = self.open.tables();
        tables.push(&mut self.waiting);
        tables
    }
}
