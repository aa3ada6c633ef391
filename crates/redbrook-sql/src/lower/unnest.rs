//! A record for each item of a list.

use std::sync::Arc;

use redbrook_flow::Stream;
use smol_str::SmolStr;

use crate::value::{Fault, Field, FieldWriter, Record, Value};

pub(super) fn lower(name: &SmolStr, records: Stream<Record>) -> Stream<Record> {
    let (list, item) = (Field::new(name.clone()), Arc::new(FieldWriter::new(name.clone())));
    records.explode(move |record| {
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
