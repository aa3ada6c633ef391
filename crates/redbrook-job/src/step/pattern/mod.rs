//! `match`: finds a pattern among each key's records.

mod condition;
mod stage;
mod times;

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_flow::pattern::{self, Pattern};
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::{Projection, given_twice};
use redbrook_sql::schema::{Demand, FieldSet, Schema, Type};
use redbrook_sql::value::{Fault, Key, Record, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use self::condition::Visible;
use self::stage::StageField;
use super::{Step, named};
use crate::duration::Duration;
use crate::pipeline::{Build, Upstream};
use crate::projection;
use crate::yaml::Spanned;

const START: SmolStr = SmolStr::new_inline("match_start");
const END: SmolStr = SmolStr::new_inline("match_end");

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    #[serde(default)]
    by: projection::Model,
    pattern: Spanned<Vec<Spanned<stage::Model>>>,
    within: Option<Spanned<Duration>>,
    #[serde(default)]
    overlap: Overlap,
    max_partial_matches: Option<Spanned<usize>>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "rule for overlaps", rename_all = "snake_case")]
enum Overlap {
    #[default]
    All,
    Skip,
}

/// A record, shared by all the matches that hold it.
#[derive(Clone, Serialize, Deserialize)]
struct Keyed {
    by: Key,
    record: Arc<Record>,
}

impl Keyed {
    fn value(&self) -> Value {
        Value::Object(Arc::clone(&self.record))
    }
}

struct Match {
    by: Projection,
    pattern: Pattern<Keyed>,
    fields: Vec<StageField>,
    /// What conditions, and later steps, read of the records.
    demand: Demand,
}

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    upstream.require_time("a `match`")?;
    let by = projection::compile(&model.by, &upstream.schema)?;
    let mut row = by.schema();
    [START, END].iter().try_for_each(|name| add(&mut row, name, Type::Timestamp))?;

    let mut visible = Visible::new(&upstream.schema);
    let mut pattern: Option<Pattern<Keyed>> = None;
    for (index, written) in model.pattern.iter().enumerate() {
        let stage = written.compile(&visible, &model.pattern[index..])?;
        let longer = match pattern {
            Some(earlier) => earlier.then(stage),
            None => model.start(stage)?,
        };
        // Checking as it grows gives a mistake its own stage's line.
        written.check(|_| Ok(longer.check()?))?;
        pattern = Some(longer);
        if let Some(field) = written.field() {
            written.name.check(|name| add(&mut row, name, visible.add(field)))?;
        }
    }
    let pattern = pattern.ok_or_else(|| {
        model
            .pattern
            .problem("the pattern has no stages")
            .help("list them, as in `- {name: big, where: amount > 100}`")
    })?;
    upstream.schema = row;
    Ok(Arc::new(Match { by, pattern, fields: visible.stages, demand: visible.demand }))
}

fn add(row: &mut Schema, name: &SmolStr, ty: Type) -> Result<(), Problem> {
    if row.lists(name) {
        return Err(given_twice(name));
    }
    row.set(name, ty);
    Ok(())
}

impl Model {
    /// The pattern of the first stage, with the step's settings.
    fn start(&self, first: pattern::Stage<Keyed>) -> Result<Pattern<Keyed>, Problem> {
        let mut pattern = Pattern::starting(first).overlap(match self.overlap {
            Overlap::All => pattern::Overlap::All,
            Overlap::Skip => pattern::Overlap::Skip,
        });
        if let Some(within) = &self.within {
            if within.0.is_zero() {
                return Err(within
                    .problem("`within` is zero")
                    .help("give it the most time that a match may take"));
            }
            pattern = pattern.within(within.0);
        }
        if let Some(most) = &self.max_partial_matches {
            if **most == 0 {
                return Err(most.problem("`max_partial_matches` is at least 1"));
            }
            pattern = pattern.max_partial_matches(**most);
        }
        Ok(pattern)
    }
}

impl Match {
    fn keyed(&self, record: &Record) -> Result<Keyed, Fault> {
        Ok(Keyed { by: self.by.key(record)?, record: Arc::new(record.clone()) })
    }

    fn row(&self, found: &pattern::Match<Key, Keyed>) -> Record {
        let mut row = self.by.record_of_key(&found.key, 4);
        row.push(START, Value::Timestamp(found.start));
        row.push(END, Value::Timestamp(found.end));
        self.fields
            .iter()
            .for_each(|field| row.push(field.name.clone(), field.value(found.all(&field.name))));
        row
    }
}

impl Step for Match {
    fn required(&self, after: FieldSet) -> FieldSet {
        if after.whole {
            self.demand.add(&FieldSet::whole());
        }
        self.demand.required().with(self.by.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let this = Arc::clone(&self);
        let keyed = input.try_map(move |record| this.keyed(record));
        let matches = named(keyed, id.map(|id| format!("{id}.input")).as_deref())
            .key_by(|keyed| keyed.by.clone())
            .pattern(self.pattern.clone())
            .matches()
            .version(&self.by.version());
        Ok(named(matches, id).map(move |found| self.row(&found)))
    }
}
