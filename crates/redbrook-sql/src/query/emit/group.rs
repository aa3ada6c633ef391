//! Groupings. One whose key says when no more of a group can come is a window: its row comes once, and its state is freed.

use std::time::Duration;

use sqlparser::tokenizer::Location;

use super::time::{Bucket, MILLISECOND, Times, Timing, duration, micros};
use super::{Emitted, Emitter, Fields, OVER_CHANGES, and_those_of};
use crate::aggregate::{Grouping, GroupingBuilder};
use crate::plan::{Op, Window, WindowKind};
use crate::problem::Problem;
use crate::projection::Projection;
use crate::query::columns::ColumnSet;
use crate::query::mistake::Result;
use crate::query::relation::{Definition, Join, Operator, Partition, Relation, Sort, WindowCall, Windows};
use crate::query::scalar::{Column, NOW, Scalar, as_call};
use crate::schema::Type;
use crate::value::Interval;

/// Holds the rows that have one event time, to the millisecond.
const INSTANT: WindowKind = WindowKind::Hop {
    size: Duration::from_millis(1),
    every: Duration::from_millis(1),
    offset: Duration::ZERO,
    zone: None,
};

/// What a grouping computes.
#[derive(Clone, Copy)]
struct Definitions<'a> {
    keys: &'a [Definition],
    calls: &'a [Definition],
}

