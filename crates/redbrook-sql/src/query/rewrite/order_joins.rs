//! Inner joins keep the order in which they are written, except that a table waits until an equality ties it to the others.

use sqlparser::tokenizer::Location;

use super::push_filters::{push_filters, take_within};
use crate::query::columns::{ColumnSet, Columns};
use crate::query::relation::{Join, JoinKind, Operator, Relation};
use crate::query::scalar::{RANDOM, Scalar};

struct Input {
    relation: Relation,
    columns: ColumnSet,
    is_single: bool,
    /// Of the join that names it.
    place: Location,
}

/// Gives the rows of an inner join for which `later` holds as well.
pub(super) fn order_joins(join: Relation, later: Vec<Scalar>, all: &Columns) -> Relation {
    let (mut tables, mut conditions) = (Vec::new(), Vec::new());
    flatten(join, Location::empty(), &mut tables, &mut conditions);
    conditions.extend(later);
    let mut inputs = Vec::from_iter(tables.into_iter().map(|(relation, place)| {
        let columns = relation.columns(all);
        let relation = push_filters(relation, take_within(&mut conditions, &columns), all);
        Input { is_single: relation.is_single(all), relation, columns, place }
    }));
    // A join cannot follow the clock.
    let by_clock = Vec::from_iter(conditions.extract_if(.., |it| it.reads_clock()));
    // A join with one row needs no equality, if that row is on its right.
    let first = inputs.iter().position(|input| !input.is_single).unwrap_or(0);
    let Input { mut relation, mut columns, .. } = inputs.remove(first);
    while !inputs.is_empty() {
        let is_tied =
            |input: &Input| conditions.iter().any(|it| it.as_key(&columns, &input.columns).is_some());
        let next =
            inputs.iter().position(is_tied).or_else(|| inputs.iter().position(|input| input.is_single));
        let mut next = inputs.remove(next.unwrap_or(0));
        columns.append(&mut next.columns);
        relation =
            relation.join(JoinKind::Inner, next.relation, take_within(&mut conditions, &columns), next.place);
    }
    relation.filter([conditions, by_clock].concat())
}

fn flatten(
    relation: Relation,
    place: Location,
    tables: &mut Vec<(Relation, Location)>,
    conditions: &mut Vec<Scalar>,
) {
    match relation {
        Relation {
            operator: Operator::Join(Join { kind: JoinKind::Inner, on, as_of: None, place }),
            inputs,
        } => {
            inputs.into_iter().for_each(|input| flatten(input, place, tables, conditions));
            conditions.extend(on);
        }
        Relation { operator: Operator::Filter(own), mut inputs }
            if own.iter().all(|condition| condition.call_among(&RANDOM).is_none()) =>
        {
            flatten(inputs.swap_remove(0), place, tables, conditions);
            conditions.extend(own);
        }
        table => tables.push((table, place)),
    }
}
