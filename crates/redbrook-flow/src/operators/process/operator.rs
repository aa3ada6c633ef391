//! Puts a task's records, timers and expiries in order, and calls the user's function on them.
//!
//! A record must come after whatever its own split's watermark has made due for its key, or results would depend on
//! where batches end. But nothing may fire before the task's watermark allows, since another split may still have
//! earlier records. So such a record waits in its key's state, and comes due like a timer.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Error, Result, Timestamp};
use serde::Serialize;

use super::hot_keys::{Guard, HotKeys};
use super::outputs::Outputs;
use super::schema::{Schema, WAITING_RECORDS};
use super::scope::{Moment, Scope, read, write};
use super::{Context, Processor, Timer};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::operators::backlog::Backlog;
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Collections, Due, Entry, Table};
use crate::ttl::TimeDomain;

const TICK: Duration = Duration::from_micros(1);
/// A turn ends once it has changed this many fields, or emitted this many records.
const CHANGES_PER_TURN: usize = 10 * RESULTS_PER_TURN;
/// After the end of input, timers that fire this often, and so often more for each key, while no state is let go
/// of, are taken to be setting each other for ever.
const ENDLESS: (usize, usize) = (100_000, 1_000);

pub(crate) struct Setup<P> {
    pub processor: P,
    pub schema: Schema,
    pub hot_keys: HotKeys,
    pub in_time_order: bool,
}

pub(crate) struct Process<K, T, P: Processor<K, T>> {
    setup: Arc<Setup<P>>,
    backlog: Backlog<(K, T)>,
    state: Collections<K>,
    outputs: Outputs<P::Output>,
    guard: Guard<K>,
    /// The highest watermark that has been passed on.
    reached: Timestamp,
    /// After the end of input: the fewest entries since the last record, and the timers that have fired since.
    fewest: (usize, usize),
}

/// Why a turn's work stopped.
enum Pause {
    NothingDue,
    TurnIsFull,
    ThrottledUntil(Timestamp),
}

/// What the user's function is called for.
#[derive(Serialize)]
#[serde(untagged)]
enum Occasion<'a, K, T> {
    Record(&'a T),
    Timer { key: &'a K, timer: Timer },
}

impl<K: Key, T: Data, P: Processor<K, T>> Operator for Process<K, T, P> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.backlog.take_in(turn).for_each(drop);
        let pause = self.work(turn)?;
        self.outputs.emit(turn);
        self.backlog.hold_back(turn);
        if let Some(due) = self.state.earliest(TimeDomain::Processing) {
            turn.wake_at(due);
        }
        // A record in time order is due a tick after its time.
        let next = self.state.earliest(TimeDomain::Event).map_or(Timestamp::MAX, |due| due - TICK);
        // At the end, what processing-time timers emit has the time that was reached before it.
        let next = if has_ended(turn) { self.reached } else { next };
        match pause {
            Pause::NothingDue if has_ended(turn) && !turn.task.mirrors_sink(turn.node) => {
                self.state.leave_all_behind()
            }
            Pause::NothingDue => {}
            Pause::TurnIsFull => turn.unfinished(next),
            Pause::ThrottledUntil(time) => {
                turn.more_to_come(next);
                turn.wake_at(time);
                turn.requests.full = true;
            }
        }
        if (0..RESULTS_PER_TURN).all(|_| self.state.sweep()) {
            turn.unfinished(turn.watermark);
        }
        if !has_ended(turn) {
            self.reached = self.reached.max(turn.requests.frontier.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.state, &mut self.backlog]
    }
}

fn has_ended(turn: &Turn<'_>) -> bool {
    turn.watermark == Timestamp::MAX
}

/// Records that only wait for their turn do not count.
fn size_of<K: Key>(state: &Collections<K>, key: &K) -> usize {
    let collections = state.of(key).into_iter().flat_map(|holdings| holdings.iter());
    collections.filter(|(kind, _)| *kind != WAITING_RECORDS).map(|(_, collection)| collection.bytes()).sum()
}

impl<K: Key, T: Data, P: Processor<K, T>> Process<K, T, P> {
    pub(crate) fn new(setup: Arc<Setup<P>>) -> Self {
        Self {
            backlog: Backlog::default(),
            state: Collections::new(setup.schema.kinds.clone()),
            outputs: Outputs::new(&setup.schema),
            guard: Guard::new(setup.hot_keys),
            reached: Timestamp::MIN,
            fewest: (usize::MAX, 0),
            setup,
        }
    }

    fn work(&mut self, turn: &mut Turn<'_>) -> Result<Pause> {
        if !has_ended(turn) || turn.previous_watermark < Timestamp::MAX {
            self.reached = self.reached.max(turn.previous_watermark.min(self.first_owed()));
        }
        let unsaved = self.state.unsaved();
        // There is room for each record to wait and come due, so that a commit seldom has to store it.
        for _ in 0..RESULTS_PER_TURN + 3 * self.backlog.len() {
            if self.outputs.len().max(self.state.unsaved() - unsaved) >= CHANGES_PER_TURN {
                break;
            } else if let Some(due) = self.state.pop_due(TimeDomain::Processing, turn.task.now) {
                self.come_due(due, turn)?;
            } else if let Some((key, _)) = self.backlog.front().map(|next| &next.event.value) {
                if let Some(time) = self.guard.admit(key, || size_of(&self.state, key), turn)? {
                    return Ok(Pause::ThrottledUntil(time));
                }
                self.take_record(turn)?;
            } else if let Some(due) = self.state.pop_due(TimeDomain::Event, turn.watermark) {
                self.come_due(due, turn)?;
            } else if has_ended(turn)
                && let Some(due) = self.state.pop_due(TimeDomain::Processing, Timestamp::MAX)
            {
                self.come_due(due, turn)?;
            } else {
                return Ok(Pause::NothingDue);
            }
        }
        Ok(Pause::TurnIsFull)
    }

