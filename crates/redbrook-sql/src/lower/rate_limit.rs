//! Rate limits.

use redbrook_core::Permits;
use redbrook_flow::Stream;

use super::{Id, Input};
use crate::projection::Projection;
use crate::value::{Fault, Record, Value};

pub(super) fn paced(per_second: f64, Input { mut records, carry }: Input, id: Id) -> Stream<Record> {
    if !carry.keeps_all() {
        let carried = records.map(move |mut record| {
            carry.apply(&mut record);
            record
        });
        records = carried.numbered_as("carry");
    }
    id.name(records.rate_limit(per_second))
}

pub(super) fn keyed(
    by: &Projection,
    permits: impl Permits,
    Input { records, carry }: Input,
    id: Id,
) -> Stream<Record> {
    let by = by.clone();
    let keyed = records.try_map(move |record| {
        let key = by.key(record)?.parts().iter().map(Value::to_text).collect::<Vec<_>>().join(":");
        Ok::<_, Fault>((key, carry.of(record)))
    });
    id.name(keyed.rate_limit_by(permits, |(key, _)| key.clone())).map(|(_, record)| record)
}
