//! Top-N.

use redbrook_flow::ordered::Top;

use super::{Carried, Id, Rejected, Rows, unpack};
use crate::over::Sortable;
use crate::plan::{Pace, Partitioning, TopN};
use crate::value::{FieldWriter, Record, Row, Value};

pub(super) fn lower(node: &TopN, Carried { rows, packer }: Carried, id: Id) -> Rows {
    let Partitioning { by, order, pace } = node.partitioning.clone();
    let [skip, last] = [node.skip, node.last].map(|place| place.try_into().unwrap_or(usize::MAX));
    let top = Top { ranking: node.ranking, skip, last, has_places: node.place.is_some() };
    let arrange = move |record: &Record| {
        Ok((by.key(record)?, Sortable::new(&order, record, packer.pack(record)?, ())?))
    };
    let field = node.place.clone().map(FieldWriter::new);
    let record = move |(row, place): &(Row, Option<usize>)| {
        let mut record = unpack(row)?;
        if let (Some(field), Some(place)) = (&field, place) {
            field.set(&mut record, Value::Int(*place as i64));
        }
        Ok::<_, Rejected>(record)
    };
    let changes = match (pace, rows) {
        (Pace::Changing, Rows::Appends(records)) => records.top(top, arrange),
        (Pace::Changing, Rows::Changes(changes)) => changes.over_changes("top", top, arrange),
        (Pace::Closing | Pace::InEventTime, rows) => {
            let results = id.name_exactly(rows.appends().closing_top(top, arrange));
            return Rows::Appends(results.map_or_reject(move |result| record(&result)));
        }
    };
    Rows::Changes(
        id.name_cumulative(changes).map_or_reject(move |it| record(&it.row).map(|row| it.with(row))),
    )
}
