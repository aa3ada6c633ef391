//! Groups that are kept up to date. Only their keys and accumulators cross the shuffle.

use super::{Id, Rows};
use crate::aggregate::{Grouping, Totals};
use crate::problem::Problem;

pub(super) fn lower(grouping: &Grouping, rows: Rows, id: Id) -> Result<Rows, Problem> {
    let takes_changes = matches!(rows, Rows::Changes(_));
    let (before, after) = (grouping.clone(), grouping.clone());
    let contributions = id.name_part("input", rows.weigh(move |record| before.contribution(record)));
    let groups = grouping.groups(takes_changes, contributions.has_order())?;
    if takes_changes || grouping.has_aggregates() || grouping.by().is_empty() {
        return Ok(Rows::Changes(
            id.name_cumulative(contributions.group(groups).version(&grouping.version())),
        ));
    }
    let keys = id.name_cumulative(contributions.distinct_keys(groups));
    Ok(Rows::Appends(id.name_part("output", keys.try_map(move |key| after.row(key, [], &Totals::default())))))
}
