//! Lookups.

use redbrook_flow::{Stream, Table, Weighted};

use super::match_key::MatchKey;
use super::pairing::Pairs;
use super::{Carried, Id, Input, Rejected, Rows, unless_retracted, unpack};
use crate::plan::{Keys, Lookup};
use crate::value::{ChangeEvent, Fault, Packer, Record, Row};

pub(super) fn lower(
    lookup: &Lookup,
    records: Input,
    Carried { rows, packer }: Carried,
    id: Id,
) -> Stream<Record> {
    let Lookup { pairing, keeps_unmatched, .. } = lookup;
    let attach = |records| {
        let (records, key) = pairing.left.attach(records);
        (id.name_part("input", records), key)
    };
    let (found, version) = match rows {
        Rows::Appends(rows) => {
            let (table, (records, key)) = (table(lookup, rows, packer, id), attach(records));
            (records.lookup(table, key), pairing.version())
        }
        Rows::Changes(changes) => {
            let changes = id.name_part("table", keyed(changes, pairing.right.clone(), packer));
            let (records, key) = attach(records);
            (records.lookup_in_changes(changes, key), id.exact_version())
        }
    };
    let pairs = Pairs::new(pairing);
    if *keeps_unmatched {
        id.name(found.left().version(&version))
            .map_or_reject(move |(record, row)| paired(&pairs, record, row))
    } else {
        id.name(found.inner().version(&version))
            .map_or_reject(move |(record, row)| paired(&pairs, record, Some(row)))
    }
}

fn keyed(changes: Stream<Weighted<Record>>, keys: Keys, packer: Packer) -> Stream<(MatchKey, Weighted<Row>)> {
    changes.try_flat_map(move |change| {
        let found = unless_retracted(change.weight, with_key(&change.row, &keys, &packer));
        found.map(|found| found.flatten().map(|(key, row)| (key, change.with(row))))
    })
}

/// Of a change event it keeps the whole row, which a database does not send again when the job comes to read more of it.
fn table(lookup: &Lookup, records: Stream<Record>, packer: Packer, id: Id) -> Table<MatchKey, Row> {
    let keys = lookup.pairing.right.clone();
    let upserts = if lookup.changes {
        let packer = Packer::whole();
        records.try_flat_map(move |event| upserts(event, &keys, &packer))
    } else {
        records.try_flat_map(move |row| {
            with_key(row, &keys, &packer).map(|it| it.map(|(key, row)| (key, Some(row))))
        })
    };
    id.name_part("table", upserts).key_by(|(key, _)| key.clone()).into_table_with(|(_, row)| row)
}

/// It is `None` for a row that matches nothing.
#[inline]
fn with_key(row: &Record, keys: &Keys, packer: &Packer) -> Result<Option<(MatchKey, Row)>, Fault> {
    keys.key(row)?.map(|key| Ok((key, packer.pack(row)?))).transpose()
}

/// What an event does to a table that is kept by the fields in `match`. An update that changes those also deletes the old row.
fn upserts(
    event: &Record,
    keys: &Keys,
    packer: &Packer,
) -> Result<impl Iterator<Item = (MatchKey, Option<Row>)> + use<>, Fault> {
    let change = ChangeEvent::of(event)?;
    let (before, after) = change.rows();
    let old = before.map_or(Ok(None), |row| keys.key(row))?;
    let new = after.map_or(Ok(None), |row| with_key(row, keys, packer))?;
    match change {
        ChangeEvent::Truncate => {
            Err("a lookup cannot follow a truncate, and keeps its rows; delete rows instead".into())
        }
        ChangeEvent::Delete(_) if old.is_none() => {
            Err("this delete does not say which row, as `before` lacks the fields in `match`; match on the primary \
                 key, or have the database log whole rows"
                .into())
        }
        _ => {
            let old = old.filter(|old| new.as_ref().is_none_or(|(new, _)| new != old));
            Ok(old.map(|old| (old, None)).into_iter().chain(new.map(|(key, row)| (key, Some(row)))))
        }
    }
}

#[inline]
fn paired(pairs: &Pairs, record: Row, row: Option<Row>) -> Result<Record, Rejected> {
    if let Some(Err(fault)) = row.as_ref().map(|row| pairs.check(&record, row)) {
        return Err(Box::new((unpack(&record)?, fault)));
    }
    pairs.record(Some(&record), row.as_ref())
}
