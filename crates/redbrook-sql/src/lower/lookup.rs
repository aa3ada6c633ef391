//! Lookups.

use redbrook_flow::{Stream, Table};

use super::match_key::MatchKey;
use super::pairing::Pairs;
use super::{Carried, Id, Input, Rejected, changes, unpack};
use crate::plan::Lookup;
use crate::value::{Fault, Packer, Record, Row};

pub(super) fn lower(lookup: &Lookup, records: Input, rows: Carried, id: Id) -> Stream<Record> {
    let Lookup { pairing, keeps_unmatched, .. } = lookup;
    let table = table(lookup, rows.appends(), id);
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
fn table(lookup: &Lookup, Input { records, packer }: Input, id: Id) -> Table<MatchKey, Row> {
    let keys = lookup.pairing.right.clone();
    let updates = if lookup.changes {
        let packer = Packer::whole();
        records.try_flat_map(move |event| changes::updates(event, &keys, &packer))
    } else {
        records.try_flat_map(move |row| {
            keys.key(row)?.map(|key| Ok::<_, Fault>((key, Some(packer.pack(row)?)))).transpose()
        })
    };
    id.name_part("table", updates).key_by(|(key, _)| key.clone()).into_table_with(|(_, row)| row)
}

#[inline]
fn paired(pairs: &Pairs, record: Row, row: Option<Row>) -> Result<Record, Rejected> {
    if let Some(Err(fault)) = row.as_ref().map(|row| pairs.check(&record, row)) {
        return Err(Box::new((unpack(&record)?, fault)));
    }
    pairs.record(Some(&record), row.as_ref())
}
