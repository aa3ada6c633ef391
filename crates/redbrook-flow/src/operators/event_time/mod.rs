//! Gives records their event times, and each split its watermark.

mod leaps;
mod pool;

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Result, Timestamp};
use serde::{Deserialize, Serialize};

use self::leaps::Leaps;
use self::pool::PoolTimes;
pub(crate) use self::pool::SPLITS_TABLE;
use super::contract::{Operator, Turn};
use crate::data::Data;
use crate::event::Event;
use crate::frontier::Frontier;
use crate::state::{Cell, Table};

/// Works out a split's watermark from its records.
///
/// ```
/// # use redbrook_core::Timestamp;
/// # use redbrook_flow::Watermarks;
/// struct Reading { all_sent_before: Option<Timestamp> }
///
/// /// Believes only what the sender says.
/// struct Announced;
///
/// impl Watermarks<Reading> for Announced {
///     type State = ();
///
///     fn after(&self, _: &mut (), reading: &Reading, _: Timestamp) -> Option<Timestamp> {
///         reading.all_sent_before
///     }
/// }
/// ```
pub trait Watermarks<T>: Send + Sync + 'static {
    /// What it remembers of one split. It is committed with the split's position.
    type State: Data + Default;

    /// The watermark after a record with this event time, if it has one to offer. The highest so far counts. For a
    /// time that is ahead of the clock, it is given the clock's.
    fn after(&self, state: &mut Self::State, record: &T, time: Timestamp) -> Option<Timestamp>;
}

/// The usual [`Watermarks`]: a record may come this much later than one that is newer. Zero means ascending times.
#[derive(Clone, Copy, Debug, Default)]
pub struct MaxDelay(pub Duration);

impl<T> Watermarks<T> for MaxDelay {
    type State = ();

    #[inline]
    fn after(&self, (): &mut (), _: &T, time: Timestamp) -> Option<Timestamp> {
        Some(time - self.0)
    }
}

pub(crate) type TimeOf<T> = Box<dyn Fn(&mut T, Timestamp) -> Result<Timestamp, Cause> + Send + Sync>;

/// Where event times come from and how watermarks follow them, for [`Stream::event_time_with`](crate::Stream::event_time_with).
#[must_use]
pub struct EventTime<T, W = MaxDelay> {
    /// `None` takes the broker's time.
    pub(crate) time_of: Option<TimeOf<T>>,
    watermarks: W,
    pub(crate) max_delay: Duration,
    max_ahead: Duration,
    keeps_future: bool,
    pub(crate) idle_after: Duration,
    advance_when_idle: bool,
}

impl<T> EventTime<T> {
    /// Takes the time from the record.
    pub fn new(time_of: impl Fn(&T) -> Timestamp + Send + Sync + 'static) -> Self {
        Self::try_new(move |record| Ok::<_, Cause>(time_of(record)))
    }

    /// Takes the time from the record, or rejects it.
    pub fn try_new<E: Into<Cause>>(
        time_of: impl Fn(&T) -> Result<Timestamp, E> + Send + Sync + 'static,
    ) -> Self {
        Self::try_with_watermark(move |record: &mut T, _| time_of(record))
    }

    /// Like [`try_new`](Self::try_new), for a time that only the records before it can settle, such as a local time in
    /// the hour that the clocks repeat. `time_of` also gets the split's watermark, and may write the time into the record.
    pub fn try_with_watermark<E: Into<Cause>>(
        time_of: impl Fn(&mut T, Timestamp) -> Result<Timestamp, E> + Send + Sync + 'static,
    ) -> Self {
        Self {
            time_of: Some(Box::new(move |record, watermark| time_of(record, watermark).map_err(Into::into))),
            ..Self::of_message()
        }
    }

