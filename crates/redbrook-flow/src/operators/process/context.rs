use bytes::Bytes;
use redbrook_core::{Error, Timestamp};
use serde::Serialize;

use super::outputs::Outputs;
use super::schema::{EVENT_TIMERS, PROCESSING_TIMERS};
use super::scope::Scope;
use crate::state::{Entry, KindId};
use crate::ttl::TimeDomain;

/// What a [`Processor`](super::Processor) is given with each record or timer. `K` is the key, and `U` the output.
pub struct Context<'a, K, U> {
    pub(super) key: &'a K,
    pub(super) scope: Scope<'a>,
    pub(super) outputs: &'a mut Outputs<U>,
}

/// A time at which a key's [`on_timer`](super::Processor::on_timer) is called. A key has at most one timer for each
/// time and domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Timer {
    /// When it is due.
    pub time: Timestamp,
    /// By which time.
    pub domain: TimeDomain,
}

impl Timer {
    /// Due when the watermark reaches `time`: every record before `time` has then come, unless it is late.
    pub fn event_time(time: Timestamp) -> Self {
        Self { time, domain: TimeDomain::Event }
    }

    /// Due when the worker's clock reaches `time`, or when the input ends.
    pub fn processing_time(time: Timestamp) -> Self {
        Self { time, domain: TimeDomain::Processing }
    }

    /// Its collection, and its name there, which sorts as its time does.
    fn place(self) -> (KindId, Bytes) {
        let kind = if self.domain == TimeDomain::Event { EVENT_TIMERS } else { PROCESSING_TIMERS };
        (kind, Bytes::copy_from_slice(&(self.time.as_micros() ^ i64::MIN).to_be_bytes()))
    }

    /// The timer at a place, if that is a timer's.
    pub(super) fn at(kind: KindId, name: &[u8]) -> Option<Self> {
        let time = Timestamp::from_micros(i64::from_be_bytes(name.try_into().ok()?) ^ i64::MIN);
        match kind {
            EVENT_TIMERS => Some(Self::event_time(time)),
            PROCESSING_TIMERS => Some(Self::processing_time(time)),
            _ => None,
        }
    }
}

impl<'a, K, U> Context<'a, K, U> {
    /// The key of the record or timer.
    pub fn key(&self) -> &'a K {
        self.key
    }

    /// The event time of the record or timer, which is also that of whatever is emitted now. For a processing-time
    /// timer it is that of the call that set it, or the step's watermark if that is later. On a stream without
    /// event times it is [`Timestamp::MIN`].
    pub fn event_time(&self) -> Timestamp {
        self.scope.moment.event.stamp.time
    }

    /// How far event time had come at this record or timer. For a record that is its own split's watermark, so it
    /// is the same on every run.
    pub fn watermark(&self) -> Timestamp {
        self.scope.moment.event.watermark
    }

    /// The worker's clock.
    pub fn now(&self) -> Timestamp {
        self.scope.moment.now
    }

    /// Whether the step has been sent all its input. From then on every event-time timer is due, so one that always
    /// sets the next must stop.
    pub fn input_has_ended(&self) -> bool {
        self.scope.moment.input_has_ended
    }

    /// Adds a record to the step's output.
    pub fn emit(&mut self, record: U) {
        self.outputs.main.push(self.scope.moment.event.with(record));
    }

    /// Sets a timer for this key, unless it is set already. One that is overdue fires before the key's next record.
    pub fn set_timer(&mut self, timer: Timer) {
        let ((kind, name), moment) = (timer.place(), &self.scope.moment);
        if self.scope.state.entry(kind, &name).is_some() {
            return;
        }
        let entry = match timer.domain {
            TimeDomain::Event if !moment.is_timed => self.scope.or_fail(Err(Error::failed(
                "it sets an event-time timer on a stream without event times; call `event_time` before it",
            ))),
            TimeDomain::Event => Some(Entry(Some(timer.time.max(self.watermark())), Bytes::new())),
            // Or a heartbeat would keep the job from ending.
            TimeDomain::Processing if moment.clock_has_stopped => None,
            TimeDomain::Processing => {
                self.scope.encode(&self.event_time()).map(|set_at| Entry(Some(timer.time), set_at))
            }
        };
        self.scope.state.put(kind, name, entry);
    }

    /// Cancels a timer of this key, and says whether it was set.
    pub fn cancel_timer(&mut self, timer: Timer) -> bool {
        let (kind, name) = timer.place();
        self.scope.state.put(kind, name, None)
    }
}
