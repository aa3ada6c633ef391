//! One `select`, clause by clause in the order in which they apply.

use smol_str::SmolStr;
use sqlparser::ast::{
    self, Distinct, Expr, GroupByExpr, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, OrderBySort,
    Select, SelectItem, SelectItemQualifiedWildcardKind,
};
use sqlparser::tokenizer::Location;

use super::expression::{Alias, Clause, Context};
use super::scope::{Scope, is_named};
use super::{Binder, Bound, Item, check_width};
use crate::problem::Problem;
use crate::query::mistake::{Result, unsupported};
use crate::query::parse::table_name;
use crate::query::relation::{Definition, Operator, Partition, Relation, Sort};
use crate::query::rewrite::conjuncts;
use crate::query::scalar::{Scalar, arguments_of, as_call};

/// The most keys of an `order by`.
const MOST_SORTS: usize = 16;

/// One item of a `select`, with `*` spelt out as far as that is known.
pub(super) enum Output {
    Value(SmolStr, Scalar),
    Rest(Item, Location),
}

/// All that is evaluated after any grouping.
pub(super) struct Results {
    pub outputs: Vec<Output>,
    pub having: Option<Scalar>,
    qualify: Option<Scalar>,
    /// Its `by` is that of `distinct on`.
    partition: Partition,
}

impl Output {
    pub(super) fn of(item: &Item, place: Location) -> Self {
        match item {
            Item::Named(name, column) => Self::Value(name.clone(), Scalar::of(*column, place)),
            rest => Self::Rest(rest.clone(), place),
        }
    }
}

