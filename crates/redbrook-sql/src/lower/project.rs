//! Projections, and fields that are added to a record.

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Rows;
use crate::expr::Expression;
use crate::projection::Projection;
use crate::value::{FieldWriter, Record, Value};

/// What projections are numbered as.
pub(super) const KIND: &str = "map";

pub(super) fn project(projection: &Projection, rows: Rows) -> Rows {
    let (only_keeps, projection) = (projection.only_keeps(), projection.clone());
    rows.retain(KIND, move |record| {
        // A source may well have decoded just these fields.
        if !(only_keeps && record.shares(projection.names())) {
            *record = projection.record(record)?;
        }
        Ok(true)
    })
}

pub(super) fn extend(fields: &[(SmolStr, Arc<Expression>)], rows: Rows) -> Rows {
    let fields: Vec<_> =
        fields.iter().map(|(name, value)| (FieldWriter::new(name.clone()), Arc::clone(value))).collect();
    rows.retain("update", move |record| {
        for (field, expression) in &fields {
            let value = expression.eval(record)?.into_owned();
            field.set(record, value);
        }
        Ok(true)
    })
}

/// Of two fields with one name, the later gets a number, as in `id_1`.
pub(super) fn spread(objects: &[SmolStr], rows: Rows) -> Rows {
    let objects = objects.to_vec();
    rows.retain(KIND, move |record| {
        let (mut spread, mut taken) = (Record::with_capacity(record.len()), foldhash::HashSet::default());
        let mut add = |(name, value): (&SmolStr, &Value)| {
            let mut names =
                std::iter::once(name.clone()).chain((1..).map(|number| format_smolstr!("{name}_{number}")));
            spread.push(names.find(|name| taken.insert(name.clone())).unwrap_or_default(), value.clone());
        };
        for field @ (name, value) in record.iter() {
            match value {
                _ if !objects.contains(name) => add(field),
                Value::Object(object) => object.iter().for_each(&mut add),
                _ => {}
            }
        }
        *record = spread;
        Ok(true)
    })
}
