//! Frames: the rows around a row from which its result is made.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use redbrook_flow::ordered::{Changed, Partition};
use sqlparser::ast::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::{Item, constant};
use crate::expr::Expression;
use crate::plan::Order;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Interval, Numbers, Value};

#[derive(Clone)]
pub(super) struct Frame {
    start: Bound,
    end: Bound,
}

#[derive(Clone)]
enum Bound {
    Unbounded,
    /// The row so many after the current one.
    Rows(isize),
    /// The current row's first or last peer.
    Peers,
    Range(Offset),
}

/// A distance in the one value that rows are ordered by.
#[derive(Clone)]
struct Offset {
    /// A number or an interval, which is not negative.
    amount: Value,
    is_following: bool,
    is_descending: bool,
}

impl Frame {
    pub(super) fn compile(frame: Option<&WindowFrame>, order: &[Order]) -> Result<Self, Problem> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let default = WindowFrame::default();
        let WindowFrame { units, start_bound, end_bound } = frame.unwrap_or(&default);
        let end_bound = end_bound.as_ref().unwrap_or(&CurrentRow);
        if *units == WindowFrameUnits::Groups {
            return Err(Problem::new("`groups` frames are not supported")
                .help("use `rows` or `range`; a `range` over a subquery's `dense_rank()` counts groups")
                .about("groups"));
        }
        if let (Following(None), _)
        | (_, Preceding(None))
        | (CurrentRow | Following(_), Preceding(_))
        | (Following(_), CurrentRow) = (start_bound, end_bound)
        {
            return Err(Problem::new("this frame ends before it starts")
                .help("put the earlier bound first, as in `rows between 2 preceding and current row`")
                .about(&units.to_string().to_lowercase()));
        }
        let counts_rows = *units == WindowFrameUnits::Rows;
        let bound = |bound: &WindowFrameBound| match bound {
            Preceding(None) | Following(None) => Ok(Bound::Unbounded),
            CurrentRow if counts_rows => Ok(Bound::Rows(0)),
            // With no order, all rows are peers.
            CurrentRow => Ok(if order.is_empty() { Bound::Unbounded } else { Bound::Peers }),
            Preceding(Some(count)) if counts_rows => rows(count).map(|count| Bound::Rows(-count)),
            Following(Some(count)) if counts_rows => rows(count).map(Bound::Rows),
            Preceding(Some(amount)) => Offset::compile(amount, false, order).map(Bound::Range),
            Following(Some(amount)) => Offset::compile(amount, true, order).map(Bound::Range),
        };
        Ok(Self { start: bound(start_bound)?, end: bound(end_bound)? })
    }

    /// Just the row so many after the current one.
    pub(super) fn of_row(offset: isize) -> Self {
        Self { start: Bound::Rows(offset), end: Bound::Rows(offset) }
    }

    pub(super) fn has_start(&self) -> bool {
        !matches!(self.start, Bound::Unbounded)
    }

    pub(super) fn has_end(&self) -> bool {
        !matches!(self.end, Bound::Unbounded)
    }

    /// Whether each row's frame has all of the last one's.
    pub(super) fn only_grows(&self) -> bool {
        !self.has_start() && !self.end.has_months()
    }

    pub(super) fn ends_before_row(&self) -> bool {
        matches!(self.end, Bound::Rows(..0) | Bound::Range(Offset { is_following: false, .. }))
    }

    pub(super) fn looks_ahead(&self) -> bool {
        matches!(
            self.end,
            Bound::Unbounded | Bound::Rows(1..) | Bound::Range(Offset { is_following: true, .. })
        )
    }

    /// How far it reaches back in an order by time, if that is limited.
    pub(super) fn reach(&self) -> Option<Duration> {
        match &self.start {
            Bound::Peers => Some(Duration::ZERO),
            Bound::Range(Offset { amount: Value::Interval(interval), .. }) => {
                let longest_months = Duration::from_hours(31 * 24) * interval.months.try_into().ok()?;
                Some(longest_months + Duration::from_micros(interval.exact_micros().try_into().ok()?))
            }
            _ => None,
        }
    }

    /// Whether it goes by distances in the value that rows are ordered by.
    pub(super) fn measures(&self) -> bool {
        self.offsets().next().is_some()
    }

    /// Fails for a value from which it cannot measure.
    pub(super) fn check(&self, value: &Value) -> Result<(), Fault> {
        self.offsets().try_for_each(|offset| match (&offset.amount, value) {
            (_, Value::Null) | (Value::Interval(_), Value::Timestamp(_) | Value::Interval(_)) => Ok(()),
            (Value::Interval(_), _) => Err(value.is_not("a timestamp")),
            _ => value.to_f64().map(drop).ok_or_else(|| value.is_not("a number")),
        })
    }

    fn offsets(&self) -> impl Iterator<Item = &Offset> {
        [&self.start, &self.end]
            .into_iter()
            .filter_map(|it| if let Bound::Range(it) = it { Some(it) } else { None })
    }

    pub(super) fn of(&self, rows: &Partition<'_, Item>, index: usize) -> Range<usize> {
        let end = match &self.end {
            Bound::Unbounded => rows.end(),
            Bound::Rows(offset) => (index + 1).saturating_add_signed(*offset).min(rows.end()),
            Bound::Peers => rows.peers(index).end,
            bound => {
                let current = &rows[index];
                rows.partition_point(|row| bound.side_of(row, current, 0).is_le())
            }
        };
        self.start(rows, index, 0).min(end)..end
    }

    /// No frame of a later row starts before this.
    pub(super) fn earliest_start(&self, rows: &Partition<'_, Item>, index: usize) -> usize {
        self.start.leeways().iter().map(|&days| self.start(rows, index, days)).min().unwrap_or(0)
    }

    fn start(&self, rows: &Partition<'_, Item>, index: usize, more_days: i32) -> usize {
        match &self.start {
            Bound::Unbounded => 0,
            Bound::Rows(offset) => index.saturating_add_signed(*offset),
            Bound::Peers => rows.peers(index).start,
            bound => {
                let current = &rows[index];
                rows.partition_point(|row| bound.side_of(row, current, more_days).is_lt())
            }
        }
    }

    /// The rows that have a change between themselves and a bound, or between their bounds. Where the frame is unbounded,
    /// all rows beyond these are affected alike.
    pub(super) fn near(&self, rows: &Partition<'_, Item>, change: &Changed<Item>) -> Range<usize> {
        let mut near: Option<Range<usize>> = None;
        let mut include = |index: usize| {
            near = Some(near.take().map_or(index..index, |near| near.start.min(index)..near.end.max(index)));
        };
        for (bound, is_end) in [(&self.start, false), (&self.end, true)] {
            match bound {
                Bound::Unbounded => {}
                Bound::Rows(offset) => [change.at.start, change.at.end]
                    .into_iter()
                    .flat_map(|at| [at, at.saturating_add_signed(-offset).min(rows.end())])
                    .for_each(&mut include),
                // The first row whose bound has passed the change.
                _ => bound.leeways().iter().for_each(|&days| {
                    include(rows.partition_point(|row| match bound.side_of(&change.row, row, days) {
                        Ordering::Equal => !is_end,
                        side => side.is_gt(),
                    }));
                }),
            }
        }
        near.unwrap_or(change.at.clone())
    }
}

