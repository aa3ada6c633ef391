//! Windows as fields of their records, for what is more than one aggregate of each window.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::Timestamp;
use redbrook_flow::Stream;

use super::Rows;
use crate::expr::Expression;
use crate::plan::Panes;
use crate::value::{Fault, FieldWriter, Record, Value};

/// A record whose time is null is in no window.
pub(super) fn lower(Panes { time, size, every, bounds }: &Panes, rows: Rows) -> Rows {
    let (time, size, every) = (Arc::clone(time), *size, *every);
    let bounds = Arc::new(bounds.clone().map(FieldWriter::new));
    let last_start = move |record: &Record| {
        let since_start = |time: Timestamp| time.as_micros().rem_euclid(every.as_micros() as i64) as u64;
        Ok::<_, Fault>(
            timestamp(&time, record)?.map(|time| (time, time - Duration::from_micros(since_start(time)))),
        )
    };
    let set = move |[first, second]: &[FieldWriter; 2], record: &mut Record, start: Timestamp| {
        first.set(record, Value::Timestamp(start));
        second.set(record, Value::Timestamp(start + size));
    };
    if size == every {
        return rows.retain("update", move |record| {
            Ok(last_start(record)?.map(|(_, start)| set(&bounds, record, start)).is_some())
        });
    }
    rows.explode(move |record| {
        let (last, record, bounds) = (last_start(record)?, record.clone(), Arc::clone(&bounds));
        let starts = last.into_iter().flat_map(move |(time, last)| {
            let starts = (0..size.as_micros().div_ceil(every.as_micros()) as u32)
                .rev()
                .map(move |back| last - every * back);
            starts.filter(move |&start| start + size > time)
        });
        Ok(starts.map(move |start| {
            let mut copy = record.clone();
            set(&bounds, &mut copy, start);
            copy
        }))
    })
}

/// Gives all records of a window one time, which the watermark passes as the window closes.
pub(super) fn postpone(end: &Arc<Expression>, more: Duration, records: Stream<Record>) -> Stream<Record> {
    let end = Arc::clone(end);
    records.postpone(move |record| {
        let end = timestamp(&end, record)?.map(|end| end + more - Duration::from_micros(1));
        Ok::<_, Fault>(end.unwrap_or(Timestamp::MIN))
    })
}

#[inline]
pub(super) fn timestamp(time: &Expression, record: &Record) -> Result<Option<Timestamp>, Fault> {
    match &*time.eval(record)? {
        Value::Null => Ok(None),
        Value::Timestamp(time) => Ok(Some(*time)),
        other => Err(time.blame(&other.is_not("a timestamp"))),
    }
}
