//! Window functions and limits. A ranking that a condition bounds is a top-N.

use std::ops::Range;

use smol_str::format_smolstr;
use sqlparser::ast::Expr;
use sqlparser::tokenizer::Location;

use super::clock::as_inequality;
use super::time::Timing;
use super::{Emitted, Emitter, and_those_of};
use crate::over::OverCall;
use crate::plan::{Op, Order, Over, Pace, Partitioning, Ranking, TopN};
use crate::projection::Projection;
use crate::query::columns::ColumnSet;
use crate::query::mistake::Result;
use crate::query::relation::{Partition, Relation, Sort, WindowCall};
use crate::query::scalar::{Column, Scalar, as_call};
use crate::schema::Type;

const IN_ORDER: Option<&str> = Some("to partition, order or rank rows");

impl Emitter<'_> {
    /// `places` count from 0.
    pub(super) fn limit(
        &mut self,
        input: Relation,
        partition: &Partition,
        places: Range<u64>,
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let rows = self.emit(input, &and_those_of(needed, partition.scalars()))?;
        let partitioning = self.partitioning(&rows, partition, false)?;
        let top = TopN {
            partitioning,
            ranking: Ranking::RowNumber,
            skip: places.start,
            last: places.end,
            place: None,
        };
        self.then(
            Op::TopN(top),
            rows,
            partition.scalars().next().map_or(Location::empty(), |first| first.place),
        )
    }

    /// `conditions` are tested next. It takes out those that it makes hold.
    pub(super) fn over(
        &mut self,
        input: Relation,
        partition: &Partition,
        mut calls: Vec<WindowCall>,
        conditions: &mut Vec<Scalar>,
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let read = and_those_of(needed, &*conditions);
        calls.retain(|call| read.contains(&call.column));
        if calls.is_empty() {
            return self.emit(input, &read);
        }
        let rows = self
            .emit(input, &and_those_of(&read, partition.scalars().chain(calls.iter().map(|it| &it.call))))?;
        self.add_calls(rows, partition, &calls, conditions, needed)
    }

    /// Like [`over`](Self::over), for rows that are in the plan and at least one call.
    pub(super) fn add_calls(
        &mut self,
        mut rows: Emitted,
        partition: &Partition,
        calls: &[WindowCall],
        conditions: &mut Vec<Scalar>,
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let place = calls[0].call.place;
        let mut partitioning = self.partitioning(&rows, partition, true)?;
        let mut compiled = Vec::new();
        for WindowCall { call, frame, .. } in calls {
            let Expr::Function(tree) = self.tree(call, &rows.fields, IN_ORDER)? else {
                unreachable!("it is a call")
            };
            let schema = &self.known(&rows).schema;
            let own = OverCall::compile(
                &call.text(self.columns),
                &tree,
                frame.as_ref(),
                &partitioning.order,
                schema,
            );
            compiled.push(own.map_err(|problem| call.blame(problem))?);
        }
        if partitioning.pace == Pace::InEventTime && compiled.iter().any(OverCall::looks_ahead) {
            partitioning.pace = Pace::Changing;
        }
        if let [WindowCall { column, call, .. }] = calls
            && let Some(ranking) = Ranking::ALL
                .into_iter()
                .find(|it| as_call(call.tree()).is_some_and(|call| call.0 == it.name()))
            && partitioning.pace != Pace::InEventTime
            && let Some(Range { start: skip, end: last }) = self.take_places(*column, conditions)
        {
            let is_read = and_those_of(needed, &*conditions).contains(column);
            let field = is_read.then(|| self.name(*column, &mut rows.fields));
            return self.then(
                Op::TopN(TopN { partitioning, ranking, skip, last, place: field }),
                rows,
                place,
            );
        }
        let calls = calls.iter().map(|call| self.name(call.column, &mut rows.fields)).zip(compiled).collect();
        self.then(Op::Over(Over { partitioning, calls }), rows, place)
    }

    fn partitioning(&self, rows: &Emitted, partition: &Partition, may_stream: bool) -> Result<Partitioning> {
        let compile =
            |value: &Scalar| self.compile_in(value, &rows.fields, &self.known(rows).schema, IN_ORDER);
        let (mut by, mut order) = (Vec::<(smol_str::SmolStr, _)>::new(), Vec::new());
        for key in &partition.by {
            let compiled = compile(key)?;
            let name = compiled.field().cloned().unwrap_or_else(|| format_smolstr!("#{}", by.len() + 1));
            by.extend(by.iter().all(|(own, _)| *own != name).then_some((name, compiled)));
        }
        for sort in &partition.order {
            let compiled = compile(&sort.by)?;
            // Undeclared text may hold numbers, and as text `10` would come before `9`.
            let number = Scalar::made("try_cast(a as double)", &[&sort.by], sort.by.place);
            let number =
                matches!(compiled.ty(), Type::Undeclared(_)).then(|| compile(&number)).transpose()?;
            let &Sort { is_descending, nulls_first, .. } = sort;
            order.extend(number.into_iter().chain([compiled]).map(|by| Order {
                by: by.into(),
                is_descending,
                nulls_first,
            }));
        }
        let first = partition.order.first().filter(|first| may_stream && !first.is_descending);
        let pace = if partition
            .by
            .iter()
            .any(|key| matches!(self.timing(key, &rows.times), Some(Timing::Bound { .. })))
        {
            Pace::Closing
        } else if first.is_some_and(|first| self.lag(&first.by, &rows.times).is_some()) {
            Pace::InEventTime
        } else {
            Pace::Changing
        };
        Ok(Partitioning { by: Projection::new(by), order, pace })
    }

    /// The places, from 0, that conditions on a rank leave, if they give them an end.
    fn take_places(&self, rank: Column, conditions: &mut Vec<Scalar>) -> Option<Range<u64>> {
        let number = |value: &Scalar| self.constant(value)?.to_i64();
        let is_rank = |value: &Scalar| value.as_column() == Some(rank);
        let lowest_and_highest =
            |condition: &Scalar| match (condition.as_equality(), as_inequality(condition)) {
                (Some([own, other] | [other, own]), _) if is_rank(&own) => {
                    number(&other).map(|it| (it, Some(it)))
                }
                (_, Some((less, more, is_strict))) if is_rank(&less) => {
                    Some((1, Some(number(&more)?.saturating_sub(is_strict.into()))))
                }
                (_, Some((less, more, is_strict))) if is_rank(&more) => {
                    Some((number(&less)?.saturating_add(is_strict.into()), None))
                }
                _ => None,
            };
        let bounds = Vec::from_iter(conditions.iter().filter_map(lowest_and_highest));
        let highest = bounds.iter().filter_map(|(_, highest)| *highest).min()?;
        let lowest = bounds.iter().map(|(lowest, _)| *lowest).fold(1, i64::max);
        conditions.retain(|condition| lowest_and_highest(condition).is_none());
        Some((lowest - 1).cast_unsigned()..highest.max(0).cast_unsigned())
    }
}