impl Emitter<'_> {
    pub(super) fn group(
        &mut self,
        mut input: Relation,
        keys: &[Definition],
        calls: &[Definition],
    ) -> Result<Emitted> {
        let all = Definitions { keys, calls };
        let windows = take_windows(&mut input, all, &mut ColumnSet::new());
        let read = keys
            .iter()
            .chain(calls)
            .map(|(_, value)| value)
            .chain(windows.iter().map(|windows| &windows.time));
        let mut rows = self.emit(input, &and_those_of(&ColumnSet::new(), read))?;
        if let Some(windows) = windows {
            let by_clock = as_call(windows.time.tree()).is_some_and(|(name, _)| NOW.contains(&name));
            if self.lag(&windows.time, &rows.times) == Some(0) || (by_clock && !self.known(&rows).changes()) {
                return self.group_windows(rows, all, &windows, by_clock);
            }
            if windows.every.is_none() && !by_clock {
                return self.group_open_sessions(rows, all, &windows);
            }
            rows = self.panes(rows, &windows)?;
        }
        let timings =
            Vec::from_iter(keys.iter().filter_map(|key| Some((key, self.timing(&key.1, &rows.times)?))));
        let bounds = Times::from_iter(timings.iter().filter_map(|((column, _), timing)| match timing {
            // A result's time is the start of its millisecond.
            Timing::Bound { lag } => {
                Some((*column, Timing::Bound { lag: lag - lag.rem_euclid(MILLISECOND) }))
            }
            _ => None,
        }));
        if !bounds.is_empty() {
            return Ok(Emitted { times: bounds, ..self.window(rows, all, INSTANT, false, [None; 2])? });
        }
        let buckets = timings.into_iter().filter_map(|(key, timing)| match timing {
            Timing::Bucket { lag, bucket } => Some((key, lag, bucket)),
            _ => None,
        });
        // The shortest closes first.
        if let Some((key, lag, bucket)) =
            buckets.min_by_key(|(.., it)| (it.width.months, it.width.exact_micros()))
        {
            return self.group_buckets(rows, all, key, lag, bucket);
        }
        self.group_for_ever(&rows, all)
    }

    fn group_for_ever(&mut self, rows: &Emitted, all: Definitions) -> Result<Emitted> {
        let (grouping, fields) = self.grouping(rows, all, [None; 2])?;
        Ok(Emitted {
            node: self.add(Op::Group(grouping), &[rows.node], all.place())?,
            fields,
            times: Times::new(),
        })
    }

    /// Sessions that no watermark closes. A row's session starts at the last row up to it that follows a gap.
    fn group_open_sessions(
        &mut self,
        mut rows: Emitted,
        all: Definitions,
        windows: &Windows,
    ) -> Result<Emitted> {
        let &Windows { size, bounds: [start, end], previous, place, .. } = windows;
        let time = Scalar::made("cast(a as timestamp)", &[&windows.time], place);
        let made = |template: &str| Scalar::made(template, &[&time, &Scalar::of(previous, place)], place);
        let has_time = made("case when a is null then error('the time of a session is null') else true end");
        rows = self.then(Op::Filter(self.compile(&has_time, &rows)?.into()), rows, place)?;

        let mut keys =
            Vec::from_iter(all.keys.iter().filter(|(key, _)| !windows.bounds.contains(key)).cloned());
        let partition = Partition {
            by: keys.iter().map(|(_, value)| value.clone()).collect(),
            order: vec![Sort { by: time.clone(), is_descending: false, nulls_first: false }],
        };
        let gap = format!("interval '{}'", Interval::from_micros(micros(size)));
        let first = format!("max(case when b is null or a > b + {gap} then a end)");
        for (column, call) in [(previous, made("lag(a)")), (start, made(&first))] {
            let calls = [WindowCall { column, call, frame: None }];
            rows = self.add_calls(rows, &partition, &calls, &mut Vec::new(), &ColumnSet::new())?;
        }
        keys.push((start, Scalar::of(start, place)));
        let calls = [all.calls, &[(end, made(&format!("max(a) + {gap}")))][..]].concat();
        self.group_for_ever(&rows, Definitions { keys: &keys, calls: &calls })
    }

    fn group_windows(
        &mut self,
        rows: Emitted,
        all: Definitions,
        windows: &Windows,
        by_clock: bool,
    ) -> Result<Emitted> {
        let &Windows { size, every, bounds: [start, end], .. } = windows;
        let kind = every.map_or(WindowKind::Session { gap: size }, |every| WindowKind::Hop {
            size,
            every,
            offset: Duration::ZERO,
            zone: None,
        });
        let times = match (by_clock, every) {
            (true, _) => Times::new(),
            (false, None) => [(end, Timing::Time { lag: -MILLISECOND })].into(),
            (false, Some(_)) => [(start, micros(size) - MILLISECOND), (end, -MILLISECOND)]
                .map(|(it, lag)| (it, Timing::Bound { lag }))
                .into(),
        };
        Ok(Emitted { times, ..self.window(rows, all, kind, by_clock, [Some(start), Some(end)])? })
    }

    fn group_buckets(
        &mut self,
        rows: Emitted,
        all: Definitions,
        (key, start): &Definition,
        lag: i64,
        bucket: Bucket,
    ) -> Result<Emitted> {
        let Bucket { width, origin, zone } = bucket;
        let size = i64::try_from(width.exact_micros()).ok().filter(|size| *size > 0 && width.months == 0);
        if let Some(size) = size.filter(|_| lag == 0) {
            let times = zone
                .is_none()
                .then_some((*key, Timing::Bound { lag: size - MILLISECOND }))
                .into_iter()
                .collect();
            let offset = duration(origin.as_micros().rem_euclid(size));
            let kind = WindowKind::Hop { size: duration(size), every: duration(size), offset, zone };
            return Ok(Emitted { times, ..self.window(rows, all, kind, false, [Some(*key), None])? });
        }
        let end = Scalar::made(&format!("a + interval '{width}'"), &[start], start.place);
        let rows = self.postpone(rows, &end, lag.max(0))?;
        self.window(rows, all, INSTANT, false, [None; 2])
    }

    /// `bounds` are the keys, if any, that are the window's own start and end.
    fn window(
        &mut self,
        rows: Emitted,
        all: Definitions,
        kind: WindowKind,
        by_clock: bool,
        bounds: [Option<Column>; 2],
    ) -> Result<Emitted> {
        let (grouping, fields) = self.grouping(&rows, all, bounds)?;
        let window = Window { kind, by_clock, lateness: Duration::ZERO, emit: None, grouping };
        Ok(Emitted {
            node: self.add(Op::Window(window), &[rows.node], all.place())?,
            fields,
            times: Times::new(),
        })
    }

    fn grouping(
        &self,
        rows: &Emitted,
        all: Definitions,
        bounds: [Option<Column>; 2],
    ) -> Result<(Grouping, Fields)> {
        let (known, place, mut fields) = (self.known(rows), all.place(), Fields::new());
        let mut by = Vec::new();
        for (column, key) in all.keys.iter().filter(|(column, _)| !bounds.contains(&Some(*column))) {
            by.push((self.name(*column, &mut fields), self.compile(key, rows)?));
        }
        let own = Vec::from_iter(
            bounds.into_iter().flatten().map(|bound| (self.name(bound, &mut fields), Type::Timestamp)),
        );
        let mut grouping =
            GroupingBuilder::new(Projection::new(by), &own, &known.schema).map_err(|it| it.near(place))?;
        if known.changes() {
            grouping = grouping.retracting();
        }
        for (column, call) in all.calls {
            let tree = self.tree(call, &rows.fields, known.changes().then_some(OVER_CHANGES))?;
            let name = self.name(*column, &mut fields);
            let added = grouping
                .compile_tree(&call.text(self.columns), &tree)
                .and_then(|it| grouping.add_output(&name, it));
            added.map_err(|problem: Problem| call.blame(problem))?;
        }
        Ok((grouping.finish(), fields))
    }
}

impl Definitions<'_> {
    fn place(self) -> Location {
        self.keys.iter().chain(self.calls).next().map_or(Location::empty(), |(_, value)| value.place)
    }
}

/// Takes out the windows that the grouping is by, if nothing else reads their bounds. `read` has what the operators on the
/// way there do.
fn take_windows(input: &mut Relation, all: Definitions, read: &mut ColumnSet) -> Option<Windows> {
    match &input.operator {
        Operator::Filter(_)
        | Operator::Compute(_)
        | Operator::Unnest(_)
        | Operator::Join(Join { as_of: Some(_), .. }) => {
            read.extend(input.operator.scalars().into_iter().flat_map(Scalar::columns));
            take_windows(&mut input.inputs[0], all, read)
        }
        Operator::Windows(windows) => {
            let (own, others): (Vec<_>, Vec<_>) =
                all.keys.iter().partition(|(column, _)| windows.bounds.contains(column));
            read.extend(others.into_iter().chain(all.calls).flat_map(|(_, value)| value.columns()));
            let windows = (!own.is_empty() && !windows.bounds.iter().any(|it| read.contains(it)))
                .then(|| windows.clone())?;
            *input = input.inputs.remove(0);
            Some(windows)
        }
        _ => None,
    }
}