    /// Takes the time at which the broker received the record.
    pub fn of_message() -> Self {
        Self {
            time_of: None,
            watermarks: MaxDelay::default(),
            max_delay: Duration::ZERO,
            max_ahead: Duration::from_secs(86_400),
            keeps_future: false,
            idle_after: Duration::from_secs(60),
            advance_when_idle: false,
        }
    }

    /// How far a record may lag behind the newest one of its split. The default is zero: times ascend.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { watermarks: MaxDelay(max_delay), max_delay, ..self }
    }

    /// Uses your own rule for watermarks.
    pub fn watermarks<W: Watermarks<T>>(self, watermarks: W) -> EventTime<T, W> {
        let Self { time_of, max_delay, max_ahead, keeps_future, idle_after, advance_when_idle, .. } = self;
        EventTime { time_of, watermarks, max_delay, max_ahead, keeps_future, idle_after, advance_when_idle }
    }
}

impl<T, W> EventTime<T, W> {
    /// Keeps one wrong date from closing every window. A record further ahead of the clock than this is rejected, and one
    /// this far beyond the others of its split moves the watermark only once the next confirms it. The default is a day.
    pub fn max_ahead(self, max_ahead: Duration) -> Self {
        Self { max_ahead, ..self }
    }

    /// Passes on the records that [`max_ahead`](Self::max_ahead) would reject. The watermark is guarded as before.
    #[doc(hidden)]
    pub fn keep_future(self) -> Self {
        Self { keeps_future: true, ..self }
    }

    /// A split that is read to its end and silent for this long stops holding the others back. The default is a
    /// minute.
    pub fn idle_after(self, idle_after: Duration) -> Self {
        Self { idle_after, ..self }
    }

    /// Whether, with every split idle, the watermark follows the clock (less `max_delay`), so that the last
    /// window closes.
    pub fn advance_when_idle(self, advance_when_idle: bool) -> Self {
        Self { advance_when_idle, ..self }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct SplitTime<S> {
    frontier: Frontier,
    generator: S,
    #[serde(default)]
    leaps: Leaps,
    /// When the split was first found at its end after its last record, in this run or an earlier one.
    #[serde(default)]
    silent_since: Option<Timestamp>,
}

impl<S> SplitTime<S> {
    /// Time went on while the split was idle. By catching up, it finds its own late records.
    fn wake(&mut self, job_watermark: Timestamp) {
        self.frontier = Frontier { watermark: self.frontier.watermark.max(job_watermark), idle: false };
    }

    /// Passes on the records of this turn, which are all this split's.
    fn assign<T, W>(&mut self, rules: &EventTime<T, W>, turn: &mut Turn<'_>) -> Result<()>
    where
        T: Serialize + Send + 'static,
        W: Watermarks<T, State = S>,
    {
        let (now, latest) = (turn.task.now, turn.task.now + rules.max_ahead);
        let SplitTime { frontier, generator, leaps, silent_since } = self;
        *silent_since = None;
        let mut leaps = leaps.at(now, rules.max_ahead, frontier.watermark);
        let watermark_now = &mut frontier.watermark;
        turn.pass_on(|Event { stamp, watermark, value }: &mut Event<T>| {
            let time =
                rules.time_of.as_ref().map_or(Ok(stamp.time), |time_of| time_of(value, *watermark_now))?;
            if time > latest && !rules.keeps_future {
                return Err(
                    format!("its time, {time}, is further ahead of the clock than max_ahead allows").into()
                );
            }
            *watermark_now = leaps.confirmed_by(time).max(*watermark_now);
            (stamp.time, *watermark) = (time, *watermark_now);
            let offer = rules.watermarks.after(generator, value, time.min(now)).unwrap_or(Timestamp::MIN);
            *watermark_now = leaps.believe(time, offer.min(Frontier::LAST_WATERMARK)).max(*watermark_now);
            Ok(true)
        })
    }

    /// Notes that the split is read to its end, and says since when it has been.
    fn rest(&mut self, now: Timestamp) -> Timestamp {
        if self.leaps.has_lone_time(now) {
            self.frontier.watermark = self.leaps.accept().max(self.frontier.watermark);
        }
        *self.silent_since.get_or_insert(now)
    }
}

pub(crate) struct Assign<T, W: Watermarks<T>> {
    rules: Arc<EventTime<T, W>>,
    /// In a task that reads one split.
    split: Cell<SplitTime<W::State>>,
    /// In one that reads a pool.
    pool: PoolTimes<W::State>,
    /// Since when this task has seen the split at its end with no record, without a break.
    quiet_since: Option<Timestamp>,
    /// When the watermark last followed the clock, and to what time.
    followed_clock: Option<(Timestamp, Timestamp)>,
}

impl<T: Serialize + Send + 'static, W: Watermarks<T>> Operator for Assign<T, W> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if let Some(mut link) = turn.task.pool.take() {
            let outcome = self.pool.run(&self.rules, turn, &mut link);
            turn.task.pool = Some(link);
            return outcome;
        }
        let input = turn.inputs[0].frontier;
        let has_records = turn.inputs[0].records.is_some();
        if has_records || !input.idle {
            self.wake(turn);
        }
        if has_records {
            self.split.get_mut().assign(&self.rules, turn)?;
        }
        if !input.has_ended() {
            turn.requests.frontier = if input.idle { self.rest(turn) } else { self.split.get().frontier };
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let [splits, whole] = self.pool.tables();
        vec![&mut self.split, splits, whole]
    }

    fn restored(&mut self) -> Result<()> {
        self.pool.restored();
        Ok(())
    }
}

impl<T: Serialize + Send + 'static, W: Watermarks<T>> Assign<T, W> {
    pub(crate) fn new(rules: Arc<EventTime<T, W>>) -> Self {
        Self {
            rules,
            split: Cell::default(),
            pool: PoolTimes::default(),
            quiet_since: None,
            followed_clock: None,
        }
    }

