//! Lookups.

use redbrook_flow::{Stream, Table};

use super::match_key::MatchKey;
use super::pairing::{Pairs, Rejected};
use super::{Id, Input, changes};
use crate::plan::Lookup;
use crate::value::{Fault, Record, Value};

pub(super) fn lower(lookup: &Lookup, records: Input, rows: Input, id: Id) -> Stream<Record> {
    let Lookup { pairing, keeps_unmatched, .. } = lookup;
    let table = table(lookup, rows, id);
    let (records, key) = pairing.left.attach(records);
    let found = id.name_part("input", records).lookup(table, key);
    let (pairs, version) = (Pairs::new(pairing), pairing.version());
    if *keeps_unmatched {
        id.name(found.left().version(&version))
            .map_or_reject(move |(record, row)| paired(&pairs, record, row))
    } else {
        id.name(found.inner().version(&version))
            .map_or_reject(move |(record, row)| paired(&pairs, record, Some(row)))
    }
}

/// Of a change event it keeps the whole row, which a database does not send again when the job comes to read more of it.
fn table(lookup: &Lookup, Input { records, carry }: Input, id: Id) -> Table<MatchKey, Value> {
    let keys = lookup.pairing.right.clone();
    let updates = if lookup.changes {
        records.try_flat_map(move |event| changes::updates(event, &keys))
    } else {
        records.try_flat_map(move |row| {
            let row = carry.of(row);
            Ok::<_, Fault>(keys.key(&row)?.map(|key| (key, Some(Value::object(row)))))
        })
    };
    id.name_part("table", updates).key_by(|(key, _)| key.clone()).into_table_with(|(_, row)| row)
}

#[inline]
fn paired(pairs: &Pairs, record: Record, row: Option<Value>) -> Result<Record, Rejected> {
    let fields = if let Some(Value::Object(fields)) = &row { Some(&**fields) } else { None };
    if let Some(Err(fault)) = fields.map(|fields| pairs.check(&record, fields)) {
        return Err(Box::new((record, fault)));
    }
    let projected = pairs.projected(Some(&record), fields);
    Ok(projected.unwrap_or_else(|| pairs.nested(Some(record), row)))
}