impl Bound {
    fn has_months(&self) -> bool {
        matches!(self, Self::Range(Offset { amount: Value::Interval(interval), .. }) if interval.months != 0)
    }

    /// A month after 23:00 on 30 January is later than one after 01:00 on the 31st. Such bounds are in order only to
    /// within a day.
    fn leeways(&self) -> &'static [i32] {
        if self.has_months() { &[-1, 1] } else { &[0] }
    }

    /// Whether `row` comes before, at or after this bound of `current`, which goes by values.
    fn side_of(&self, row: &Item, current: &Item, more_days: i32) -> Ordering {
        match (self, &row.inputs.measured, &current.inputs.measured) {
            (Self::Range(offset), own, from) if !own.is_null() && !from.is_null() => {
                offset.side_of(own, from, more_days)
            }
            _ => row.position.compare(&current.position),
        }
    }
}

impl Offset {
    fn compile(amount: &Expr, is_following: bool, order: &[Order]) -> Result<Self, Problem> {
        let [Order { by, is_descending, .. }] = order else {
            return Err(Problem::new(
                "a `range` frame with a distance needs exactly one `order by` expression",
            )
            .help("order by one number or time, or count `rows`")
            .about("range"));
        };
        let is_valid = |amount: &Value| match amount {
            Value::Interval(it) => it.months >= 0 && it.exact_micros() >= 0,
            number => number.to_f64().is_some_and(|number| number >= 0.0),
        };
        let amount = constant(amount)?.filter(is_valid).ok_or_else(|| {
            Problem::new("the distance in a `range` frame is a constant number or interval, and not negative")
                .help("write it as in `range interval '1 hour' preceding`")
                .about("range")
        })?;
        check_type(by, &amount)?;
        Ok(Self { amount, is_following, is_descending: *is_descending })
    }