impl Results {
    pub(super) fn scalars(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let outputs = self
            .outputs
            .iter_mut()
            .filter_map(|it| if let Output::Value(_, value) = it { Some(value) } else { None });
        let order = self.partition.order.iter_mut().map(|sort| &mut sort.by);
        outputs.chain(&mut self.having).chain(&mut self.qualify).chain(&mut self.partition.by).chain(order)
    }
}

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: &Select,
        order_by: Option<&OrderBy>,
        outer: Option<&Scope>,
    ) -> Result<Bound> {
        let place = select.select_token.0.span.start;
        check_clauses(select, place)?;
        let (mut relation, scope) = self.from(&select.from, outer)?;
        let mut context = Context::new(&scope, Clause::Select, place);
        context.windows = &select.named_window;
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            context.keys = keys;
        }
        let mut objects = Vec::new();
        let (outputs, aliases) = self.outputs(select, context, &mut objects)?;
        relation = objects.into_iter().fold(relation, |relation, object| relation.compute(vec![object]));
        context.aliases = &aliases;

        let mut bind = |tree: &Option<Expr>, clause| {
            tree.as_ref().map(|it| self.scalar(it, context.within(clause))).transpose()
        };
        let selection = bind(&select.selection, Clause::Plain("where"))?;
        let (having, qualify) = (bind(&select.having, Clause::Having)?, bind(&select.qualify, Clause::Last)?);
        let (keys, last) = (self.keys(&select.group_by, &outputs, context)?, context.within(Clause::Last));
        let mut partition = Partition::default();
        partition
            .order
            .extend(order_by.map(|it| self.order_by(it, &outputs, last)).transpose()?.into_iter().flatten());
        for key in if let Some(Distinct::On(keys)) = &select.distinct { &keys[..] } else { &[] } {
            check_width(partition.by.len(), place)?;
            partition.by.push(self.output_or_scalar(key, &outputs, last)?);
        }
        let mut results = Results { outputs, having, qualify, partition };

        relation = self.filter(relation, selection.iter().flat_map(conjuncts).collect())?;
        relation = self.group(relation, keys, &mut results)?;
        relation = self.filter(relation, results.having.take().iter().flat_map(conjuncts).collect())?;
        for value in results.scalars() {
            *value = self.attach(&mut relation, value)?;
        }
        relation = self
            .over(relation, &mut results)?
            .filter(results.qualify.take().iter().flat_map(conjuncts).collect());
        relation = self.unnest_outputs(relation, &mut results)?;
        self.forget_subqueries();
        let Results { outputs, partition: Partition { by, mut order }, .. } = results;
        // As in DuckDB, the rows of a subquery stay in its order, so a `limit` keeps the first of them.
        if order_by.is_none() && select.distinct.is_none() && !scope.order.is_empty() {
            let columns = relation.columns(&self.columns);
            order
                .extend(scope.order.iter().take_while(|sort| sort.by.columns().is_subset(&columns)).cloned());
        }
        let mut bound = self.project(relation, outputs, order);
        match select.distinct {
            Some(Distinct::Distinct) => self.distinct(bound, place),
            Some(Distinct::On(_)) => {
                let partition = Partition { by, order: bound.order.clone() };
                bound.relation = bound.relation.then(Operator::Limit { partition, skip: 0, last: 1 });
                Ok(bound)
            }
            Some(Distinct::All) | None => Ok(bound),
        }
    }

    /// Also gives those that have an alias. What a `*` needs computed first is added to `objects`.
    fn outputs(
        &mut self,
        select: &Select,
        context: Context,
        objects: &mut Vec<Definition>,
    ) -> Result<(Vec<Output>, Vec<Alias>)> {
        let (mut outputs, mut aliases) = (Vec::new(), Vec::new());
        for item in &select.projection {
            let mut context = context;
            context.aliases = &aliases;
            match item {
                SelectItem::UnnamedExpr(tree) => {
                    let (value, name) = (self.scalar(tree, context)?, self.name_of(tree, context.scope));
                    outputs.push(Output::Value(name.unwrap_or_else(|| tree.to_string().into()), value));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let (name, value) = (SmolStr::new(&alias.value), self.scalar(expr, context)?);
                    outputs.push(Output::Value(name.clone(), value.clone()));
                    aliases.push((name, value));
                }
                SelectItem::Wildcard(options) => {
                    let items = self.all_items(context, objects);
                    outputs.extend(self.wildcard(&items, options, context, objects)?);
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(alias),
                    options,
                ) => {
                    let alias = table_name(alias);
                    let unknown =
                        || Problem::unknown("table", &alias.value, context.scope.aliases()).on(&alias);
                    let items = context.scope.table(&alias.value).ok_or_else(unknown)?.to_vec();
                    outputs.extend(self.wildcard(&items, options, context, objects)?);
                }
                _ => return Err(unsupported("this form of output", "select", context.place)),
            }
            check_width(outputs.len(), select.select_token.0.span.start)?;
        }
        match outputs.is_empty() {
            true => Err(Problem::new("this `select` has no columns").near(context.place)),
            false => Ok((outputs, aliases)),
        }
    }

    pub(super) fn order_by(
        &mut self,
        order_by: &OrderBy,
        outputs: &[Output],
        context: Context,
    ) -> Result<Vec<Sort>> {
        let mut order = Vec::new();
        match &order_by.kind {
            OrderByKind::Expressions(items) => {
                for OrderByExpr { expr, options, .. } in items {
                    order.push(sort(self.output_or_scalar(expr, outputs, context)?, options)?);
                    check_length(&order)?;
                }
            }
            OrderByKind::All(options) => {
                for position in 1..=outputs.len() {
                    order.push(sort(output_at(position, outputs, context.place)?, options)?);
                }
            }
        }
        check_length(&order).map(|()| order)
    }

    /// A bare name or number is an output, if it can be.
    fn output_or_scalar(&mut self, tree: &Expr, outputs: &[Output], context: Context) -> Result<Scalar> {
        match (tree, as_position(tree)) {
            (_, Some((position, place))) => output_at(position, outputs, place),
            (Expr::Identifier(name), _) if let Some(value) = output_named(&name.value, outputs) => {
                Ok(value.clone())
            }
            _ => self.scalar(tree, context),
        }
    }

    /// `select unnest(tags) …`.
    fn unnest_outputs(&mut self, relation: Relation, results: &mut Results) -> Result<Relation> {
        let mut found = None;
        for value in results.scalars().filter(|value| value.call_among(&["unnest"]).is_some()) {
            *value = value.try_replace(&mut |tree| {
                let Some(("unnest", call)) = as_call(tree) else { return Ok(None) };
                let own = value.part(tree);
                let Some(&[list]) = arguments_of(call).as_deref() else {
                    return Err(own.blame(Problem::new("`unnest` takes one list, and nothing more")));
                };
                let (item, first) =
                    found.get_or_insert_with(|| (self.columns.add("unnest"), value.part(list)));
                if *first != value.part(list) || first.call_among(&["unnest"]).is_some() {
                    let problem = Problem::new("a `select` can unnest only one list");
                    return Err(
                        own.blame(problem.help("put each in `from`, as in `from t, unnest(a) as x(item)`"))
                    );
                }
                Ok(Some(item.at(own.place)))
            })?;
        }
        Ok(found.into_iter().fold(relation, |relation, unnest| relation.then(Operator::Unnest(unnest))))
    }

    /// Makes a column of each output and each key of the order.
    fn project(&mut self, relation: Relation, outputs: Vec<Output>, mut order: Vec<Sort>) -> Bound {
        let mut computed = Vec::new();
        let item = |output| match output {
            Output::Value(name, value) => {
                Item::Named(name.clone(), self.column_of(&value, Some(&name), &mut computed))
            }
            Output::Rest(rest, _) => rest,
        };
        let items = outputs.into_iter().map(item).collect();
        for Sort { by, .. } in &mut order {
            let known = computed.iter().find(|(_, value)| value == by).map(|(column, _)| *column);
            *by = Scalar::of(known.unwrap_or_else(|| self.column_of(by, None, &mut computed)), by.place);
        }
        Bound { relation: relation.compute(computed), items, order }
    }
}

