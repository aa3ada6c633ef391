//! `distinct`, `union`, `intersect`, `except` and `values`. All that drops repeats is a grouping by every column.

use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, Values};
use sqlparser::tokenizer::Location;

use super::expression::{Clause, Context};
use super::scope::Scope;
use super::{Binder, Bound, Item, check_width, start_of};
use crate::problem::Problem;
use crate::query::mistake::{Result, unsupported};
use crate::query::relation::{Definition, Operator, Relation};
use crate::query::scalar::{Column, Scalar};

impl Binder<'_> {
    pub(super) fn body(&mut self, body: &SetExpr, outer: Option<&Scope>) -> Result<Bound> {
        match body {
            SetExpr::Select(select) => self.select(select, None, outer),
            SetExpr::Query(query) => self.query(query, outer),
            SetExpr::Values(values) => self.values(values, start_of(body)),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (place, sides) = (start_of(right), [self.body(left, outer)?, self.body(right, outer)?]);
                match (op, set_quantifier) {
                    (SetOperator::Union, SetQuantifier::All) => self.union(sides, place),
                    (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => {
                        self.union(sides, place).and_then(|all| self.distinct(all, place))
                    }
                    (_, SetQuantifier::None | SetQuantifier::Distinct) => {
                        self.compare(sides, *op == SetOperator::Intersect, place)
                    }
                    _ => {
                        let written = format!("`{op} {set_quantifier}`").to_lowercase();
                        Err(unsupported(&written, &op.to_string(), start_of(left)))
                    }
                }
            }
            _ => Err(Problem::new("a query only reads, with `select` or `values`").near(start_of(body))),
        }
    }

    fn values(&mut self, values: &Values, place: Location) -> Result<Bound> {
        self.count_table()?;
        let (scope, width) = (Scope::default(), values.rows.first().map_or(0, |row| row.content.len()));
        check_width(width, place)?;
        let mut rows = Vec::new();
        for row in &values.rows {
            let place = row.opening_token.0.span.start;
            if row.content.len() != width {
                return Err(Problem::new(format!(
                    "this row has {} values, and the first {width}",
                    row.content.len()
                ))
                .near(place));
            }
            let context = Context::new(&scope, Clause::Plain("values"), place);
            rows.push(row.content.iter().map(|tree| self.scalar(tree, context)).collect::<Result<Vec<_>>>()?);
        }
        if rows.iter().flatten().any(|value| !value.columns().is_empty()) {
            return Err(unsupported("a subquery in `values`", "select", place));
        }
        let columns = Vec::from_iter((0..width).map(|place| self.columns.add(&format!("col{place}"))));
        let items =
            columns.iter().map(|&column| Item::Named(self.columns.name(column).clone(), column)).collect();
        Ok(Bound { relation: Relation::leaf(Operator::Values { columns, rows }), items, order: Vec::new() })
    }

    pub(super) fn distinct(&mut self, mut bound: Bound, place: Location) -> Result<Bound> {
        // A field of a `*` is among what is selected.
        let mut sorted: Vec<Column> = bound.order.iter().filter_map(|sort| sort.by.as_column()).collect();
        sorted.retain(|column| bound.items.iter().any(|item| self.holds(item, *column)));
        let mut keys = self.all_columns(&mut bound, place);
        for column in sorted {
            if keys.iter().all(|(key, _)| *key != column) {
                keys.push((column, Scalar::of(column, place)));
            }
        }
        if let Some(sort) = bound.order.iter().find(|sort| keys.iter().all(|(_, key)| *key != sort.by)) {
            let problem =
                Problem::new("with `distinct`, `order by` can only go by the columns that are selected");
            return Err(sort.by.blame(problem));
        }
        Ok(Bound { relation: bound.relation.then(Operator::Group { keys, calls: Vec::new() }), ..bound })
    }

    fn union(&mut self, [mut left, mut right]: [Bound; 2], place: Location) -> Result<Bound> {
        let mut of = [self.fix_columns(&mut left), self.fix_columns(&mut right)];
        let is_named = |item: &Item| matches!(item, Item::Named(..));
        if !left.items.iter().map(is_named).eq(right.items.iter().map(is_named)) {
            let problem = match left.items.iter().chain(&right.items).all(is_named) {
                true => Problem::new(format!(
                    "this query has {} columns, and the one before it {}",
                    of[1].len(),
                    of[0].len()
                )),
                false => Problem::new("the columns of these two queries cannot be matched up")
                    .help("name them, in place of `*`"),
            };
            return Err(problem.near(place));
        }
        let mut columns = Vec::new();
        for item in &mut left.items {
            let (name, column) = match item {
                Item::Named(name, column) => (name.as_str(), column),
                Item::Members(column, _) => ("*", column),
                Item::Fields(_) => continue,
            };
            *column = self.columns.add(name);
            columns.push(*column);
        }
        for sides in left.items.iter_mut().zip(&right.items) {
            let (Item::Members(_, known), Item::Members(_, theirs)) = sides else { continue };
            known.retain_mut(|(name, column)| {
                let Some((_, other)) = theirs.iter().find(|(other, _)| other == name) else { return false };
                of[0].push(std::mem::replace(column, self.columns.add(name)));
                of[1].push(*other);
                columns.push(*column);
                true
            });
        }
        let relation = Relation {
            operator: Operator::Union { columns, of, place },
            inputs: vec![left.relation, right.relation],
        };
        Ok(Bound { relation, items: left.items, order: Vec::new() })
    }

    /// The rows of the first side that the second has too, or else lacks.
    fn compare(&mut self, sides: [Bound; 2], is_shared: bool, place: Location) -> Result<Bound> {
        let mut marks = ["true", "false"].into_iter();
        let sides = sides.map(|Bound { relation, mut items, .. }| {
            let mark = self.columns.add("is_first");
            items.push(Item::Named("is_first".into(), mark));
            let relation =
                relation.compute(vec![(mark, Scalar::made(marks.next().unwrap_or_default(), &[], place))]);
            Bound { relation, items, order: Vec::new() }
        });
        let mut both = self.union(sides, place)?;
        let Some(Item::Named(_, mark)) = both.items.pop() else { unreachable!("it has just been added") };
        let (keys, mark) = (self.all_columns(&mut both, place), Scalar::of(mark, place));
        let [first, second] = ["in_first", "in_second"].map(|name| self.columns.add(name));
        let count = |template| Scalar::made(template, &[&mark], place);
        let calls = vec![
            (first, count("count(*) filter (where a)")),
            (second, count("count(*) filter (where not a)")),
        ];
        let counts = [&Scalar::of(first, place), &Scalar::of(second, place)];
        let condition =
            Scalar::made(if is_shared { "a > 0 and b > 0" } else { "a > 0 and b = 0" }, &counts, place);
        Ok(Bound {
            relation: both.relation.then(Operator::Group { keys, calls }).filter(vec![condition]),
            ..both
        })
    }

    /// The keys of a grouping by all that a row has.
    fn all_columns(&mut self, bound: &mut Bound, place: Location) -> Vec<Definition> {
        let mut keys = Vec::<Definition>::new();
        for column in self.fix_columns(bound) {
            keys.extend(
                keys.iter().all(|(key, _)| *key != column).then(|| (column, Scalar::of(column, place))),
            );
        }
        for item in &mut bound.items {
            if let Item::Members(_, known) = item {
                known.clear();
            }
        }
        keys
    }

    /// A column for each item.
    fn fix_columns(&mut self, bound: &mut Bound) -> Vec<Column> {
        bound.items.iter_mut().for_each(|item| self.gather(item));
        let column = |item: &Item| match *item {
            Item::Named(_, column) | Item::Members(column, _) => Some(column),
            Item::Fields(_) => None,
        };
        bound.items.iter().filter_map(column).collect()
    }
}
