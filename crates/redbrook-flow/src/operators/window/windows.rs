//! The ways to cut a key's records into windows.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::Timestamp;

use super::grid::{self, Grid};
use super::{MOST_PANES, Span};

/// How a key's records are cut into windows. [`Tumbling`](super::Tumbling) and [`Hopping`](super::Hopping) convert
/// into it.
#[must_use]
pub struct Windows<T> {
    /// Or the mistake in it, which the job reports before anything runs.
    pub(crate) cut: Result<Cut, String>,
    /// Gives each record its windows, where they depend on more than its time.
    pub(crate) assigner: Option<Arc<dyn Assigner<T>>>,
}

/// What a task must know of its windows.
#[derive(Clone)]
pub(crate) enum Cut {
    Aligned(Grid),
    /// With no gap, an assigner gives each record the session that it would have alone.
    Sessions(Option<Duration>),
    Count(u64),
    Global,
    Assigned,
}

/// Your own rule for which windows of event time a record is in. See [`Windows::assigned_by`].
pub trait Assigner<T>: Send + Sync + 'static {
    /// The windows of a record whose event time is `time`. A record with none is left out, as by a filter. It is
    /// rejected if one of them does not hold `time`, or if there are over 10,000.
    fn windows(&self, record: &T, time: Timestamp) -> Vec<Range<Timestamp>>;
}

impl<T> Windows<T> {
    /// Sessions: records at most `gap` apart share one, which ends one gap after its last.
    pub fn sessions(gap: Duration) -> Self {
        Self { cut: grid::length("gap", gap).map(|_| Cut::Sessions(Some(gap))), assigner: None }
    }

    /// Sessions in which each record says how long to wait for the next. One whose gap is zero is rejected.
    pub fn sessions_by(gap: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        Self { cut: Ok(Cut::Sessions(None)), assigner: Some(Arc::new(Gap(gap))) }
    }

    /// A window for every so many of a key's records, in source order. The end of input closes the last one,
    /// however few it has. Results have no event time.
    pub fn count(records: u64) -> Self {
        let cut = (records > 0).then_some(Cut::Count(records));
        Self { cut: cut.ok_or_else(|| "a window's count is 0; it must be at least 1".into()), assigner: None }
    }

    /// One window for each key, which only a trigger or the end of input closes. Results have no event time.
    pub fn global() -> Self {
        Self { cut: Ok(Cut::Global), assigner: None }
    }

    /// Windows of your own, such as calendar months.
    pub fn assigned_by(assigner: impl Assigner<T>) -> Self {
        Self { cut: Ok(Cut::Assigned), assigner: Some(Arc::new(assigner)) }
    }

    pub(crate) fn aligned(grid: Result<Grid, String>) -> Self {
        Self { cut: grid.map(Cut::Aligned), assigner: None }
    }
}

impl Cut {
    /// Whether its windows start and end at a time.
    pub(crate) fn has_bounds(&self) -> bool {
        !matches!(self, Self::Count(_) | Self::Global)
    }

    /// Adds the windows of a record, unless they are an assigner's to give.
    pub(crate) fn add_windows_of(&self, time: Timestamp, windows: &mut Vec<Span>) {
        match self {
            Self::Aligned(grid) => {
                let slice = grid.slice_of(time);
                windows.extend((slice.0..=slice.1).map(|window| grid.span_of(window)));
            }
            Self::Sessions(Some(gap)) => windows.push(Span(time, time + *gap)),
            Self::Count(_) | Self::Global => windows.push(Span::ALL_TIME),
            Self::Sessions(None) | Self::Assigned => {}
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Aligned(grid) => grid.to_string(),
            Self::Sessions(Some(gap)) => format!("session {}ms", gap.as_millis()),
            Self::Sessions(None) => "session".into(),
            Self::Count(records) => format!("count {records}"),
            Self::Global => "global".into(),
            Self::Assigned => "assigned".into(),
        }
    }
}

/// What `assigner` gives a record, checked, and each window once.
pub(crate) fn assign<T: 'static>(
    assigner: &dyn Assigner<T>,
    record: &T,
    time: Timestamp,
) -> Result<Vec<Span>, String> {
    let mut windows = assigner.windows(record, time);
    windows.sort_unstable_by_key(|window| (window.start, window.end));
    windows.dedup();
    if windows.len() > MOST_PANES {
        return Err(format!("it is given {} windows, and the most is {MOST_PANES}", windows.len()));
    }
    let checked = |window: Range<Timestamp>| match window.contains(&time) {
        true => Ok(Span(window.start, window.end)),
        false => Err(format!("it is given the window {window:?}, which must hold its time, {time}")),
    };
    windows.into_iter().map(checked).collect()
}

struct Gap<F>(F);

impl<T, F: Fn(&T) -> Duration + Send + Sync + 'static> Assigner<T> for Gap<F> {
    fn windows(&self, record: &T, time: Timestamp) -> Vec<Range<Timestamp>> {
        Vec::from_iter([time..time + self.0(record)])
    }
}
