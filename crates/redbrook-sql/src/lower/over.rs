//! Window functions.

use super::{Carried, Id, Rejected, Rows, damaged, unpack};
use crate::over::Functions;
use crate::plan::{Over, Pace};
use crate::value::{Field, FieldWriter, Record, Row};

pub(super) fn lower(over: &Over, Carried { rows, packer }: Carried, id: Id) -> Rows {
    let (by, before, functions) = (over.partitioning.by.clone(), Functions::of(over), Functions::of(over));
    let arrange = move |record: &Record| Ok((by.key(record)?, before.item(record, packer.pack(record)?)?));
    let names = over.calls.iter().map(|(name, _)| name);
    let fields: Vec<_> =
        names.map(|name| (Field::new(name.clone()), FieldWriter::new(name.clone()))).collect();
    let record = move |(row, results): &(Row, Row)| {
        let mut record = unpack(row)?;
        for (result, field) in &fields {
            field.set(&mut record, result.read(results).map_err(damaged)?);
        }
        Ok::<_, Rejected>(record)
    };
    if over.partitioning.pace == Pace::Changing {
        let changes = id.name_cumulative(rows.changes().over_changes("over", functions, arrange));
        return Rows::Changes(changes.map_or_reject(move |it| record(&it.row).map(|row| it.with(row))));
    }
    let results = id.name_exactly(rows.appends().over_in_time(functions, arrange));
    Rows::Appends(results.map_or_reject(move |result| record(&result)))
}
