//! Running aggregates. Only the key and the aggregates' arguments cross the shuffle.

use redbrook_flow::Stream;

use super::Id;
use crate::aggregate::Contribution;
use crate::plan::Running;
use crate::value::Record;

pub(super) fn lower(Running { grouping, ttl }: &Running, records: Stream<Record>, id: Id) -> Stream<Record> {
    let (before, after) = (grouping.clone(), grouping.clone());
    let contributions = records.try_map(move |record| before.contribution(record));
    let keyed = id.name_part("input", contributions).key_by(Contribution::key);
    let totals = match *ttl {
        Some(ttl) => keyed.running_with_ttl(grouping.aggregate(), ttl),
        None => keyed.running(grouping.aggregate()),
    };
    let totals = id.name(totals.version(&grouping.by().version()));
    id.name_part("output", totals.try_map(move |(key, totals)| after.row(key, [], totals)))
}
