//! `from`: tables, windows, `unnest`, and the joins between them.

use std::path::Path;
use std::time::Duration;

use redbrook_flow::Hopping;
use smol_str::SmolStr;
use sqlparser::ast::{
    self, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Spanned, TableAlias, TableFactor,
    TableVersion, TableWithJoins,
};
use sqlparser::tokenizer::Location;

use super::expression::{Clause, Context};
use super::scope::{Merged, Scope, is_named};
use super::{Binder, Bound, Item, Named, rename};
use crate::plan::WindowKind;
use crate::problem::Problem;
use crate::query::emit::Table;
use crate::query::mistake::{Result, unsupported};
use crate::query::parse::{WINDOW_FUNCTIONS, table_name, windowed_table};
use crate::query::relation::{Join, JoinKind, Operator, Relation, Windows};
use crate::query::rewrite::conjuncts;
use crate::query::scalar::{Column, Scalar, plain_arguments};
use crate::value::Value;

/// Some joined tables, and their names.
type Tables<'a> = (Relation, Scope<'a>);

impl Binder<'_> {
    pub(super) fn from<'s>(
        &mut self,
        from: &[TableWithJoins],
        outer: Option<&'s Scope<'s>>,
    ) -> Result<Tables<'s>> {
        let mut all = None::<Tables>;
        for tables in from {
            all = Some(match all {
                Some(all) if as_unnest(&tables.relation).is_some() => {
                    self.unnest(all, &tables.relation).and_then(|all| self.joins(all, &tables.joins))?
                }
                Some(all) => {
                    let (place, next) = (place_of(&tables.relation), self.tables(tables, outer)?);
                    self.join(all, next, (JoinKind::Inner, false), &JoinConstraint::None, place)?
                }
                None => self.tables(tables, outer)?,
            });
        }
        all.map_or_else(
            || self.count_table().map(|()| (Relation::default(), Scope { outer, ..Scope::default() })),
            Ok,
        )
    }

    fn tables<'s>(&mut self, tables: &TableWithJoins, outer: Option<&'s Scope<'s>>) -> Result<Tables<'s>> {
        if as_of(&tables.relation).is_some() {
            let problem = Problem::new("`for system_time as of` goes after the table that is joined")
                .about("system_time");
            return Err(problem.near(place_of(&tables.relation)));
        }
        self.factor(&tables.relation, outer).and_then(|first| self.joins(first, &tables.joins))
    }

    fn joins<'s>(&mut self, mut left: Tables<'s>, joins: &[ast::Join]) -> Result<Tables<'s>> {
        for ast::Join { relation, join_operator, .. } in joins {
            use JoinOperator as Sql;
            let place = place_of(relation);
            let (kind, is_mirrored, constraint) = match join_operator {
                Sql::Join(on) | Sql::Inner(on) | Sql::CrossJoin(on) => (JoinKind::Inner, false, on),
                Sql::Left(on) | Sql::LeftOuter(on) => (JoinKind::Left, false, on),
                Sql::Right(on) | Sql::RightOuter(on) => (JoinKind::Left, true, on),
                Sql::FullOuter(on) => (JoinKind::Full, false, on),
                Sql::Semi(on) | Sql::LeftSemi(on) => (JoinKind::Semi, false, on),
                Sql::Anti(on) | Sql::LeftAnti(on) => (JoinKind::Anti, false, on),
                _ => {
                    let problem = Problem::new("this kind of join is not supported");
                    return Err(problem
                        .help("for the row in force at a time, write `join t for system_time as of …`")
                        .near(place));
                }
            };
            if as_unnest(relation).is_some() {
                let is_plain = match constraint {
                    JoinConstraint::On(Expr::Value(truth)) => truth.value == ast::Value::Boolean(true),
                    other => *other == JoinConstraint::None,
                };
                if kind != JoinKind::Inner || !is_plain {
                    let problem = Problem::new("`unnest` takes no outer join and no condition");
                    return Err(problem
                        .help("write `cross join unnest(…)`, and put conditions in `where`")
                        .near(place));
                }
                left = self.unnest(left, relation)?;
                continue;
            }
            let as_of = as_of(relation)
                .map(|time| self.scalar(time, Context::new(&left.1, Clause::Plain("as of"), place)));
            let (as_of, right) = (as_of.transpose()?, self.factor(relation, left.1.outer)?);
            left = self.join(left, right, (kind, is_mirrored), constraint, place)?;
            match (as_of, &mut left.0.operator) {
                (None, _) => {}
                (as_of, Operator::Join(join @ Join { kind: JoinKind::Inner | JoinKind::Left, .. }))
                    if !is_mirrored =>
                {
                    join.as_of = as_of;
                }
                _ => {
                    return Err(unsupported(
                        "`as of` in any but a plain inner or left join",
                        "system_time",
                        place,
                    ));
                }
            }
        }
        Ok(left)
    }

    fn join<'s>(
        &mut self,
        (left, mut scope): Tables<'s>,
        (right, theirs): Tables<'s>,
        (kind, is_mirrored): (JoinKind, bool),
        constraint: &JoinConstraint,
        place: Location,
    ) -> Result<Tables<'s>> {
        if let Some(twice) = theirs.aliases().find(|alias| scope.table(alias).is_some()) {
            let problem = Problem::new(format!("two tables go by the name `{twice}`"));
            return Err(problem.help("give one of them an alias").near(place));
        }
        let (mut on, mut later, mut merged, mut computed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for name in if let JoinConstraint::Using(names) = constraint { &names[..] } else { &[] } {
            let (name, of) =
                (table_name(name), [self.shared_column(name, &scope)?, self.shared_column(name, &theirs)?]);
            let [own, other] = of.map(|column| Scalar::of(column, name.span.start));
            on.push(Scalar::made("a = b", &[&own, &other], place));
            let value = match kind {
                JoinKind::Full => Scalar::made("coalesce(a, b)", &[&own, &other], place),
                _ => {
                    if is_mirrored {
                        other
                    } else {
                        own
                    }
                }
            };
            let column = self.column_of(&value, Some(&name.value), &mut computed);
            merged.push(Merged { name: name.value.into(), column, of });
        }
        let own_tables = scope.tables.len();
        scope.tables.extend(theirs.tables);
        scope.order.clear();
        match constraint {
            JoinConstraint::On(condition) => {
                on = conjuncts(&self.scalar(condition, Context::new(&scope, Clause::Plain("on"), place))?);
                later.extend(on.extract_if(.., |condition| self.has_subquery(condition)));
            }
            JoinConstraint::Using(_) | JoinConstraint::None => {}
            _ => {
                return Err(Problem::new("this form of join is not supported")
                    .help("write `on` or `using`")
                    .near(place));
            }
        }
        if let Some(condition) = later.first().filter(|_| kind != JoinKind::Inner) {
            let problem = Problem::new("only an inner join can have a subquery in its `on`");
            return Err(condition.blame(problem.help("filter the joined table in a subquery of its own")));
        }
        if kind.gives_right_columns() {
            scope.merged.extend(theirs.merged.into_iter().chain(merged));
        } else {
            scope.tables.truncate(own_tables);
        }
        let [left, right] = if is_mirrored { [right, left] } else { [left, right] };
        Ok((self.filter(left.join(kind, right, on, place).compute(computed), later)?, scope))
    }

    /// One side's column of `using`.
    fn shared_column(&mut self, name: &ObjectName, side: &Scope) -> Result<Column> {
        let name = table_name(name);
        let found = side.find(&name, &self.columns)?.ok_or_else(|| side.unknown(&name).on(&name))?;
        let problem =
            || Problem::new(format!("`using` needs a column, and `{}` is a part of `*`", name.value));
        Column::of(&found.tree(&name, &mut self.columns))
            .ok_or_else(|| problem().help("write `on`").on(&name))
    }

    fn factor<'s>(&mut self, factor: &TableFactor, outer: Option<&'s Scope<'s>>) -> Result<Tables<'s>> {
        let (name, alias, Bound { relation, mut items, order }) = match factor {
            _ if as_unnest(factor).is_some() => {
                return self.from(&[], outer).and_then(|none| self.unnest(none, factor));
            }
            TableFactor::Table {
                name,
                alias,
                args,
                version,
                sample: None,
                with_ordinality: false,
                with_hints,
                ..
            } if with_hints.is_empty()
                && (version.is_none() || (args.is_none() && as_of(factor).is_some())) =>
            {
                let name = table_name(name);
                match args {
                    None => (Some(short_name(&name)), alias, self.table(&name)?),
                    Some(args) => {
                        self.windows(&name, &args.args, outer).map(|(name, bound)| (name, alias, bound))?
                    }
                }
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (None, alias, self.query(subquery, outer)?)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.tables(table_with_joins, outer);
            }
            _ => {
                let help = "`from` takes tables, subqueries, `unnest`, `tumble`, `hop` and `session`";
                return Err(Problem::new("this kind of table is not supported")
                    .help(help)
                    .near(place_of(factor)));
            }
        };
        alias.iter().try_for_each(|alias| rename(&mut items, alias))?;
        let alias = alias.as_ref().map(|alias| alias.name.value.as_str().into()).or(name);
        Ok((relation, Scope { order, ..Scope::of(alias, items, outer) }))
    }

    fn table(&mut self, name: &Ident) -> Result<Bound> {
        self.count_table()?;
        let Some(place) = self.named.iter().rposition(|(own, _)| is_named(own, &name.value)) else {
            let tables = || self.catalog.tables.iter();
            let found = tables()
                .find(|(own, _)| *own == name.value)
                .or_else(|| tables().find(|it| is_named(&it.0, &name.value)));
            let names = tables().map(|(name, _)| &**name).chain(self.named.iter().map(|(name, _)| &**name));
            let (_, table) = found.ok_or_else(|| Problem::unknown("table", &name.value, names).on(name))?;
            return Ok(self.scan(table.clone(), name));
        };
        let table = match std::mem::replace(&mut self.named[place].1, Named::Inline(None)) {
            Named::Inline(bound) => {
                let problem = || {
                    Problem::new(format!(
                        "`{}` reads an outer query, so it can be read only once",
                        name.value
                    ))
                };
                return bound.ok_or_else(|| problem().on(name));
            }
            Named::Unread(bound) => self.finish(bound)?,
            Named::Shared(table) => table,
        };
        self.named[place].1 = Named::Shared(table.clone());
        Ok(self.scan(table, name))
    }

    fn scan(&mut self, table: Table, name: &Ident) -> Bound {
        let known = &self.plan[table.node].output;
        let (names, is_single) = (known.schema.all_names(), known.key.as_ref().is_some_and(Vec::is_empty));
        let scan = self.columns.add_scan(table, &short_name(name), known.schema.clone(), is_single);
        let items = match names {
            Some(names) => names
                .into_iter()
                .map(|name| Item::Named(name.clone(), self.columns.field(scan, &name)))
                .collect(),
            None => vec![Item::Fields(scan)],
        };
        Bound { relation: Relation::leaf(Operator::Scan(scan)), items, order: Vec::new() }
    }

    /// Also gives the name of the table that it reads.
    fn windows(
        &mut self,
        function: &Ident,
        arguments: &[ast::FunctionArg],
        outer: Option<&Scope>,
    ) -> Result<(Option<SmolStr>, Bound)> {
        let (kind, place) = (function.value.to_lowercase(), function.span.start);
        let (table, time, lengths) = match (kind.as_str(), plain_arguments(arguments).as_deref()) {
            ("tumble" | "session", Some(&[table, time, size])) => (table, time, [size, size]),
            ("hop", Some(&[table, time, every, size])) => (table, time, [every, size]),
            ("tumble" | "session" | "hop", _) => {
                let lengths = if kind == "hop" {
                    "interval '1 minute', interval '1 hour'"
                } else {
                    "interval '1 minute'"
                };
                let help = format!("write it as in `{kind}(orders, placed_at, {lengths})`");
                return Err(Problem::new(format!("these are not the arguments of `{kind}`"))
                    .help(help)
                    .on(function));
            }
            _ => {
                return Err(
                    Problem::unknown("table function", &function.value, WINDOW_FUNCTIONS).on(function)
                );
            }
        };
        let (name, mut bound) = match (table, windowed_table(table)) {
            (Expr::Subquery(query), _) => (None, self.query(query, outer)?),
            (_, Some(name)) => (Some(short_name(&name)), self.table(&name)?),
            _ => return Err(Problem::new(format!("the first argument of `{kind}` is a table")).on(function)),
        };
        let scope = Scope::of(name.clone(), bound.items.clone(), None);
        let time = self.scalar(time, Context::new(&scope, Clause::Plain("a window's time"), place))?;
        let (every, size) = (self.length(lengths[0], place)?, self.length(lengths[1], place)?);
        if size < every || size.as_micros() > every.as_micros() * u128::from(Hopping::MOST_PANES) {
            let problem =
                Problem::new(format!("a hop's size is from 1 to {} times its step", Hopping::MOST_PANES));
            return Err(problem.help("the step comes first: `hop(t, at, every, size)`").on(function));
        }
        let (names, every) = ([WindowKind::START, WindowKind::END], (kind != "session").then_some(every));
        let bounds = names.clone().map(|name| self.columns.add(&name));
        bound.items.retain(|item| !matches!(item, Item::Named(name, _) if names.contains(name)));
        bound.items.extend(names.into_iter().zip(bounds).map(|(name, column)| Item::Named(name, column)));
        let windows = Windows { time, size, every, bounds, previous: self.columns.add("previous"), place };
        bound.relation = bound.relation.then(Operator::Windows(windows));
        Ok((name, bound))
    }

    fn length(&mut self, tree: &Expr, near: Location) -> Result<Duration> {
        let (value, place) = self.constant(tree, "a window's length", near)?;
        let interval = match &value {
            Value::Interval(interval) => Some(*interval),
            Value::String(text) => crate::value::Interval::parse(text),
            _ => None,
        };
        if interval.is_some_and(|interval| interval.months != 0) {
            let problem = Problem::new("months differ in length, so they cannot be that of a window");
            return Err(problem.help("write `group by date_trunc('month', …)`").near(place));
        }
        let micros = interval.and_then(|interval| i64::try_from(interval.exact_micros()).ok());
        let problem = || Problem::new("a window's length is an interval of whole milliseconds, above zero");
        let micros = micros.filter(|micros| *micros > 0 && micros % 1_000 == 0);
        micros
            .map(|it| Duration::from_micros(it as u64))
            .ok_or_else(|| problem().help("write it as in `interval '5 minutes'`").near(place))
    }

    /// Gives each of the rows so far once for each item of a list.
    fn unnest<'s>(
        &mut self,
        (mut relation, mut scope): Tables<'s>,
        factor: &TableFactor,
    ) -> Result<Tables<'s>> {
        let place = place_of(factor);
        let Some((Some(list), alias)) = as_unnest(factor) else {
            return Err(Problem::new("`unnest` takes one list, and nothing more").near(place));
        };
        let list = self.scalar(list, Context::new(&scope, Clause::Plain("unnest"), place))?;
        let name = alias.map_or("unnest", |alias| &alias.name.value);
        let item =
            self.columns.add(alias.and_then(|alias| alias.columns.first()).map_or(name, |it| &it.name.value));
        let mut items = vec![Item::Named(name.into(), item)];
        alias.into_iter().try_for_each(|alias| rename(&mut items, alias))?;
        scope.tables.push((Some(name.into()), items));
        let list = self.attach(&mut relation, &list)?;
        Ok((relation.then(Operator::Unnest((item, list))), scope))
    }
}

