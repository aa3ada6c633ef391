//! A window's options, and which of them go together.

use redbrook_flow::Hopping;
use redbrook_flow::trigger::Every;
use redbrook_sql::decode::time_zone;
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Cut;
use crate::duration::Duration;
use crate::projection;
use crate::yaml::{Entries, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    tumble: Option<Spanned<Duration>>,
    hop: Option<Spanned<Hop>>,
    session: Option<Spanned<Duration>>,
    count: Option<Spanned<u64>>,
    #[serde(default)]
    pub(super) by: projection::Model,
    #[serde(default)]
    pub(super) aggregate: Entries<Spanned<String>>,
    zone: Option<Spanned<String>>,
    offset: Option<Spanned<Duration>>,
    clock: Option<Spanned<Clock>>,
    allowed_lateness: Option<Spanned<Duration>>,
    pub(super) emit: Option<Spanned<Emit>>,
    pub(super) timing: Option<Spanned<SmolStr>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct Hop {
    size: Spanned<Duration>,
    every: Spanned<Duration>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(super) struct Emit {
    count: Option<Spanned<u64>>,
    every: Option<Spanned<Duration>>,
    clock: Option<Spanned<Clock>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "clock", rename_all = "snake_case")]
enum Clock {
    Event,
    Processing,
}

impl Model {
    pub(super) fn cut(&self) -> Result<Cut, Problem> {
        let windows = match (&self.tumble, &self.hop, &self.session, &self.count) {
            (Some(size), None, None, None) => {
                let size = length(size, "a window's length")?;
                Hopping::of(size, size)
            }
            (None, Some(hop), None, None) => hop.windows()?,
            (None, None, Some(gap), None) => return Ok(Cut::Sessions(length(gap, "a session's gap")?)),
            (None, None, None, Some(records)) => return Ok(Cut::Count(count(records)?)),
            _ => {
                return Err(Problem::new(
                    "a window has exactly one of `tumble`, `hop`, `session` and `count`",
                )
                .help(
                    "write, say, `tumble: 1h`, `hop: {size: 1h, every: 5m}`, `session: 30m` or `count: 100`",
                ));
            }
        };
        let offset = self.offset.as_ref().filter(|offset| !offset.0.is_zero());
        let offset = offset.map(|offset| length(offset, "an offset")).transpose()?;
        let zone = self.zone.as_ref().map(|zone| zone.check(|name| time_zone(name))).transpose()?;
        Ok(Cut::Aligned(windows.offset(offset.unwrap_or_default()), zone))
    }

    pub(super) fn by_clock(&self) -> bool {
        self.clock.as_deref() == Some(&Clock::Processing)
    }

    pub(super) fn lateness(&self) -> std::time::Duration {
        self.allowed_lateness.as_ref().map(|lateness| lateness.0).unwrap_or_default()
    }

    /// Refuses an option that would do nothing for this kind of window.
    pub(super) fn refuse_idle_options(&self, cut: &Cut) -> Result<(), Problem> {
        if !matches!(cut, Cut::Aligned(..)) {
            refuse(&self.zone, "only `tumble` and `hop` are aligned to a `zone`", "remove it")?;
            refuse(&self.offset, "only `tumble` and `hop` have an `offset`", "remove it")?;
        }
        let lateness = &self.allowed_lateness;
        match cut {
            Cut::Count(_) => {
                refuse(&self.clock, "a count window goes by no `clock`", "remove it")?;
                refuse(lateness, "no record is late for a count window", "remove `allowed_lateness`")
            }
            _ if self.by_clock() => {
                refuse(lateness, "no record is late with `clock: processing`", "remove `allowed_lateness`")
            }
            Cut::Sessions(_) => {
                refuse(lateness, "a session cannot allow lateness", "give the source a longer `max_delay`")
            }
            Cut::Aligned(..) => Ok(()),
        }
    }
}

impl Hop {
    fn windows(&self) -> Result<Hopping, Problem> {
        let (size, every) = (length(&self.size, "a window's length")?, length(&self.every, "`every`")?);
        let most = Hopping::MOST_PANES;
        if every > size {
            let cause = "`every` is longer than `size`, so the records between two windows would be in none";
            return Err(self.every.problem(cause).help("swap them, or shorten `every`"));
        }
        if size > every.saturating_mul(most) {
            let cause = format!("each record would be in more than {most} windows");
            return Err(self.every.problem(cause).help("lengthen `every`, or shorten `size`"));
        }
        Ok(Hopping::of(size, every))
    }
}

impl Emit {
    pub(super) fn trigger(&self, window_has_event_time: bool) -> Result<Every, Problem> {
        let records = self.count.as_ref().map(count).transpose()?;
        let Some(period) = &self.every else {
            refuse(
                &self.clock,
                "this `clock` is for `every`, and `emit` has none",
                "add `every`, or remove it",
            )?;
            return records.map(Every::records).ok_or_else(|| {
                Problem::new("`emit` does not say when")
                    .help("write `emit: {count: 100}` or `emit: {every: 10s}`")
            });
        };
        let period = length(period, "`every`")?;
        let every = match &self.clock {
            Some(clock) if **clock == Clock::Event && !window_has_event_time => {
                let cause = "this window takes records as they arrive, so it cannot emit by event time";
                return Err(clock.problem(cause).help("remove this `clock`"));
            }
            Some(clock) if **clock == Clock::Processing => Every::processing_time(period),
            _ if window_has_event_time => Every::event_time(period),
            _ => Every::processing_time(period),
        };
        Ok(records.map_or(every, |records| every.or_records(records)))
    }
}

fn length(length: &Spanned<Duration>, what: &str) -> Result<std::time::Duration, Problem> {
    if length.0.is_zero() || !length.0.as_micros().is_multiple_of(1000) {
        return Err(length.problem(format!("{what} is at least 1ms, and a whole number of milliseconds")));
    }
    Ok(length.0)
}

fn count(records: &Spanned<u64>) -> Result<u64, Problem> {
    if **records == 0 { Err(records.problem("`count` is at least 1")) } else { Ok(**records) }
}

fn refuse<T>(option: &Option<Spanned<T>>, cause: &str, help: &str) -> Result<(), Problem> {
    option.as_ref().map_or(Ok(()), |option| Err(option.problem(cause).help(help)))
}
