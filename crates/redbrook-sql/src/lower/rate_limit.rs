//! Rate limits.

use redbrook_core::Permits;
use redbrook_flow::Stream;

use super::{Id, Input, unpack};
use crate::projection::Projection;
use crate::value::{Fault, Record, Value};

pub(super) fn paced(per_second: f64, Input { records, packer }: Input, id: Id) -> Stream<Record> {
    let rows = records.try_map(move |record| packer.pack(record)).numbered_as("pack");
    id.name(rows.rate_limit(per_second)).map_or_reject(|row| unpack(&row)).numbered_as("unpack")
}

pub(super) fn keyed(
    by: &Projection,
    permits: impl Permits,
    Input { records, packer }: Input,
    id: Id,
) -> Stream<Record> {
    let by = by.clone();
    let keyed = records.try_map(move |record| {
        let key = by.key(record)?.parts().iter().map(Value::to_text).collect::<Vec<_>>().join(":");
        Ok::<_, Fault>((key, packer.pack(record)?))
    });
    id.name(keyed.rate_limit_by(permits, |(key, _)| key.clone())).map_or_reject(|(_, row)| unpack(&row))
}
