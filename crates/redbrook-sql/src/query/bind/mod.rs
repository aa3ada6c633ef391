//! Resolves a query's names, and gives the [`Relation`] that it means.

mod expression;
mod from;
mod group;
mod over;
mod scope;
mod select;
mod set;
mod subquery;
mod wildcard;

use std::collections::BTreeMap;

use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};
use sqlparser::ast::{Expr, Ident, LimitClause, Query, SetExpr, TableAlias};
use sqlparser::tokenizer::Location;

use self::expression::{Clause, Context};
use self::scope::Scope;
use self::subquery::Subquery;
use super::columns::{Columns, ScanId};
use super::emit::{Emitter, Table};
use super::mistake::{Result, unsupported};
use super::parse::too_large;
use super::relation::{Operator, Partition, Relation, Sort};
use super::rewrite::push_filters;
use super::scalar::{Column, Scalar};
use super::{Catalog, SortField};
use crate::expr::Expression;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::schema::{Rest, Schema};
use crate::value::Value;

/// Each table that is joined takes a stage of tasks.
const MOST_TABLES: usize = 100;
/// An alias stands for a copy of its expression, so a short query can mean a vast one.
const MOST_COPIED: usize = 100_000;
/// Of a `select`, a `group by` or a row of `values`. Each `select *, *` doubles them.
const MOST_COLUMNS: usize = 2_000;

pub(super) struct Binder<'a> {
    catalog: &'a Catalog,
    plan: &'a mut Plan,
    mentions: &'a HashMap<String, usize>,
    columns: Columns,
    /// The tables of every `with` that is in force, the innermost last.
    named: Vec<(SmolStr, Named)>,
    subqueries: BTreeMap<Column, Subquery>,
    tables: usize,
    copied: usize,
}

/// A table that `with` defines.
enum Named {
    /// It becomes a part of its one reader, so that conditions can move into it.
    Inline(Option<Bound>),
    /// It may have several readers, and is emitted for the first.
    Unread(Bound),
    Shared(Table),
}

pub(super) struct Bound {
    pub relation: Relation,
    pub items: Vec<Item>,
    /// Each is by a mere column.
    order: Vec<Sort>,
}

/// A part of what a table's rows have.
#[derive(Clone)]
pub(super) enum Item {
    Named(SmolStr, Column),
    /// Whatever fields the records of a table with no fixed schema have.
    Fields(ScanId),
    /// The same, once they are in one object. Those that it is known to have are columns too, and so keep their types and
    /// their bearing on event time.
    Members(Column, Vec<(SmolStr, Column)>),
}

impl Bound {
    pub(super) fn add_sort_fields(&mut self) -> Vec<SortField> {
        let columns = self
            .order
            .iter()
            .enumerate()
            .filter_map(|(place, sort)| Some((place, sort, sort.by.as_column()?)));
        let add = |(place, &Sort { is_descending, nulls_first, .. }, column)| {
            let field = format_smolstr!("#order {place}");
            self.items.push(Item::Named(field.clone(), column));
            SortField { field, is_descending, nulls_first }
        };
        columns.map(add).collect()
    }
}

impl<'a> Binder<'a> {
    pub(super) fn new(
        catalog: &'a Catalog,
        plan: &'a mut Plan,
        mentions: &'a HashMap<String, usize>,
    ) -> Self {
        let (columns, named, subqueries) = Default::default();
        Self { catalog, plan, mentions, columns, named, subqueries, tables: 0, copied: 0 }
    }

    /// Adds a whole query to the plan.
    pub(super) fn finish(&mut self, Bound { relation, items, .. }: Bound) -> Result<Table> {
        // Whoever reads the table may go by a time that this query never names.
        for item in &items {
            if let Item::Fields(scan) = *item {
                self.columns.known_fields(scan);
            }
        }
        let relation = push_filters(relation, Vec::new(), &self.columns);
        Emitter::new(self.plan, &self.columns).table(relation, &items)
    }

