//! Windows. Only the key and the aggregates' arguments go into them.

use redbrook_flow::{Hopping, Stream, Timing, Windowed, Windows};
use smol_str::SmolStr;

use super::Id;
use crate::aggregate::{Contribution, Totals};
use crate::plan::{Window, WindowKind};
use crate::value::{Fault, Key, Record, Value};

pub(super) fn lower(window: &Window, records: Stream<Record>, id: Id) -> Stream<Record> {
    let Window { kind, by_clock, lateness, emit, grouping } = window;
    let (before, window) = (grouping.clone(), window.clone());
    let contributions = records.try_map(move |record| before.contribution(record));
    let keyed = id.name_part("input", contributions).key_by(Contribution::key);
    let mut windows = keyed.window(windows(kind)).allowed_lateness(*lateness);
    if *by_clock {
        windows = windows.processing_time();
    }
    if let Some(emit) = *emit {
        windows = windows.trigger(emit);
    }
    let results = id.name(windows.aggregate(grouping.aggregate()).version(&grouping.by().version()));
    id.name_part("output", results.try_map(move |result| row(&window, result)))
}

fn windows(kind: &WindowKind) -> Windows<Contribution> {
    match kind {
        WindowKind::Hop { size, every, offset, zone } => {
            let windows = Hopping::of(*size, *every).offset(*offset);
            zone.clone().map_or_else(|| windows.into(), |zone| windows.in_zone(zone))
        }
        WindowKind::Session { gap } => Windows::sessions(*gap),
        WindowKind::Count(records) => Windows::count(*records),
    }
}

#[inline]
fn row(window: &Window, result: &Windowed<Key, Totals>) -> Result<Record, Fault> {
    let timing = match result.timing {
        Timing::Early => "early",
        Timing::OnTime => "on_time",
        Timing::Update => "update",
    };
    let bounds = [result.window_start, result.window_end].map(Value::Timestamp);
    let own = bounds.into_iter().filter(|_| window.kind.has_bounds());
    window.grouping.row(&result.key, own.chain([Value::String(SmolStr::new_static(timing))]), &result.value)
}
