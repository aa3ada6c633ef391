//! Rows that come and go with the clock.

use std::ops::Range;

use redbrook_core::Timestamp;
use redbrook_flow::Weighted;
use smol_str::SmolStr;

use super::panes::timestamp;
use super::{Carried, Id, Rows, unpack};
use crate::plan::Expire;
use crate::value::{Fault, Field, Key, Record};

/// Changes are spread over the tasks by their table's `key`, which keeps the halves of an update together. With none they
/// go to one task.
pub(super) fn lower(
    expire: &Expire,
    key: Option<&[SmolStr]>,
    Carried { rows, packer }: Carried,
    id: Id,
) -> Rows {
    let expire = expire.clone();
    let changes = if let Rows::Appends(_) = rows {
        rows.sift(move |record, _| {
            let Some(span) = expire.span(record)? else { return Ok(None) };
            Ok(Some((packer.pack(record)?, span)))
        })
        .expire()
    } else {
        let fields = Vec::from_iter(key.unwrap_or_default().iter().cloned().map(Field::new));
        rows.sift(move |record, weight| {
            let Some(span) = expire.span(record)? else { return Ok(None) };
            let key = Key::from_iter(fields.iter().map(|field| field.get(record)));
            Ok(Some((key, (Weighted { row: packer.pack(record)?, weight }, span))))
        })
        .expire_changes()
    };
    Rows::Changes(
        id.name_cumulative(changes).map_or_reject(|change| unpack(&change.row).map(|row| change.with(row))),
    )
}

impl Expire {
    /// `None` if any of its times is null.
    fn span(&self, record: &Record) -> Result<Option<Range<Timestamp>>, Fault> {
        let mut span = Timestamp::MIN..Timestamp::MAX;
        for from in &self.from {
            let Some(time) = timestamp(from, record)? else { return Ok(None) };
            span.start = span.start.max(time);
        }
        for until in &self.until {
            let Some(time) = timestamp(until, record)? else { return Ok(None) };
            span.end = span.end.min(time);
        }
        Ok(Some(span))
    }
}
