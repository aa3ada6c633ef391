//! A window step's options.

mod steps;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::late::LateRoute;
use super::stream::{KeyedStream, Stream};
use crate::aggregate::{self, Aggregate};
use crate::data::{Data, Key};
use crate::operators::window::general::Rules;
use crate::operators::window::records::WholeWindow;
use crate::operators::window::trigger::{Every, Trigger};
use crate::operators::window::windows::Cut;
use crate::operators::window::{Windowed, Windows};
use crate::ttl::TimeDomain;

/// A keyed stream cut into windows, waiting to be told what to make of each. `G` is its trigger, if it has one.
#[must_use = "windows do nothing until they are aggregated"]
pub struct WindowedStream<K, T, G = Every> {
    keyed: KeyedStream<K, T>,
    windows: Windows<T>,
    clock: TimeDomain,
    lateness: Duration,
    late: LateRoute<T>,
    trigger: Option<G>,
}

impl<K: Key, T: Serialize + Send + 'static> KeyedStream<K, T> {
    /// Cuts each key's records into windows: [`Tumbling`](crate::Tumbling), [`Hopping`](crate::Hopping), or any of
    /// [`Windows`].
    pub fn window(self, windows: impl Into<Windows<T>>) -> WindowedStream<K, T> {
        WindowedStream {
            keyed: self,
            windows: windows.into(),
            clock: TimeDomain::Event,
            lateness: Duration::ZERO,
            late: None,
            trigger: None,
        }
    }
}

impl<K: Key, T: Serialize + Send + 'static> WindowedStream<K, T> {
    /// Also gives results when `trigger` asks, before a window's end.
    pub fn trigger<G: Trigger<T>>(self, trigger: G) -> WindowedStream<K, T, G> {
        let Self { keyed, windows, clock, lateness, late, trigger: earlier } = self;
        if earlier.is_some() {
            keyed.stream.refuse("a window is given two triggers; give it one, such as with `or_records`");
        }
        WindowedStream { keyed, windows, clock, lateness, late, trigger: Some(trigger) }
    }
}

impl<K: Key, T: Serialize + Send + 'static, G: Trigger<T>> WindowedStream<K, T, G> {
    /// Goes by the worker's clock when a record reaches the window, instead of by its event time. No record is
    /// late, results have no event time, and another run may cut the windows elsewhere.
    pub fn processing_time(self) -> Self {
        Self { clock: TimeDomain::Processing, ..self }
    }

    /// Keeps each window until the watermark is this far past its end. Each record that comes in that time gives
    /// an [update](crate::Timing::Update). Later steps wait as long for their watermark.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Hands late records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }

    /// Gives the aggregate of each window.
    pub fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<Windowed<K, A::Output>> {
        if let Err(mistake) = aggregate.check() {
            self.keyed.stream.refuse(mistake);
        }
        let cut = self.check().unwrap_or_else(|mistake| {
            self.keyed.stream.refuse(mistake);
            Cut::Global
        });
        let Self { keyed, windows, clock, lateness, late, trigger } = self;
        let rules = Rules { cut, clock, lateness, aggregate: Arc::new(aggregate), trigger };
        steps::add(keyed, Arc::new(rules), windows.assigner, late)
    }

    /// Combines each window's records into one, two at a time and in any order.
    pub fn reduce(self, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Stream<Windowed<K, T>>
    where
        T: Data + Clone,
    {
        self.aggregate(aggregate::Mapped {
            aggregate: aggregate::reduce(combine),
            map: |reduced: Option<T>| reduced.ok_or_else(|| "there is no record to reduce".into()),
        })
    }

    /// Gives what `f` makes of all of a window's records, in the order of their [stamps](crate::Stamp). It keeps
    /// every record until then, so prefer an aggregate where there is one.
    pub fn apply<V: Send + 'static>(
        self,
        f: impl Fn(Vec<T>) -> V + Send + Sync + 'static,
    ) -> Stream<Windowed<K, V>>
    where
        T: Data + Clone,
    {
        self.aggregate(WholeWindow(f))
    }

    /// Refuses every setting that would have no effect, or no meaning.
    fn check(&self) -> Result<Cut, String> {
        let cut = self.windows.cut.clone()?;
        self.trigger.iter().try_for_each(G::check).map_err(|mistake| mistake.to_string())?;
        let by_clock = self.clock == TimeDomain::Processing;
        let orders_by_event_time =
            self.trigger.as_ref().is_some_and(|trigger| trigger.clock() == TimeDomain::Event);
        if orders_by_event_time {
            self.keyed.stream.require_event_time("a trigger by event time");
        }
        let mistake = if by_clock && (!cut.has_bounds() || self.windows.assigner.is_some()) {
            "only tumbling and hopping windows, and sessions with a fixed gap, can go by processing time"
        } else if (by_clock || !cut.has_bounds()) && (self.late.is_some() || !self.lateness.is_zero()) {
            "no record is late for a count, global or processing-time window; remove `allowed_lateness` and \
             `late_records`"
        } else if matches!(cut, Cut::Sessions(_)) && !self.lateness.is_zero() {
            "a session cannot allow lateness; use a longer max_delay"
        } else if orders_by_event_time && (by_clock || matches!(cut, Cut::Count(_))) {
            "a count or processing-time window takes records as they arrive, so its trigger cannot go by event \
             time; use one by count or processing time"
        } else {
            return Ok(cut);
        };
        Err(mistake.into())
    }
}
