//! Each condition moves as near to the tables as it can, so that fewer rows cross shuffles and wait in state.

use super::order_joins::order_joins;
use crate::query::columns::{ColumnSet, Columns};
use crate::query::relation::{Join, JoinKind, Operator, Relation};
use crate::query::scalar::{RANDOM, Scalar};

/// Gives the rows of `relation` for which `conditions` hold.
pub(in crate::query) fn push_filters(
    relation: Relation,
    mut conditions: Vec<Scalar>,
    all: &Columns,
) -> Relation {
    // `as of` looks up rows that only append, so the clock takes them back after it.
    if matches!(relation.operator, Operator::Join(Join { as_of: Some(_), .. }))
        && conditions.iter().any(Scalar::reads_clock)
    {
        let (by_clock, others) = conditions.into_iter().partition(Scalar::reads_clock);
        return push_filters(relation, others, all).filter(by_clock);
    }
    let passing = match &relation.operator {
        Operator::Filter(_) => {
            let (Operator::Filter(own), input) = relation.peel() else { unreachable!("it is a filter") };
            // A random draw is one for each row that reaches it where it was written.
            if own.iter().any(|condition| condition.call_among(&RANDOM).is_some()) {
                let (draws, others) = own.into_iter().partition(|it| it.call_among(&RANDOM).is_some());
                return push_filters(input, others, all).filter([draws, conditions].concat());
            }
            return push_filters(input, [own, conditions].concat(), all);
        }
        Operator::Join(Join { kind: JoinKind::Inner, as_of: None, .. }) => {
            return order_joins(relation, conditions, all);
        }
        Operator::Join(Join { kind: JoinKind::Full, .. }) => None,
        Operator::Join(_) | Operator::Compute(_) | Operator::Unnest(_) | Operator::Windows(_) => {
            Some(relation.inputs[0].columns(all))
        }
        Operator::Group { keys, .. } if !keys.is_empty() => {
            // Below the grouping, a condition on a window's bounds would need a row for each window of each record.
            let mut kept = ColumnSet::from_iter(keys.iter().filter_map(|(_, key)| key.as_column()));
            relation.visit(&mut |operator| {
                if let Operator::Windows(windows) = operator {
                    kept.retain(|column| !windows.bounds.contains(column));
                }
            });
            Some(kept)
        }
        _ => None,
    };
    let Relation { mut operator, inputs } = relation;
    let mut pushed =
        [passing.map(|columns| take_within(&mut conditions, &columns)).unwrap_or_default(), Vec::new()];
    if let Operator::Join(Join { kind, on, as_of: None, .. }) = &mut operator {
        if *kind == JoinKind::Semi {
            pushed[0].extend(take_within(on, &inputs[0].columns(all)));
        }
        if *kind != JoinKind::Full {
            pushed[1] = take_within(on, &inputs[1].columns(all));
        }
    }
    let inputs =
        inputs.into_iter().zip(pushed).map(|(input, conditions)| push_filters(input, conditions, all));
    Relation { operator, inputs: inputs.collect() }.filter(conditions)
}

/// Takes out the conditions that read no other columns than these.
pub(super) fn take_within(conditions: &mut Vec<Scalar>, columns: &ColumnSet) -> Vec<Scalar> {
    let is_within = |it: &mut Scalar| it.columns().is_subset(columns) && it.call_among(&RANDOM).is_none();
    conditions.extract_if(.., is_within).collect()
}
