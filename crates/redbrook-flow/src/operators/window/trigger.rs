//! Triggers: results before a window's end.
//!
//! A window always gives a result at its end. A trigger adds early ones, or closes the window sooner.

use std::time::Duration;

use redbrook_core::{Cause, Timestamp};

use super::grid;
use crate::data::Data;
use crate::ttl::TimeDomain;

/// Decides, for each window of each key, when to give a result before its end.
///
/// ```
/// # use redbrook_core::Timestamp;
/// use redbrook_flow::trigger::{Action, Trigger};
///
/// struct Line { cents: u64 }
///
/// /// Closes a window as soon as it holds this much.
/// struct Budget(u64);
///
/// impl Trigger<Line> for Budget {
///     type Signal = u64;
///     type State = u64;
///
///     fn signal(&self, line: &Line) -> u64 { line.cents }
///
///     fn on_record(&self, spent: &mut u64, cents: &u64, _: Timestamp) -> Action {
///         *spent += cents;
///         if *spent >= self.0 { Action::Close } else { Action::Wait }
///     }
///
///     fn merge(&self, spent: &mut u64, other: u64) { *spent += other }
/// }
/// ```
pub trait Trigger<T>: Send + Sync + 'static {
    /// What it needs to know of a record. Only this crosses the shuffle for it.
    type Signal: Data;
    /// What it remembers of one window.
    type State: Data + Default;

    /// Takes from a record what [`on_record`](Self::on_record) needs.
    fn signal(&self, record: &T) -> Self::Signal;

    /// Called when a record has been added to the window. `now` is by the trigger's [`clock`](Self::clock).
    fn on_record(&self, state: &mut Self::State, signal: &Self::Signal, now: Timestamp) -> Action;

    /// Takes over the state of another session, when a record joins two.
    fn merge(&self, state: &mut Self::State, other: Self::State);

    /// The time that it goes by. By processing time, the default, records reach the window as they arrive.
    ///
    /// By event time they wait for the watermark to pass them, and reach it in the order of their times, so every
    /// run gives the same results. One that was behind its split's watermark takes its turn at that watermark.
    fn clock(&self) -> TimeDomain {
        TimeDomain::Processing
    }

    /// When to call [`on_alarm`](Self::on_alarm), if the window is still open by then. It is asked after each
    /// record, and each answer replaces the last. An alarm rings once.
    fn alarm(&self, _state: &Self::State) -> Option<Timestamp> {
        None
    }

    /// Called when the alarm rings.
    fn on_alarm(&self, _state: &mut Self::State) -> Action {
        Action::Fire
    }

    /// Finds a mistake in its settings, for the job to report before anything runs.
    fn check(&self) -> Result<(), Cause> {
        Ok(())
    }
}

/// What a [`Trigger`] wants done with a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing.
    Wait,
    /// Give an early result, and keep the window.
    Fire,
    /// Give its on-time result now, and forget the window. The next record starts it afresh.
    Close,
}

/// The usual [`Trigger`]: a result every so many records, or every so often while records come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Every {
    records: Option<u64>,
    period: Option<Duration>,
    clock: TimeDomain,
    action: Action,
}

impl Every {
    const NEVER: Self =
        Self { records: None, period: None, clock: TimeDomain::Processing, action: Action::Fire };

    /// Whenever so many records have come since the last result.
    pub const fn records(records: u64) -> Self {
        Self::NEVER.or_records(records)
    }

    /// At each multiple of `period` in event time, with the records before it, if there are new ones.
    pub const fn event_time(period: Duration) -> Self {
        Self { period: Some(period), clock: TimeDomain::Event, ..Self::NEVER }
    }

    /// At each multiple of `period` on the worker's clock, if there are new records.
    pub const fn processing_time(period: Duration) -> Self {
        Self { period: Some(period), ..Self::NEVER }
    }

    /// Also whenever so many records have come since the last result.
    pub const fn or_records(self, records: u64) -> Self {
        Self { records: Some(records), ..self }
    }

    /// [Closes](Action::Close) the window each time, so that every record is in one result only.
    pub const fn closing(self) -> Self {
        Self { action: Action::Close, ..self }
    }

    fn act(&self, state: &mut (u64, Option<Timestamp>)) -> Action {
        *state = (0, None);
        self.action
    }
}

impl<T> Trigger<T> for Every {
    type Signal = ();
    /// The number of records since the last result, and when the next is due.
    type State = (u64, Option<Timestamp>);

    fn signal(&self, _: &T) {}

    fn on_record(&self, state: &mut Self::State, (): &(), now: Timestamp) -> Action {
        let (records, due) = state;
        *records += 1;
        if self.records.is_some_and(|enough| *records >= enough) {
            return self.act(state);
        }
        if let (None, Some(period)) = (&due, self.period) {
            let into_period = now.as_micros().checked_rem_euclid(period.as_micros() as i64).unwrap_or(0);
            *due = Some(now + (period - Duration::from_micros(into_period as u64)));
        }
        Action::Wait
    }

    fn merge(&self, (records, due): &mut Self::State, other: Self::State) {
        *records += other.0;
        *due = due.iter().copied().chain(other.1).min();
    }

    fn clock(&self) -> TimeDomain {
        self.clock
    }

    fn alarm(&self, (_, due): &Self::State) -> Option<Timestamp> {
        *due
    }

    fn on_alarm(&self, state: &mut Self::State) -> Action {
        self.act(state)
    }

    fn check(&self) -> Result<(), Cause> {
        if self.records == Some(0) {
            return Err("a trigger's count is 0; it must be at least 1".into());
        }
        Ok(self.period.map(|period| grid::length("trigger period", period)).transpose().map(drop)?)
    }
}