    fn side_of(&self, value: &Value, from: &Value, more_days: i32) -> Ordering {
        let sign = if self.is_following == self.is_descending { -1 } else { 1 };
        // A bound that overflows is beyond every value.
        let side = self.compare(value, from, sign, more_days).unwrap_or(0.cmp(&sign));
        if self.is_descending { side.reverse() } else { side }
    }

    /// Compares `value` with `from` plus or minus the amount.
    fn compare(&self, value: &Value, from: &Value, sign: i32, more_days: i32) -> Option<Ordering> {
        let bound = match (from, &self.amount) {
            (_, Value::Interval(amount)) => {
                let amount = amount
                    .times(sign.into())?
                    .checked_add(Interval { days: more_days, ..Interval::default() })?;
                match from {
                    Value::Timestamp(time) => Value::Timestamp(amount.after(*time)?),
                    Value::Interval(interval) => Value::Interval(interval.checked_add(amount)?),
                    _ => return None,
                }
            }
            _ => match Numbers::of(from, &self.amount)? {
                Numbers::Ints(from, amount) => Value::Int(from.checked_add(amount * i64::from(sign))?),
                Numbers::Decimals(from, amount) => {
                    Value::Decimal(from.checked_add(if sign < 0 { amount.negated() } else { amount })?)
                }
                Numbers::Floats(from, amount) => Value::float(from + amount * f64::from(sign)).ok()?,
            },
        };
        Some(value.compare(&bound).unwrap_or_else(|_| value.total_cmp(&bound)))
    }
}

fn rows(count: &Expr) -> Result<isize, Problem> {
    let count = constant(count)?.and_then(|count| count.to_i64()).filter(|count| *count >= 0);
    count.and_then(|count| count.try_into().ok()).ok_or_else(|| {
        Problem::new("a `rows` frame counts by a constant whole number, which is not negative")
            .help("write it as in `rows 9 preceding`; for a span of time, use `range`")
            .about("rows")
    })
}

fn check_type(by: &Expression, amount: &Value) -> Result<(), Problem> {
    let (ty, is_interval) = (by.ty(), matches!(amount, Value::Interval(_)));
    if ty.is_open()
        || if is_interval { matches!(ty, Type::Timestamp | Type::Interval) } else { ty.is_number() }
    {
        return Ok(());
    }
    let cause = format!("`{by}` is {}, and its `range` is measured by {}", ty.describe(), amount.describe());
    Err(Problem::new(cause)
        .help("measure times by an interval and numbers by a number, or count `rows`")
        .about("range"))
}
