//! How columns follow the event time of their rows.

use std::collections::BTreeMap;
use std::time::Duration;

use redbrook_core::Timestamp;
use redbrook_flow::TimeZone;
use sqlparser::ast::{BinaryOperator, Expr};

use super::{Emitted, Emitter, Fields};
use crate::decode::time_zone;
use crate::expr::Want;
use crate::plan::{Op, Panes};
use crate::problem::Problem;
use crate::query::mistake::Result;
use crate::query::relation::Windows;
use crate::query::scalar::{Column, NOW, Scalar, arguments_of, as_call, bare};
use crate::schema::{Rest, Schema};
use crate::value::{Interval, Value};

pub(super) const MILLISECOND: i64 = 1_000;

/// Only rows that append and have event times have any.
pub(super) type Times = BTreeMap<Column, Timing>;

#[derive(Clone, PartialEq)]
pub(super) enum Timing {
    /// The event time is so many microseconds after it.
    Time { lag: i64 },
    /// The same, for the start or the end of a tumble or a hop. Once the watermark has passed one row, it has passed all
    /// that have the same value here.
    Bound { lag: i64 },
    /// It is a time with this lag, rounded down.
    Bucket { lag: i64, bucket: Bucket },
}

#[derive(Clone, PartialEq)]
pub(super) struct Bucket {
    pub width: Interval,
    /// The start of one.
    pub origin: Timestamp,
    pub zone: Option<TimeZone>,
}

impl Timing {
    pub(super) const EXACT: Self = Self::Time { lag: 0 };

    pub(super) fn lag(&self) -> Option<i64> {
        match *self {
            Self::Time { lag } | Self::Bound { lag } => Some(lag),
            Self::Bucket { .. } => None,
        }
    }
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(super) fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

impl Emitter<'_> {
    pub(super) fn timing(&self, value: &Scalar, times: &Times) -> Option<Timing> {
        match value.as_column() {
            Some(column) => times.get(&column).cloned(),
            None => self.bucket(value, times).or_else(|| Some(Timing::Time { lag: self.lag(value, times)? })),
        }
    }

    /// That of a time column, with any fixed intervals added to it.
    pub(super) fn lag(&self, value: &Scalar, times: &Times) -> Option<i64> {
        let (base, shift) = self.shifted(value);
        times.get(&base.as_column()?)?.lag()?.checked_sub(shift)
    }

    /// Takes `at + interval '1 hour'` apart into `at` and the microseconds.
    pub(super) fn shifted(&self, value: &Scalar) -> (Scalar, i64) {
        let fixed = |tree: &Expr| match self.constant(&value.part(tree))? {
            Value::Interval(interval) if interval.months == 0 => i64::try_from(interval.exact_micros()).ok(),
            _ => None,
        };
        let (mut base, mut shift) = (value.tree(), 0_i64);
        while let Expr::BinaryOp { left, op, right } = bare(base) {
            let step = match op {
                BinaryOperator::Plus => {
                    fixed(right).map(|by| (left, by)).or_else(|| Some((right, fixed(left)?)))
                }
                BinaryOperator::Minus => fixed(right).and_then(i64::checked_neg).map(|by| (left, by)),
                _ => None,
            };
            let Some((rest, total)) = step.and_then(|(rest, by)| Some((rest, shift.checked_add(by)?))) else {
                break;
            };
            (base, shift) = (rest, total);
        }
        (value.part(base), shift)
    }

    pub(super) fn constant(&self, value: &Scalar) -> Option<Value> {
        let compiled = value
            .columns()
            .is_empty()
            .then(|| self.compile_in(value, &Fields::new(), &Schema::new(Rest::Nothing), None));
        compiled?.ok()?.constant().cloned()
    }

    /// For `date_trunc` and `time_bucket` of a time that has a lag.
    fn bucket(&self, value: &Scalar, times: &Times) -> Option<Timing> {
        let (name, call) = as_call(value.tree())?;
        let arguments = Vec::from_iter(arguments_of(call)?.into_iter().map(|tree| value.part(tree)));
        let [width, time, more @ ..] = &arguments[..] else { return None };
        let lag = self.lag(time, times)?;
        let (width, zone) =
            match (name, self.constant(width)?, more.first().map(|third| self.constant(third))) {
                ("date_trunc" | "datetrunc", Value::String(unit), None) => {
                    (Interval::unit(&unit.to_lowercase())?, None)
                }
                ("date_trunc" | "datetrunc", Value::String(unit), Some(Some(Value::String(zone)))) => {
                    let day = Interval::unit(&unit.to_lowercase())
                        .filter(|unit| Some(*unit) == Interval::unit("day") && lag == 0);
                    (day?, Some(time_zone(&zone).ok()?))
                }
                ("time_bucket" | "date_bin", Value::Interval(width), _) => (width, None),
                ("time_bucket" | "date_bin", Value::String(width), _) => (Interval::parse(&width)?, None),
                _ => return None,
            };
        let epoch = Scalar::made("timestamp '1970-01-01 00:00:00'", &[], value.place);
        let first =
            value.try_replace::<()>(&mut |tree| Ok((bare(tree) == time.tree()).then(|| epoch.operand())));
        let Value::Timestamp(origin) = self.constant(&first.ok()?)? else { return None };
        let origin = if zone.is_some() { Timestamp::from_micros(0) } else { origin };
        let is_whole =
            width.exact_micros() % i128::from(MILLISECOND) == 0 && origin.as_micros() % MILLISECOND == 0;
        is_whole.then_some(Timing::Bucket { lag, bucket: Bucket { width, origin, zone } })
    }

    /// Gives each row its windows' bounds. If those follow event time, the row gets the time at which its window closes.
    pub(super) fn panes(&mut self, mut rows: Emitted, windows: &Windows) -> Result<Emitted> {
        let Windows { time, size, bounds: [start, end], place, .. } = windows;
        let Some(every) = windows.every.filter(|_| time.call_among(&NOW).is_none()) else {
            let what = if windows.every.is_some() { "a window by the clock" } else { "a session" };
            let help = "group by `window_start` or `window_end` in the same `select`, and with `now()` as the time only on a \
                        table that only appends; only the outputs and `having` can read its bounds";
            return Err(Problem::new(format!("{what} cannot be used like this")).help(help).near(*place));
        };
        let compiled =
            self.compile(time, &rows)?.expect(Want::Timestamp).map_err(|problem| time.blame(problem))?;
        let bounds = [*start, *end].map(|bound| self.name(bound, &mut rows.fields));
        let lag = self.lag(time, &rows.times);
        rows =
            self.then(Op::Panes(Panes { time: compiled.into(), size: *size, every, bounds }), rows, *place)?;
        let Some(more) = lag.map(|lag| lag.max(0)) else { return Ok(rows) };
        rows = self.postpone(rows, &Scalar::of(*end, *place), more)?;
        let lags = [(*start, micros(*size).saturating_add(more - 1)), (*end, more - 1)];
        rows.times = lags.map(|(bound, lag)| (bound, Timing::Bound { lag })).into();
        Ok(rows)
    }

    /// Gives each row the last microsecond before `end`, and `more` of them, as its event time.
    pub(super) fn postpone(&mut self, rows: Emitted, end: &Scalar, more: i64) -> Result<Emitted> {
        let op = Op::Postpone(self.compile(end, &rows)?.into(), duration(more));
        Ok(Emitted { times: Times::new(), ..self.then(op, rows, end.place)? })
    }
}