fn check_clauses(select: &Select, place: Location) -> Result<()> {
    let clauses = [
        ("top", select.top.is_some()),
        ("into", select.into.is_some()),
        ("lateral", !select.lateral_views.is_empty()),
        ("prewhere", select.prewhere.is_some()),
        ("connect", !select.connect_by.is_empty()),
        ("cluster", !select.cluster_by.is_empty()),
        ("distribute", !select.distribute_by.is_empty()),
        ("sort", !select.sort_by.is_empty()),
    ];
    let found = clauses.into_iter().find(|(_, is_there)| *is_there);
    found.map_or(Ok(()), |(word, _)| Err(unsupported(&format!("`{word}`"), word, place)))
}

pub(super) fn sort(by: Scalar, options: &OrderByOptions) -> Result<Sort> {
    let is_descending = match options.sort {
        Some(OrderBySort::Using(_)) => return Err(unsupported("`order by … using`", "using", by.place)),
        ref direction => *direction == Some(OrderBySort::Desc),
    };
    Ok(Sort { by, is_descending, nulls_first: options.nulls_first.unwrap_or(false) })
}

pub(super) fn check_length(order: &[Sort]) -> Result<()> {
    let problem = || Problem::new(format!("an `order by` has at most {MOST_SORTS} keys"));
    order.get(MOST_SORTS).map_or(Ok(()), |sort| Err(sort.by.blame(problem())))
}

pub(super) fn as_position(tree: &Expr) -> Option<(usize, Location)> {
    let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) = tree else {
        return None;
    };
    digits
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| (digits.parse().unwrap_or(usize::MAX), span.start))
}

/// Positions count from 1.
pub(super) fn output_at(position: usize, outputs: &[Output], place: Location) -> Result<Scalar> {
    let problem = match (
        outputs.get(position.wrapping_sub(1)),
        outputs.iter().take(position).any(|it| matches!(it, Output::Rest(..))),
    ) {
        (Some(Output::Value(_, value)), false) => return Ok(value.clone()),
        (_, true) => Problem::new("positions are not known after a `*` of a table with no fixed columns")
            .help("write the column's name"),
        _ => Problem::new(format!("there is no column {position}; they count from 1 to {}", outputs.len())),
    };
    Err(problem.near(place))
}

pub(super) fn output_named<'o>(name: &str, outputs: &'o [Output]) -> Option<&'o Scalar> {
    outputs.iter().find_map(|output| match output {
        Output::Value(own, value) if is_named(own, name) => Some(value),
        _ => None,
    })
}
