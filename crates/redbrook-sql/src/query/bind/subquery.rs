//! Subqueries in expressions. Each stands as a column until its clause applies, and then becomes a join.

use sqlparser::ast::{Expr, InTarget, Query, UnaryOperator};
use sqlparser::tokenizer::Location;

use super::expression::{Clause, Context};
use super::{Binder, Item, start_of};
use crate::problem::Problem;
use crate::query::columns::ColumnSet;
use crate::query::mistake::{Mistake, Result};
use crate::query::relation::{Definition, JoinKind, Operator, Relation};
use crate::query::rewrite::decorrelate;
use crate::query::scalar::{Column, Scalar, as_call, bare};

/// The aggregates that give 0, not null, of no rows.
const COUNTS: [&str; 2] = ["count", "approx_count_distinct"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Value,
    Exists,
    /// Its column is the only item of the list of an `in`.
    In,
    /// `(a, b) in (…)`, as an `exists` with those equalities. The two differ only where a null would be told from false.
    Row,
}

#[derive(Clone)]
pub(super) struct Subquery {
    used_as: Use,
    relation: Relation,
    /// Its one output. For `exists` it means nothing.
    value: Scalar,
    place: Location,
    is_attached: bool,
}

impl Binder<'_> {
    /// Gives the column that stands for it.
    pub(super) fn subquery(&mut self, query: &Query, used_as: Use, context: Context) -> Result<Expr> {
        let (place, bound) = (start_of(&query.body), self.query(query, Some(context.scope))?);
        let column = self.columns.add(if used_as == Use::Value { "subquery" } else { "found" });
        let (mut relation, value) = match bound.items[..] {
            _ if used_as == Use::Exists => (bound.relation, column),
            [Item::Named(_, only)] => (bound.relation, only),
            _ => return Err(Problem::new("this subquery must select one column, by its name").near(place)),
        };
        while used_as == Use::Exists
            && matches!(relation.operator, Operator::Compute(_) | Operator::Limit { skip: 0, last: 1.., .. })
        {
            (_, relation) = relation.peel();
        }
        self.subqueries.insert(
            column,
            Subquery { used_as, relation, value: Scalar::of(value, place), place, is_attached: false },
        );
        Ok(column.at(place))
    }

    /// Gives the column that stands for `row in (query)`.
    pub(super) fn row_in(
        &mut self,
        row: &Expr,
        query: &Query,
        is_negated: bool,
        context: Context,
    ) -> Result<Expr> {
        let (place, bound) = (start_of(&query.body), self.query(query, Some(context.scope))?);
        let parts = if let Expr::Tuple(parts) = row { &parts[..] } else { std::slice::from_ref(row) };
        let wrong =
            || Problem::new(format!("this subquery must select {} columns, by their names", parts.len()));
        if parts.len() != bound.items.len() {
            return Err(wrong().near(place));
        }
        let mut equalities = Vec::new();
        for (part, item) in parts.iter().zip(&bound.items) {
            let Item::Named(_, column) = *item else { return Err(wrong().near(place)) };
            let part = self.scalar(part, context.within(Clause::Plain("(…) in")))?;
            if is_negated || self.has_subquery(&part) {
                return Err(misplaced_row(place));
            }
            equalities.push(Scalar::made("a = b", &[&part, &Scalar::of(column, place)], place));
        }
        let (column, relation) = (self.columns.add("found"), bound.relation.filter(equalities));
        let value = Scalar::of(column, place);
        self.subqueries
            .insert(column, Subquery { used_as: Use::Row, relation, value, place, is_attached: false });
        Ok(column.at(place))
    }

    /// To the queries around a `select`, the results of its subqueries are columns like any other.
    pub(super) fn forget_subqueries(&mut self) {
        self.subqueries.retain(|_, subquery| !subquery.is_attached);
    }

    pub(super) fn has_subquery(&self, value: &Scalar) -> bool {
        value.columns().iter().any(|column| self.subqueries.contains_key(column))
    }

    /// The columns of its rows that a column needs: itself or, for a subquery that is no join yet, those that this reads.
    pub(super) fn read_through(&self, column: Column) -> ColumnSet {
        match self.subqueries.get(&column).filter(|subquery| !subquery.is_attached) {
            Some(subquery) => subquery.relation.outer_columns(&self.columns),
            None => [column].into(),
        }
    }

    /// The rows for which all conditions hold. A mere `exists` or `in` is a semi or an anti join.
    pub(super) fn filter(&mut self, relation: Relation, mut conditions: Vec<Scalar>) -> Result<Relation> {
        let later = Vec::from_iter(conditions.extract_if(.., |condition| self.has_subquery(condition)));
        let mut relation = relation.filter(conditions);
        for condition in later {
            let (test, kind) = match condition.tree() {
                Expr::UnaryOp { op: UnaryOperator::Not, expr } => (bare(expr), JoinKind::Anti),
                test => (test, JoinKind::Semi),
            };
            let exists = Column::of(test).and_then(|column| self.subqueries.get(&column));
            let exists = exists.filter(|it| {
                let is_join = it.used_as == Use::Exists || (it.used_as == Use::Row && kind == JoinKind::Semi);
                is_join && !it.is_attached && self.is_correlated(it)
            });
            relation = if let Some(subquery) = exists.cloned() {
                self.match_rows(relation, kind, &subquery, None)?
            } else if let (Some((operand, column, false)), JoinKind::Semi) = (self.as_in(test), kind)
                && !self.subqueries[&column].is_attached
            {
                let (operand, subquery) =
                    (self.sought(&mut relation, &condition.part(operand))?, self.subqueries[&column].clone());
                let is_equal = Scalar::made("a = b", &[&operand, &subquery.value], condition.place);
                self.match_rows(relation, kind, &subquery, Some(is_equal))?
            } else {
                let condition = self.attach(&mut relation, &condition)?;
                relation.filter(vec![condition])
            };
        }
        Ok(relation)
    }

    /// Joins the subqueries in `value` to the relation. Gives a value that reads their results.
    pub(super) fn attach(&mut self, relation: &mut Relation, value: &Scalar) -> Result<Scalar> {
        if !self.has_subquery(value) {
            return Ok(value.clone());
        }
        value.try_replace(&mut |tree| {
            let (column, operand, is_negated) = match (self.as_in(tree), Column::of(tree)) {
                (Some((operand, column, is_negated)), _) => (column, Some(value.part(operand)), is_negated),
                (None, Some(column)) if self.subqueries.contains_key(&column) => (column, None, false),
                _ => return Ok(None),
            };
            if let Some(subquery) = self.subqueries.get_mut(&column).filter(|subquery| !subquery.is_attached)
            {
                subquery.is_attached = true;
                let subquery = subquery.clone();
                let operand = operand.map(|operand| self.sought(relation, &operand)).transpose()?;
                let rows = std::mem::take(relation);
                *relation = match operand {
                    Some(operand) => self.join_in(rows, column, &subquery, &operand)?,
                    None if subquery.used_as == Use::Row => return Err(misplaced_row(subquery.place)),
                    None if subquery.used_as == Use::Exists => self.join_exists(rows, column, &subquery)?,
                    None => self.join_value(rows, column, subquery)?,
                };
            }
            let result = Scalar::of(column, value.place);
            Ok(Some(
                if is_negated { Scalar::made("not a", &[&result], value.place) } else { result }.operand(),
            ))
        })
    }

    /// What an `in` looks for, as the key of a join. For that, a constant must be a column.
    fn sought(&mut self, relation: &mut Relation, operand: &Scalar) -> Result<Scalar> {
        if !operand.columns().is_empty() {
            return self.attach(relation, operand);
        }
        let column = self.columns.add_for(operand);
        *relation = std::mem::take(relation).compute(vec![(column, operand.clone())]);
        Ok(Scalar::of(column, operand.place))
    }

    /// What is looked for, the subquery's column, and whether it is `not in`.
    fn as_in<'t>(&self, tree: &'t Expr) -> Option<(&'t Expr, Column, bool)> {
        let Expr::In { expr, target: InTarget::List(list), negated, .. } = tree else { return None };
        let column = Column::of(list.first()?)?;
        (self.subqueries.get(&column)?.used_as == Use::In).then_some((expr, column, *negated))
    }

    fn match_rows(
        &mut self,
        rows: Relation,
        kind: JoinKind,
        subquery: &Subquery,
        test: Option<Scalar>,
    ) -> Result<Relation> {
        let (theirs, mut on) = decorrelate(self.copy(subquery)?, false, &mut self.columns)?;
        on.extend(test);
        Ok(rows.join(kind, theirs, on, subquery.place))
    }

    fn copy(&mut self, subquery: &Subquery) -> Result<Relation> {
        let mut size = 0;
        subquery
            .relation
            .visit(&mut |operator| size += if matches!(operator, Operator::Join(_)) { 200 } else { 20 });
        self.count_copy(size).map(|()| subquery.relation.clone())
    }

    fn is_correlated(&self, subquery: &Subquery) -> bool {
        !subquery.relation.outer_columns(&self.columns).is_empty()
    }

    fn join_exists(&mut self, rows: Relation, result: Column, subquery: &Subquery) -> Result<Relation> {
        if self.is_correlated(subquery) {
            return self.match_rows(rows, JoinKind::Mark(result), subquery, None);
        }
        self.join_truths(rows, subquery, &[(result, "count(*)")])
    }

    /// Joins one row, which says of some counts over the subquery whether they are above zero. It seldom changes.
    fn join_truths(
        &mut self,
        rows: Relation,
        subquery: &Subquery,
        counts: &[(Column, &str)],
    ) -> Result<Relation> {
        let (place, mut calls, mut truths) = (subquery.place, Vec::new(), Vec::new());
        for &(truth, count) in counts {
            let call = Scalar::made(count, &[&subquery.value], place);
            let column = self.columns.add_for(&call);
            truths.push((truth, Scalar::made("a > 0", &[&Scalar::of(column, place)], place)));
            calls.push((column, call));
        }
        let row = self.copy(subquery)?.then(Operator::Group { keys: Vec::new(), calls }).compute(truths);
        Ok(rows.join(JoinKind::Inner, row, Vec::new(), place))
    }

    /// Without an equal value, `in` is unknown if a null was compared.
    fn join_in(
        &mut self,
        rows: Relation,
        result: Column,
        subquery: &Subquery,
        operand: &Scalar,
    ) -> Result<Relation> {
        let place = subquery.place;
        let [found, meets_null, has_rows] =
            ["is_equal", "meets_null", "has_rows"].map(|name| self.columns.add(name));
        let test = |template| Some(Scalar::made(template, &[operand, &subquery.value], place));
        let rows = self.match_rows(rows, JoinKind::Mark(found), subquery, test("a = b"))?;
        let (rows, template) = match self.is_correlated(subquery) {
            true => {
                let rows = self.match_rows(
                    rows,
                    JoinKind::Mark(meets_null),
                    subquery,
                    test("a is null or b is null"),
                )?;
                (rows, "case when a then true when b then null else false end")
            }
            false => {
                let counts = [(meets_null, "count(*) filter (where a is null)"), (has_rows, "count(*)")];
                (
                    self.join_truths(rows, subquery, &counts)?,
                    "case when a then true when b or (c and d is null) then null else false end",
                )
            }
        };
        let [found, meets_null, has_rows] =
            [found, meets_null, has_rows].map(|column| Scalar::of(column, place));
        Ok(rows.compute(vec![(
            result,
            Scalar::made(template, &[&found, &meets_null, &has_rows, operand], place),
        )]))
    }

    fn join_value(&mut self, rows: Relation, result: Column, subquery: Subquery) -> Result<Relation> {
        let (is_correlated, Subquery { mut relation, mut value, place, .. }) =
            (self.is_correlated(&subquery), subquery);
        if !is_total(&relation) && (is_correlated || !relation.is_single(&self.columns)) {
            (relation, value) = self.only_row(relation, &value, place);
        }
        if !is_correlated {
            let is_certain = is_total(&relation) && !has_filter_on_top(&relation);
            let kind = if is_certain { JoinKind::Inner } else { JoinKind::Left };
            // In the subquery, so that a condition on it can become the join's.
            return Ok(rows.join(kind, relation.compute(vec![(result, value)]), Vec::new(), place));
        }
        // An outer row that nothing matches gets the aggregates of no rows. So all that follows them comes after the join.
        let mut later = Vec::new();
        while matches!(relation.operator, Operator::Compute(_) | Operator::Filter(_)) {
            let (operator, input) = relation.peel();
            (relation, _) = (input, later.push(operator));
        }
        let mut zeros = Vec::<Definition>::new();
        if let Operator::Group { calls, .. } = &mut relation.operator {
            for (column, call) in calls
                .iter_mut()
                .filter(|(_, call)| as_call(call.tree()).is_some_and(|it| COUNTS.contains(&it.0)))
            {
                let found = self.columns.add_for(call);
                zeros.push((
                    std::mem::replace(column, found),
                    Scalar::made("coalesce(a, 0)", &[&Scalar::of(found, place)], place),
                ));
            }
        }
        let (totals, on) = decorrelate(relation, true, &mut self.columns)?;
        let mut rows = rows.join(JoinKind::Left, totals, on, place).compute(zeros);
        for operator in later.into_iter().rev() {
            match operator {
                Operator::Filter(conditions) => {
                    value = conditions.iter().rfold(value, |value, it| {
                        Scalar::made("case when a then b end", &[it, &value], place)
                    });
                }
                other => rows = rows.then(other),
            }
        }
        Ok(rows.compute(vec![(result, value)]))
    }

    /// An aggregate that gives the value of the only row, and fails if there are more.
    fn only_row(&mut self, relation: Relation, value: &Scalar, place: Location) -> (Relation, Scalar) {
        let calls = ["count(*)", "any_value(a)"].map(|template| Scalar::made(template, &[value], place));
        let calls = calls.map(|call| (self.columns.add_for(&call), call));
        let [count, any] = [0, 1].map(|call| Scalar::of(calls[call].0, place));
        let template = "case when a > 1 then error('a scalar subquery gives more than one row') else b end";
        (
            relation.then(Operator::Group { keys: Vec::new(), calls: calls.into() }),
            Scalar::made(template, &[&count, &any], place),
        )
    }
}

fn misplaced_row(place: Location) -> Mistake {
    Problem::new("`in` compares several columns only as a condition by itself, with no `not`")
        .help("write `exists` or `not exists`, with an equality for each")
        .near(place)
}

/// Whether it aggregates with no `group by`, and then only filters and computes.
fn is_total(relation: &Relation) -> bool {
    match &relation.operator {
        Operator::Group { keys, .. } => keys.is_empty(),
        Operator::Compute(_) | Operator::Filter(_) => is_total(&relation.inputs[0]),
        _ => false,
    }
}

fn has_filter_on_top(relation: &Relation) -> bool {
    match &relation.operator {
        Operator::Compute(_) => has_filter_on_top(&relation.inputs[0]),
        other => matches!(other, Operator::Filter(_)),
    }
}
