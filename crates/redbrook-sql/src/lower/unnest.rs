//! A record for each item of a list.

use std::sync::Arc;

use smol_str::SmolStr;

use super::Rows;
use crate::value::{Fault, Field, FieldWriter, Value};

pub(super) fn lower(name: &SmolStr, rows: Rows) -> Rows {
    let (list, item) = (Field::new(name.clone()), Arc::new(FieldWriter::new(name.clone())));
    rows.explode(move |record| {
        let items = match list.get(record) {
            Value::List(items) => Arc::clone(items),
            Value::Null => Arc::default(),
            other => {
                return Err::<_, Fault>(format!(
                    "cannot explode `{}`: {}",
                    list.name(),
                    other.is_not("a list")
                ));
            }
        };
        let (record, item) = (record.clone(), Arc::clone(&item));
        Ok((0..items.len()).map(move |index| {
            let mut copy = record.clone();
            item.set(&mut copy, items[index].clone());
            copy
        }))
    })
}
