//! `window`: aggregates for each key and stretch of time.

mod model;

use std::sync::Arc;
use std::time::Duration;

use redbrook_flow::trigger::Every;
use redbrook_flow::{Hopping, Stream, TimeZone, Timing, Windowed, Windows};
use redbrook_sql::aggregate::{Contribution, Grouping, Totals};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Type};
use redbrook_sql::value::{Fault, Key, Record, Value};
use smol_str::SmolStr;

pub(crate) use self::model::Model;
use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::projection;

const START: SmolStr = SmolStr::new_inline("window_start");
const END: SmolStr = SmolStr::new_inline("window_end");

enum Cut {
    Aligned(Hopping, Option<TimeZone>),
    Sessions(Duration),
    Count(u64),
}

struct Window {
    cut: Cut,
    by_clock: bool,
    lateness: Duration,
    emit: Option<Every>,
    /// The field that says which of a window's rows this is.
    timing: Option<SmolStr>,
    grouping: Grouping,
}

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    let cut = model.cut()?;
    model.refuse_idle_options(&cut)?;
    let by_event_time = cut.has_bounds() && !model.by_clock();
    if by_event_time {
        upstream.require_time("a window")?;
    }
    let emit = model.emit.as_ref().map(|emit| emit.check(|emit| emit.trigger(by_event_time))).transpose()?;
    let timing = model.timing.as_deref().cloned();
    let mut own = Vec::new();
    if cut.has_bounds() {
        own.extend([(START, Type::Timestamp), (END, Type::Timestamp)]);
    }
    own.extend(timing.clone().map(|name| (name, Type::String)));
    let (grouping, output) = projection::grouping(&model.by, &own, &model.aggregate, &upstream.schema)?;
    (upstream.schema, upstream.timed) = (output, by_event_time);
    Ok(Arc::new(Window {
        cut,
        by_clock: model.by_clock(),
        lateness: model.lateness(),
        emit,
        timing,
        grouping,
    }))
}

impl Cut {
    fn has_bounds(&self) -> bool {
        !matches!(self, Self::Count(_))
    }

    fn windows(&self) -> Windows<Contribution> {
        match self {
            Self::Aligned(windows, None) => (*windows).into(),
            Self::Aligned(windows, Some(zone)) => windows.in_zone(zone.clone()),
            Self::Sessions(gap) => Windows::sessions(*gap),
            Self::Count(records) => Windows::count(*records),
        }
    }
}

impl Window {
    fn row(&self, result: &Windowed<Key, Totals>) -> Result<Record, Fault> {
        let bounds =
            [(START, Value::Timestamp(result.window_start)), (END, Value::Timestamp(result.window_end))];
        let timing = match result.timing {
            Timing::Early => "early",
            Timing::OnTime => "on_time",
            Timing::Update => "update",
        };
        let timing = self.timing.clone().map(|name| (name, Value::String(SmolStr::new_static(timing))));
        let own = bounds.into_iter().filter(|_| self.cut.has_bounds()).chain(timing);
        self.grouping.row(&result.key, own, &result.value)
    }
}

impl Step for Window {
    fn required(&self, _: FieldSet) -> FieldSet {
        FieldSet::default().with(self.grouping.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let part = |part| id.map(|id| format!("{id}.{part}"));
        let this = Arc::clone(&self);
        let contributions = input.try_map(move |record| this.grouping.contribution(record));
        let mut windows = named(contributions, part("input").as_deref())
            .key_by(Contribution::key)
            .window(self.cut.windows())
            .allowed_lateness(self.lateness);
        if self.by_clock {
            windows = windows.processing_time();
        }
        if let Some(emit) = self.emit {
            windows = windows.trigger(emit);
        }
        let results = windows.aggregate(self.grouping.aggregate()).version(&self.grouping.version());
        Ok(named(named(results, id).try_map(move |result| self.row(result)), part("output").as_deref()))
    }
}