/// Its list, if that is all that it is given, and its alias.
fn as_unnest(factor: &TableFactor) -> Option<(Option<&Expr>, Option<&TableAlias>)> {
    let (name, arguments, with_ordinality, alias) = match factor {
        TableFactor::Table { name, args: Some(args), with_ordinality, alias, .. } => {
            (name, &args.args, with_ordinality, alias)
        }
        TableFactor::Function { name, args, with_ordinality, alias, .. } => {
            (name, args, with_ordinality, alias)
        }
        TableFactor::UNNEST { array_exprs, with_offset, with_ordinality, alias, .. } => {
            let is_plain = array_exprs.len() == 1 && !with_offset && !with_ordinality;
            return Some((array_exprs.first().filter(|_| is_plain), alias.as_ref()));
        }
        _ => return None,
    };
    let list =
        plain_arguments(arguments).filter(|lists| lists.len() == 1 && !with_ordinality).map(|lists| lists[0]);
    table_name(name).value.eq_ignore_ascii_case("unnest").then_some((list, alias.as_ref()))
}

fn as_of(factor: &TableFactor) -> Option<&Expr> {
    if let TableFactor::Table { version: Some(TableVersion::ForSystemTimeAsOf(time)), .. } = factor {
        Some(time)
    } else {
        None
    }
}

/// What a table with no alias goes by: `orders` for `shop.orders` and for `'data/orders.csv'`.
fn short_name(name: &Ident) -> SmolStr {
    let short = match name.quote_style {
        Some('\'') => Path::new(&name.value).file_name().and_then(|file| file.to_str()?.split('.').next()),
        _ => name.value.rsplit('.').next(),
    };
    short.unwrap_or(&name.value).into()
}

fn place_of(factor: &TableFactor) -> Location {
    match factor {
        TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => table_name(name).span.start,
        TableFactor::Derived { subquery, .. } => super::start_of(&subquery.body),
        other => other.span().start,
    }
}
