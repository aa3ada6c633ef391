//! `group by`, and the aggregates in a `select`.

use sqlparser::ast::{Expr, GroupByExpr};

use super::expression::{Clause, Context, has, is_aggregate};
use super::select::{Output, Results, as_position, output_at, output_named};
use super::{Binder, check_width};
use crate::problem::Problem;
use crate::query::mistake::{Mistake, Result, unsupported};
use crate::query::relation::{Definition, Operator, Relation};
use crate::query::scalar::{Column, Scalar, bare, own_place};

impl Binder<'_> {
    /// It is `None` with no `group by`.
    pub(super) fn keys(
        &mut self,
        group_by: &GroupByExpr,
        outputs: &[Output],
        context: Context,
    ) -> Result<Option<Vec<Scalar>>> {
        let context = context.within(Clause::GroupBy);
        match group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                check_width(keys.len(), context.place)?;
                let written =
                    keys.iter().filter(|key| !matches!(key, Expr::Tuple(parts) if parts.is_empty()));
                let bound = written.map(|key| self.key(key, outputs, context)).collect::<Result<_>>()?;
                Ok((!keys.is_empty()).then_some(bound))
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let all = (1..=outputs.len()).map(|position| output_at(position, outputs, context.place));
                let mut keys = all.collect::<Result<Vec<_>>>()?;
                keys.retain(|key| context.takes(key) && !key.columns().is_empty());
                Ok(Some(keys))
            }
            _ => Err(unsupported("this form of `group by`", "group", context.place)),
        }
    }

    fn key(&mut self, tree: &Expr, outputs: &[Output], context: Context) -> Result<Scalar> {
        let is_known =
            |name| matches!(context.scope.find(name, &self.columns), Ok(Some(found)) if found.is_known);
        let (output, place) = match (tree, as_position(tree)) {
            (_, Some((position, place))) => (output_at(position, outputs, place)?, place),
            (Expr::Identifier(name), _)
                if let Some(value) =
                    output_named(&name.value, outputs).filter(|it| context.takes(it) && !is_known(name)) =>
            {
                (value.clone(), name.span.start)
            }
            (Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_), _) => {
                let problem =
                    Problem::new("`rollup`, `cube` and `grouping sets` are not supported").about("group");
                return Err(problem
                    .help("write a query for each level, with `union all` between them")
                    .near(context.place));
            }
            _ => return self.scalar(tree, context),
        };
        match context.takes(&output) && output.call_among(&["unnest"]).is_none() {
            true => Ok(output),
            false => Err(Problem::new("`group by` cannot name an aggregate, a window function or `unnest`")
                .near(place)),
        }
    }

    /// Groups the rows, if the `select` does. `results` then read the keys and the aggregates.
    pub(super) fn group(
        &mut self,
        mut relation: Relation,
        keys: Option<Vec<Scalar>>,
        results: &mut Results,
    ) -> Result<Relation> {
        if keys.is_none()
            && results.having.is_none()
            && !results.scalars().any(|value| has(value, is_aggregate))
        {
            return Ok(relation);
        }
        if let Some(Output::Rest(_, place)) = results.outputs.iter().find(|it| matches!(it, Output::Rest(..)))
        {
            let problem =
                Problem::new("`*` has columns that are neither inside an aggregate nor in `group by`");
            return Err(problem.help("name the columns").near(*place));
        }
        let (mut defined, mut calls) = (Vec::<Definition>::new(), Vec::<Definition>::new());
        for key in keys.into_iter().flatten() {
            if defined.iter().all(|(_, other)| *other != key) {
                defined.push((key.as_column().unwrap_or_else(|| self.columns.add_for(&key)), key));
            }
        }
        let mut hidden = relation.columns(&self.columns);
        hidden.retain(|column| defined.iter().all(|(key, _)| key != column));
        for value in results.scalars() {
            *value = value.try_replace(&mut |tree| {
                let place = own_place(tree).unwrap_or(value.place);
                // A constant stays one, since some functions need that.
                let is_key = |(_, key): &&Definition| {
                    key.tree() == bare(tree)
                        && !matches!(key.tree(), Expr::Value(_) if key.as_column().is_none())
                };
                if let Some((key, _)) = defined.iter().find(is_key) {
                    return Ok(Some(key.at(place)));
                }
                if is_aggregate(tree) {
                    let call = value.part(tree);
                    let known = calls.iter().position(|(_, other)| *other == call).unwrap_or_else(|| {
                        calls.push((self.columns.add_for(&call), call));
                        calls.len() - 1
                    });
                    return Ok(Some(calls[known].0.at(place)));
                }
                let read = Column::of(tree).into_iter().flat_map(|column| self.read_through(column));
                read.into_iter()
                    .find(|column| hidden.contains(column))
                    .map_or(Ok(None), |it| Err(self.ungrouped(it, place)))
            })?;
        }
        for (_, value) in defined.iter_mut().chain(&mut calls) {
            *value = self.attach(&mut relation, value)?;
        }
        Ok(relation.then(Operator::Group { keys: defined, calls }))
    }

    fn ungrouped(&self, column: Column, place: sqlparser::tokenizer::Location) -> Mistake {
        let name = self.columns.name(column);
        Problem::new(format!("`{name}` is neither inside an aggregate nor in `group by`"))
            .help(format!("add it to `group by`, or aggregate it, as in `any_value({name})`"))
            .about(name)
            .near(place)
    }
}
