//! Joins. One whose conditions bound the event times of both sides frees its state, and only appends.

use std::sync::Arc;
use std::time::Duration;

use sqlparser::tokenizer::Location;

use super::clock::as_inequality;
use super::time::{Times, duration};
use super::{Emitted, Emitter, Fields, all_of, and_those_of};
use crate::expr::{Expression, Want};
use crate::plan::{EquiJoin, EquiJoinKind, EventTime, Lookup, Op, Pairing, Pick, Side};
use crate::problem::Problem;
use crate::projection::Projection;
use crate::query::columns::ColumnSet;
use crate::query::mistake::Result;
use crate::query::relation::{Join, JoinKind, Relation};
use crate::query::scalar::{Column, NOW, Scalar};

const IN_JOIN: Option<&str> = Some("in a condition on both sides of a join");

/// The left input and the right one.
type Sides = [Emitted; 2];

impl Emitter<'_> {
    pub(super) fn join(
        &mut self,
        mut inputs: [Relation; 2],
        join: Join,
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let Join { kind, mut on, as_of, place } = join;
        let is_single = inputs.each_ref().map(|input| input.is_single(self.columns));
        let mut columns = inputs.each_ref().map(|input| input.columns(self.columns));
        let has_key = on.iter().any(|condition| condition.as_key(&columns[0], &columns[1]).is_some());
        if !has_key && (as_of.is_some() || !(is_single[1] || (is_single[0] && kind.gives_right_columns()))) {
            return Err(Problem::new("a join needs an equality between its two sides, unless one of them has only one row")
                .help("add one, as in `on o.customer_id = c.id`; a subquery that reads its outer query needs one in its `where`")
                .near(place));
        }
        let is_mirrored = !has_key && !is_single[1];
        if is_mirrored {
            inputs.reverse();
            columns.reverse();
        }
        let (read, [left, right]) = (and_those_of(&ColumnSet::new(), &on), inputs);
        let (all, theirs) = (&read | needed, if kind.gives_right_columns() { &read | needed } else { read });
        let sides = [self.emit(left, &all)?, self.emit(right, &theirs)?];
        let keeps_times = !matches!(kind, JoinKind::Semi | JoinKind::Mark(_)) && has_key && as_of.is_none();
        let bounds = keeps_times.then(|| self.take_bounds(&mut on, &sides)).flatten();
        let equalities =
            Vec::from_iter(on.extract_if(.., |it| it.as_key(&columns[0], &columns[1]).is_some()));
        let mut keys = Vec::new();
        for equality in &equalities {
            // For the messages that a comparison has.
            self.over_both(equality, &sides)?;
            let Some([left, right]) = equality.as_key(&columns[0], &columns[1]) else { continue };
            keys.push((self.over_one(&left, &sides[0])?, self.over_one(&right, &sides[1])?));
        }
        let (theirs, alias) = ((*self.known(&sides[1]).schema).clone(), "#right".into());
        let pairing = Pairing::new(keys, alias, theirs, self.plan.new_nesting());
        if let Some(time) = as_of {
            let lookup = Lookup { pairing, keeps_unmatched: kind == JoinKind::Left, changes: false };
            return self.lookup(sides, lookup, &time, &on, needed);
        }

        let condition = all_of(&on).map(|condition| self.over_both(&condition, &sides)).transpose()?;
        let (mut fields, picks) =
            self.picks(&sides[..if kind.gives_right_columns() { 2 } else { 1 }], needed);
        let mut times = times_after(kind, bounds, &sides);
        for equality in equalities.iter().filter(|_| kind == JoinKind::Inner) {
            let equal = Vec::from_iter(equality.as_equality().iter().flatten().filter_map(Scalar::as_column));
            if let [first, second] = equal[..]
                && let Some(timing) = times.get(&first).or(times.get(&second)).cloned()
            {
                times.extend([(first, timing.clone()), (second, timing)]);
            }
        }
        let kind = match kind {
            JoinKind::Inner => EquiJoinKind::Inner,
            JoinKind::Left if is_mirrored => EquiJoinKind::Right,
            JoinKind::Left => EquiJoinKind::Left,
            JoinKind::Full => EquiJoinKind::Full,
            JoinKind::Semi => EquiJoinKind::Semi,
            JoinKind::Anti => EquiJoinKind::Anti,
            JoinKind::Mark(mark) => EquiJoinKind::Mark(self.name(mark, &mut fields)),
        };
        let op = Op::EquiJoin(EquiJoin { kind, pairing, condition, fields: picks, bounds });
        Ok(Emitted { node: self.add(op, &sides.each_ref().map(|side| side.node), place)?, fields, times })
    }

    fn over_one(&self, value: &Scalar, side: &Emitted) -> Result<Expression> {
        self.compile_in(value, &side.fields, &self.known(side).schema, IN_JOIN)
    }

    fn over_both(&self, condition: &Scalar, sides: &Sides) -> Result<(Arc<Expression>, Vec<Pick>)> {
        let (fields, picks) = self.picks(sides, condition.columns());
        let schema = Pick::schema(&picks, sides.each_ref().map(|side| &*self.known(side).schema));
        let compiled = self.compile_in(condition, &fields, &schema, IN_JOIN)?.expect(Want::Bool);
        Ok((compiled.map_err(|problem| condition.blame(problem))?.into(), picks))
    }

    /// A record of those of `columns` that the sides have.
    fn picks(&self, sides: &[Emitted], columns: &ColumnSet) -> (Fields, Vec<Pick>) {
        let (mut fields, mut picks) = (Fields::new(), Vec::new());
        for (rows, side) in sides.iter().zip([Side::Left, Side::Right]) {
            for (&column, field) in rows.fields.iter().filter(|(column, _)| columns.contains(column)) {
                picks.push(Pick { name: self.name(column, &mut fields), side, field: field.clone() });
            }
        }
        (fields, picks)
    }

    /// How much earlier and later than a left row a right one can be, if the conditions say. It takes out those that then
    /// hold by themselves.
    fn take_bounds(&self, on: &mut Vec<Scalar>, [left, right]: &Sides) -> Option<(Duration, Duration)> {
        // With `less <= more`, the right row's time minus the left one's has a lowest or a highest value.
        let bounds_of = |less: &Scalar, more: &Scalar| {
            let difference =
                |own, theirs| self.lag(theirs, &right.times)?.checked_sub(self.lag(own, &left.times)?);
            (difference(less, more), difference(more, less))
        };
        let (mut lowest, mut highest) = (None::<i64>, None::<i64>);
        for condition in &*on {
            let (low, high) = match (as_inequality(condition), condition.as_equality()) {
                (Some((less, more, _)), _) => bounds_of(&less, &more),
                (_, Some([first, second])) => {
                    let (one, other) = bounds_of(&first, &second);
                    (one.or(other), one.or(other))
                }
                _ => continue,
            };
            (lowest, highest) = (lowest.max(low), highest.into_iter().chain(high).min());
        }
        let (lowest, highest) = (lowest?.min(0), highest?.max(0));
        on.retain(|condition| match as_inequality(condition) {
            Some((less, more, false)) => match bounds_of(&less, &more) {
                (Some(low), _) => low > lowest,
                (_, high) => high.is_none_or(|high| high < highest),
            },
            _ => true,
        });
        Some((duration(lowest.saturating_neg()), duration(highest)))
    }

    /// `join … for system_time as of time`. `rest` has its conditions that are no equalities.
    fn lookup(
        &mut self,
        sides: Sides,
        lookup: Lookup,
        time: &Scalar,
        rest: &[Scalar],
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let is_timed = self.known(&sides[1]).time != EventTime::None;
        let is_event_time = self.lag(time, &sides[0].times) == Some(0);
        let problem = match (self.known(&sides[0]).changes(), is_timed) {
            (true, _) => Some(
                Problem::new("`as of` looks up rows that only append, and these can change")
                    .help("write a plain join"),
            ),
            (_, true) if !is_event_time => Some(
                Problem::new("`as of` takes the event time of the rows that are looked up")
                    .help("name the field of their source's `time`"),
            ),
            (_, false) if time.call_among(&NOW).is_none() => Some(
                Problem::new("this table has no event time, so its row at a past time is not known")
                    .help("add `time` to its source, or write `as of now()` for its latest row"),
            ),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(time.blame(problem));
        }
        let (alias, keeps_unmatched, place) =
            (lookup.pairing.alias.clone(), lookup.keeps_unmatched, time.place);
        let node = self.add(Op::Lookup(lookup), &sides.each_ref().map(|side| side.node), place)?;
        let (fields, picks) = self.picks(&sides, &and_those_of(needed, rest));
        let flat = picks.iter().map(|Pick { name, side, field }| {
            let path = [&*alias, field];
            let expression =
                Expression::path(&path[usize::from(*side == Side::Left)..], &self.plan[node].output.schema);
            expression.map(|it| (name.clone(), it)).map_err(|problem| problem.near(place))
        });
        let flat = Op::Project(Projection::new(flat.collect::<Result<Vec<_>>>()?));
        let [Emitted { times, .. }, theirs] = sides;
        let rows = self.then(flat, Emitted { node, fields, times }, place)?;
        let Some(condition) = all_of(rest) else { return Ok(rows) };
        if !keeps_unmatched {
            let compiled =
                self.over_one(&condition, &rows)?.expect(Want::Bool).map_err(|it| condition.blame(it))?;
            return self.then(Op::Filter(compiled.into()), rows, place);
        }
        let mut guarded = Vec::new();
        for (column, name) in &rows.fields {
            guarded.push((
                name.clone(),
                self.over_one(&guard(*column, &theirs.fields, &condition, place), &rows)?,
            ));
        }
        self.then(Op::Project(Projection::new(guarded)), rows, place)
    }
}

/// A column of a row for which the condition does not hold is null.
fn guard(column: Column, of_row: &Fields, condition: &Scalar, place: Location) -> Scalar {
    let value = Scalar::of(column, place);
    if of_row.contains_key(&column) {
        Scalar::made("case when a then b end", &[condition, &value], place)
    } else {
        value
    }
}

/// A pair has the later of its rows' times, and a row with no partner its own.
fn times_after(kind: JoinKind, bounds: Option<(Duration, Duration)>, [left, right]: &Sides) -> Times {
    let Some((before, after)) = bounds else { return Times::new() };
    let own = left.times.iter().filter(|_| after.is_zero() && kind != JoinKind::Full);
    let theirs = right.times.iter().filter(|_| before.is_zero() && kind == JoinKind::Inner);
    own.chain(theirs).map(|(column, timing)| (*column, timing.clone())).collect()
}