    pub(super) fn query(&mut self, query: &Query, outer: Option<&Scope>) -> Result<Bound> {
        let has_others = !query.locks.is_empty()
            || query.for_clause.is_some()
            || query.settings.is_some()
            || query.format_clause.is_some()
            || !query.pipe_operators.is_empty();
        if has_others {
            return Err(unsupported("the clause at the end of this query", "for", start_of(&query.body)));
        }
        let outer_tables = self.named.len();
        self.with(query, outer)?;
        let mut bound = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref(), outer)?,
            body => self.body(body, outer).and_then(|bound| self.order_result(bound, query, outer))?,
        };
        self.named.truncate(outer_tables);
        let (skip, limit) = self.limit(query)?;
        if skip > 0 || limit.is_some() {
            let partition = Partition { by: Vec::new(), order: bound.order.clone() };
            let last = limit.map_or(u64::MAX, |limit| skip.saturating_add(limit));
            bound.relation = bound.relation.then(Operator::Limit { partition, skip, last });
        }
        Ok(bound)
    }

    fn with(&mut self, query: &Query, outer: Option<&Scope>) -> Result<()> {
        let Some(with) = &query.with else { return Ok(()) };
        if with.recursive {
            return Err(unsupported("`with recursive`", "recursive", with.with_token.0.span.start));
        }
        let first = self.named.len();
        for cte in &with.cte_tables {
            let name = &cte.alias.name;
            if self.named[first..].iter().any(|(other, _)| scope::is_named(other, &name.value)) {
                return Err(Problem::new(format!("`with` defines `{}` twice", name.value)).on(name));
            }
            let mut bound = self.query(&cte.query, outer)?;
            rename(&mut bound.items, &cte.alias)?;
            let may_be_shared = self.mentions.get(&name.value.to_lowercase()).is_some_and(|&count| count > 2)
                && bound.relation.outer_columns(&self.columns).is_empty();
            let named = if may_be_shared { Named::Unread(bound) } else { Named::Inline(Some(bound)) };
            self.named.push((name.value.as_str().into(), named));
        }
        Ok(())
    }

    /// For an `order by` that can only name the result's columns.
    fn order_result(&mut self, bound: Bound, query: &Query, outer: Option<&Scope>) -> Result<Bound> {
        let Some(order_by) = &query.order_by else { return Ok(bound) };
        let (Bound { mut relation, items, .. }, place) = (bound, start_of(&query.body));
        let scope = Scope::of(None, items.clone(), outer);
        let outputs = Vec::from_iter(items.iter().map(|item| select::Output::of(item, place)));
        let mut order =
            self.order_by(order_by, &outputs, Context::new(&scope, Clause::Plain("order by"), place))?;
        for sort in &mut order {
            sort.by = self.attach(&mut relation, &sort.by)?;
            let mut computed = Vec::new();
            sort.by = Scalar::of(self.column_of(&sort.by, None, &mut computed), sort.by.place);
            relation = relation.compute(computed);
        }
        self.forget_subqueries();
        Ok(Bound { relation, items, order })
    }

    /// How many rows to pass over, and how many to keep.
    fn limit(&mut self, query: &Query) -> Result<(u64, Option<u64>)> {
        let place = start_of(&query.body);
        let (offset, mut limit) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
            Some(_) => return Err(unsupported("this form of `limit`", "limit", place)),
        };
        if let Some(fetch) = &query.fetch {
            if fetch.with_ties || fetch.percent || fetch.quantity.is_none() || limit.is_some() {
                let problem = Problem::new("this form of `fetch` is not supported").about("fetch");
                return Err(problem
                    .help("write `limit 10`, or for ties `qualify rank() over (…) <= 10`")
                    .near(place));
            }
            limit = fetch.quantity.as_ref();
        }
        let mut count = |tree: Option<&Expr>, word: &'static str| {
            let Some(tree) = tree else { return Ok(None) };
            let (value, place) = self.constant(tree, word, place)?;
            let wrong = || Problem::new(format!("`{word}` takes a whole number from 0 up")).near(place);
            if value.is_null() {
                Ok(None)
            } else {
                value.to_i64().and_then(|it| it.try_into().ok()).map(Some).ok_or_else(wrong)
            }
        };
        Ok((count(offset, "offset")?.unwrap_or(0), count(limit, "limit")?))
    }

    /// The value of an expression that reads no row, and its place. `what` takes it.
    fn constant(&mut self, tree: &Expr, what: &'static str, near: Location) -> Result<(Value, Location)> {
        let value = self.scalar(tree, Context::new(&Scope::default(), Clause::Plain(what), near))?;
        let compiled =
            Expression::of_tree(&value.text(&self.columns), value.tree(), &Schema::new(Rest::Nothing));
        let constant = compiled.map_err(|problem| value.blame(problem))?.constant().cloned();
        let constant =
            constant.ok_or_else(|| value.blame(Problem::new(format!("`{what}` takes a constant"))))?;
        Ok((constant, value.place))
    }

    /// The column that a value is, or a new one, whose definition is added to `computed`.
    fn column_of(
        &mut self,
        value: &Scalar,
        name: Option<&str>,
        computed: &mut Vec<(Column, Scalar)>,
    ) -> Column {
        value.as_column().unwrap_or_else(|| {
            let column = match name {
                Some(name) => self.columns.add(name),
                None => self.columns.add_for(value),
            };
            computed.push((column, value.clone()));
            column
        })
    }

    fn count_table(&mut self) -> Result<()> {
        self.tables += 1;
        if self.tables > MOST_TABLES {
            Err(too_large(&format!("reads more than {MOST_TABLES} tables")))
        } else {
            Ok(())
        }
    }

    fn count_copy(&mut self, size: usize) -> Result<()> {
        self.copied += size;
        if self.copied > MOST_COPIED {
            Err(too_large("repeats too much through its aliases and subqueries"))
        } else {
            Ok(())
        }
    }
}

fn check_width(columns: usize, place: Location) -> Result<()> {
    let problem = || Problem::new(format!("this list has more than {MOST_COLUMNS} columns"));
    if columns > MOST_COLUMNS { Err(problem().near(place)) } else { Ok(()) }
}

/// Gives a table's first columns the names in its alias, as in `t(a, b)`.
fn rename(items: &mut [Item], alias: &TableAlias) -> Result<()> {
    let mut items = items.iter_mut();
    for Ident { value, span, .. } in alias.columns.iter().map(|column| &column.name) {
        let Some(Item::Named(name, _)) = items.next() else {
            let problem =
                Problem::new(format!("`{}` has no known column to call `{value}`", alias.name.value));
            return Err(problem.help("name the columns in a `select`").near(span.start));
        };
        *name = value.into();
    }
    Ok(())
}

fn start_of(body: &SetExpr) -> Location {
    match body {
        SetExpr::Select(select) => select.select_token.0.span.start,
        SetExpr::Query(query) => start_of(&query.body),
        SetExpr::SetOperation { left, .. } => start_of(left),
        SetExpr::Values(values) => {
            values.rows.first().map_or(Location::empty(), |row| row.opening_token.0.span.start)
        }
        _ => Location::empty(),
    }
}
