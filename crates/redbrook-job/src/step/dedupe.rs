//! `dedupe`: drops the records that repeat a key too soon.

use std::sync::Arc;

use redbrook_flow::{Bloom, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::Projection;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Key, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Step, named};
use crate::duration::Duration;
use crate::pipeline::{Build, Upstream};
use crate::projection;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    by: projection::Model,
    within: Spanned<Duration>,
    bloom: Option<Spanned<BloomModel>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct BloomModel {
    keys: u32,
    false_positives: Option<f64>,
}

struct Dedupe {
    by: Projection,
    within: std::time::Duration,
    bloom: Option<Bloom>,
}

pub(super) fn compile(model: &Model, upstream: &Upstream) -> Result<Arc<dyn Step>, Problem> {
    upstream.require_time("a dedupe")?;
    let (by, within) = (projection::compile(&model.by, &upstream.schema)?, model.within.0);
    if by.is_empty() {
        return Err(Problem::new("a dedupe needs at least one field in `by`")
            .help("name the fields that a repeat has in common, such as `by: [order_id]`"));
    }
    if within.is_zero() {
        return Err(model.within.problem("`within` must be above zero"));
    }
    let bloom = model.bloom.as_ref().map(|bloom| bloom.check(BloomModel::compile)).transpose()?;
    Ok(Arc::new(Dedupe { by, within, bloom }))
}

impl BloomModel {
    fn compile(&self) -> Result<Bloom, Problem> {
        let bloom = Bloom::for_keys(self.keys);
        let bloom = self.false_positives.map_or(bloom, |share| bloom.false_positives(share));
        bloom.check().map_err(|mistake| Problem::new(mistake.to_string()))?;
        Ok(bloom)
    }
}

impl Dedupe {
    /// Records that lack a part of the key cannot be told from their repeats.
    fn key(&self, record: &Record) -> Result<Key, Fault> {
        let key = self.by.key(record)?;
        if !key.parts().iter().any(Value::is_null) {
            return Ok(key);
        }
        let fields = self.by.record_of_key(&key, 0);
        let name = fields.iter().find(|(_, part)| part.is_null()).map_or("", |(name, _)| name);
        Err(format!(
            "it has no `{name}` to dedupe by; check the name or, if null is a value like any other there, put that \
             part of `by` in `coalesce(cast(… as text), '')`"
        ))
    }
}

impl Step for Dedupe {
    fn required(&self, after: FieldSet) -> FieldSet {
        after.with(self.by.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let part = |part| id.map(|id| format!("{id}.{part}"));
        let options =
            self.bloom.into_iter().fold(redbrook_flow::Dedupe::within(self.within), |o, b| o.bloom(b));
        let version = self.by.version();
        let keyed = input.try_map(move |record| self.key(record).map(|key| (key, record.clone())));
        let kept =
            named(keyed, part("input").as_deref()).key_by(|(key, _)| Key::clone(key)).dedupe_with(options);
        Ok(named(named(kept.version(&version), id).map(|(_, record)| record), part("output").as_deref()))
    }
}