    /// The earliest event time that a waiting record or a timer may still emit at.
    fn first_owed(&self) -> Timestamp {
        let due = self.state.earliest(TimeDomain::Event).map(|due| due - TICK);
        due.into_iter()
            .chain(self.backlog.front().map(|next| next.arrived_at))
            .min()
            .unwrap_or(Timestamp::MAX)
    }

    fn take_record(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Some(next) = self.backlog.pop() else { return Ok(()) };
        let Event { stamp, watermark, value: (key, record) } = next.event;
        let (due, watermark, order) = if self.setup.in_time_order {
            if stamp.time < next.arrived_at {
                return turn.late(stamp, &record, next.arrived_at);
            }
            let order = [&stamp.split.to_be_bytes()[..], &stamp.position.to_be_bytes()].concat();
            (stamp.time + TICK, stamp.time, order)
        } else if self.state.earliest_of(&key, TimeDomain::Event).is_some_and(|due| due <= watermark) {
            (watermark, watermark, Vec::new())
        } else {
            return self.call(&key, Occasion::Record(&record), Event { stamp, watermark, value: () }, turn);
        };
        let waiting = Entry(Some(due), write(&(stamp, watermark, &record))?);
        self.state.edit(&key, |mut state| state.push(WAITING_RECORDS, &order, waiting));
        Ok(())
    }

    /// For an entry that has only expired, there is nothing more to do.
    fn come_due(&mut self, Due { key, kind, time, name, value }: Due<K>, turn: &mut Turn<'_>) -> Result<()> {
        if kind == WAITING_RECORDS {
            let (stamp, watermark, record) = read(&value)?;
            return self.call(&key, Occasion::Record(&record), Event { stamp, watermark, value: () }, turn);
        }
        let Some(timer) = Timer::at(kind, &name) else { return Ok(()) };
        let (event_time, watermark) = match timer.domain {
            TimeDomain::Event => (timer.time, time),
            TimeDomain::Processing => (self.reached.max(read(&value)?), self.reached),
        };
        let stamp = Stamp::of_key(event_time, &key, &mut Vec::new())?;
        self.call(&key, Occasion::Timer { key: &key, timer }, Event { stamp, watermark, value: () }, turn)
    }

    fn call(
        &mut self,
        key: &K,
        occasion: Occasion<'_, K, T>,
        event: Event<()>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let timer = if let Occasion::Timer { timer, .. } = occasion { Some(timer) } else { None };
        let (Setup { processor, schema, .. }, stamp) = (&*self.setup, event.stamp);
        let moment = Moment {
            event,
            now: turn.task.now,
            is_timed: turn.inputs[0].timed,
            input_has_ended: has_ended(turn),
            clock_has_stopped: has_ended(turn)
                && self.backlog.len() == 0
                && timer.is_some_and(|timer| timer.domain == TimeDomain::Processing),
        };
        self.outputs.mark();
        let (outcome, fault): (Result<(), Cause>, _) = self.state.edit(key, |state| {
            let scope = Scope { moment, owner: schema.owner, state, fault: OnceCell::new() };
            let mut cx = Context { key, scope, outputs: &mut self.outputs };
            let outcome = match occasion {
                Occasion::Record(record) => processor.on_record(record, &mut cx),
                Occasion::Timer { timer, .. } => processor.on_timer(timer, &mut cx),
            };
            if outcome.is_err() {
                cx.scope.state.roll_back();
                cx.outputs.roll_back();
            }
            (outcome, cx.scope.fault.into_inner())
        });
        if let Some(fault) = fault {
            return Err(fault.at(format!("step {}", turn.step)));
        }
        outcome.or_else(|cause| turn.reject(stamp, &occasion, cause))?;
        self.guard.weigh(key, || size_of(&self.state, key), turn)?;
        if has_ended(turn) { self.watch_the_end(timer.is_some(), turn.step) } else { Ok(()) }
    }

    fn watch_the_end(&mut self, was_timer: bool, step: &str) -> Result<()> {
        let ((keys, entries), (fewest, fired)) = (self.state.counts(), self.fewest);
        self.fewest = if was_timer && entries >= fewest { (fewest, fired + 1) } else { (entries, 0) };
        if fired > ENDLESS.0 + ENDLESS.1 * keys {
            return Err(Error::failed(format!(
                "step {step}: the input has ended, so every timer is due, and they keep setting new ones; set the \
                 next only while the key has something left to do, or until `input_has_ended`"
            )));
        }
        Ok(())
    }
}
