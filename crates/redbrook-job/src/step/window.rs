//! `window`: aggregates for each key and stretch of event time.

use std::sync::Arc;

use redbrook_flow::{Stream, Tumbling, Windowed};
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Step, named};
use crate::aggregate::{Contribution, Grouping, Totals};
use crate::duration::Duration;
use crate::pipeline::{Build, Upstream};
use crate::problem::Problem;
use crate::projection;
use crate::shape::{Needs, Type};
use crate::value::{Fault, Key, Record, Value};
use crate::yaml::{Entries, Spanned};

const START: SmolStr = SmolStr::new_inline("window_start");
const END: SmolStr = SmolStr::new_inline("window_end");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    tumble: Spanned<Duration>,
    #[serde(default)]
    by: projection::Model,
    #[serde(default)]
    aggregate: Entries<Spanned<String>>,
}

struct Window {
    windows: Tumbling,
    grouping: Grouping,
}

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    if !upstream.timed {
        return Err(Problem::new("a window needs event times, and the source gives none")
            .help("add `time: {field: NAME}` to the source, or for a stream's own times `time: {}`"));
    }
    let size = model.tumble.0;
    if size.is_zero() || !size.as_micros().is_multiple_of(1000) {
        return Err(model.tumble.problem("a window lasts at least 1ms, and a whole number of milliseconds"));
    }
    let bounds = [(START, Type::Timestamp), (END, Type::Timestamp)];
    let (grouping, output) = Grouping::compile(&model.by, &bounds, &model.aggregate, &upstream.shape)?;
    upstream.shape = output;
    Ok(Arc::new(Window { windows: Tumbling::of(size), grouping }))
}

impl Window {
    fn row(&self, result: &Windowed<Key, Totals>) -> Result<Record, Fault> {
        let bounds =
            [(START, Value::Timestamp(result.window_start)), (END, Value::Timestamp(result.window_end))];
        self.grouping.row(&result.key, bounds, &result.value)
    }
}

impl Step for Window {
    fn needs(&self, _: Needs) -> Needs {
        Needs::default().with(self.grouping.reads())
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
        let results = named(contributions, part("input").as_deref())
            .key_by(Contribution::key)
            .window(self.windows)
            .aggregate(self.grouping.aggregate());
        Ok(named(named(results, id).try_map(move |result| self.row(result)), part("output").as_deref()))
    }
}