    fn wake(&mut self, turn: &Turn<'_>) {
        (self.quiet_since, self.followed_clock) = (None, None);
        if self.split.get().frontier.idle {
            self.split.get_mut().wake(turn.task.job_watermark);
        }
    }

    /// The frontier of a split that is read to its end.
    fn rest(&mut self, turn: &mut Turn<'_>) -> Frontier {
        let (now, rules) = (turn.task.now, &*self.rules);
        let silent_until = turn.task.silent_until.min(now);
        let idle_at = *self.quiet_since.get_or_insert(now) + rules.idle_after;
        let silent_since =
            self.split.get().silent_since.filter(|_| !self.split.get().leaps.has_lone_time(now));
        let silent_since = silent_since.unwrap_or_else(|| self.split.get_mut().rest(now));
        // A run that only catches up is never there for long, so it goes by what earlier runs saw.
        if turn.task.has_caught_up && silent_since + rules.idle_after <= silent_until {
            if !self.split.get().frontier.idle {
                self.split.get_mut().frontier.idle = true;
            }
        } else if !self.split.get().frontier.idle {
            // Only a task that has just found nothing to read may conclude that the split is silent.
            if silent_until < idle_at || !turn.task.is_dry {
                // If only the source's word is missing, that comes with a turn of its own.
                if now < idle_at || silent_until >= idle_at {
                    turn.wake_at(idle_at);
                }
                return self.split.get().frontier;
            }
            self.split.get_mut().frontier.idle = true;
        }
        let mut frontier = self.split.get().frontier;
        if rules.advance_when_idle {
            let pace = rules.idle_after.clamp(Duration::from_millis(100), Duration::from_secs(1));
            let held = self.followed_clock.filter(|&(at, _)| now < at + pace || !turn.task.is_dry);
            let (at, followed) = *self.followed_clock.insert(held.unwrap_or((now, silent_until)));
            frontier.watermark = frontier.watermark.max(followed - rules.max_delay);
            turn.wake_at(at + pace);
        }
        frontier
    }
}
