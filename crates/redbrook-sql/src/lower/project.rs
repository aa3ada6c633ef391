//! Projections, and fields that are added to a record.

use std::sync::Arc;

use redbrook_flow::Stream;
use smol_str::SmolStr;

use crate::expr::Expression;
use crate::projection::Projection;
use crate::value::{Fault, FieldWriter, Record};

/// What projections are numbered as.
pub(super) const KIND: &str = "map";

pub(super) fn project(projection: &Projection, records: Stream<Record>) -> Stream<Record> {
    let (only_keeps, projection) = (projection.only_keeps(), projection.clone());
    let projected = records.try_update(move |record| {
        // A source may well have decoded just these fields.
        if !(only_keeps && record.shares(projection.names())) {
            *record = projection.record(record)?;
        }
        Ok::<_, Fault>(())
    });
    projected.numbered_as(KIND)
}

pub(super) fn extend(fields: &[(SmolStr, Arc<Expression>)], records: Stream<Record>) -> Stream<Record> {
    let fields: Vec<_> =
        fields.iter().map(|(name, value)| (FieldWriter::new(name.clone()), Arc::clone(value))).collect();
    records.try_update(move |record| {
        for (field, expression) in &fields {
            let value = expression.eval(record)?.into_owned();
            field.set(record, value);
        }
        Ok::<_, Fault>(())
    })
}
