//! `window`: aggregates for each key and stretch of time.

use redbrook_flow::Hopping;
use redbrook_flow::trigger::Every;
use redbrook_sql::decode::time_zone;
use redbrook_sql::plan::{Op, Properties, Window, WindowKind};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::bind::require_time;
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
    by: projection::Model,
    #[serde(default)]
    aggregate: Entries<Spanned<String>>,
    zone: Option<Spanned<String>>,
    offset: Option<Spanned<Duration>>,
    clock: Option<Spanned<Clock>>,
    allowed_lateness: Option<Spanned<Duration>>,
    emit: Option<Spanned<Emit>>,
    timing: Option<Spanned<SmolStr>>,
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
struct Emit {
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

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    let kind = model.kind()?;
    model.refuse_idle_options(&kind)?;
    let by_event_time = kind.has_bounds() && !model.by_clock();
    if by_event_time {
        require_time(input, "a window")?;
    }
    let emit = model.emit.as_ref().map(|emit| emit.check(|emit| emit.trigger(by_event_time))).transpose()?;
    let own = kind.fields(model.timing.as_deref().cloned());
    let grouping = projection::grouping(&model.by, &own, &model.aggregate, &input.schema)?;
    Ok(Op::Window(Window { kind, by_clock: model.by_clock(), lateness: model.lateness(), emit, grouping }))
}

impl Model {
    fn kind(&self) -> Result<WindowKind, Problem> {
        let (size, every) = match (&self.tumble, &self.hop, &self.session, &self.count) {
            (Some(size), None, None, None) => {
                let size = length(size, "a window's length")?;
                (size, size)
            }
            (None, Some(hop), None, None) => hop.lengths()?,
            (None, None, Some(gap), None) => {
                return Ok(WindowKind::Session { gap: length(gap, "a session's gap")? });
            }
            (None, None, None, Some(records)) => return Ok(WindowKind::Count(count(records)?)),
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
        Ok(WindowKind::Hop { size, every, offset: offset.unwrap_or_default(), zone })
    }

    fn by_clock(&self) -> bool {
        self.clock.as_deref() == Some(&Clock::Processing)
    }

    fn lateness(&self) -> std::time::Duration {
        self.allowed_lateness.as_ref().map(|lateness| lateness.0).unwrap_or_default()
    }

    /// Refuses an option that would do nothing for this kind of window.
    fn refuse_idle_options(&self, kind: &WindowKind) -> Result<(), Problem> {
        if !matches!(kind, WindowKind::Hop { .. }) {
            refuse(&self.zone, "only `tumble` and `hop` are aligned to a `zone`", "remove it")?;
            refuse(&self.offset, "only `tumble` and `hop` have an `offset`", "remove it")?;
        }
        let lateness = &self.allowed_lateness;
        match kind {
            WindowKind::Count(_) => {
                refuse(&self.clock, "a count window goes by no `clock`", "remove it")?;
                refuse(lateness, "no record is late for a count window", "remove `allowed_lateness`")
            }
            _ if self.by_clock() => {
                refuse(lateness, "no record is late with `clock: processing`", "remove `allowed_lateness`")
            }
            WindowKind::Session { .. } => {
                refuse(lateness, "a session cannot allow lateness", "give the source a longer `max_delay`")
            }
            WindowKind::Hop { .. } => Ok(()),
        }
    }
}

impl Hop {
    /// The `size`, and `every`.
    fn lengths(&self) -> Result<(std::time::Duration, std::time::Duration), Problem> {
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
        Ok((size, every))
    }
}

impl Emit {
    fn trigger(&self, window_has_event_time: bool) -> Result<Every, Problem> {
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
