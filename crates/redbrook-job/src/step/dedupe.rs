//! `dedupe`: drops the records that repeat a key too soon.

use redbrook_flow::Bloom;
use redbrook_sql::plan::{Dedupe, Op, Properties};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bind::require_time;
use crate::duration::Duration;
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

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    require_time(input, "a dedupe")?;
    let (by, within) = (projection::compile(&model.by, &input.schema)?, model.within.0);
    if by.is_empty() {
        return Err(Problem::new("a dedupe needs at least one field in `by`")
            .help("name the fields that a repeat has in common, such as `by: [order_id]`"));
    }
    if within.is_zero() {
        return Err(model.within.problem("`within` must be above zero"));
    }
    let bloom = model.bloom.as_ref().map(|bloom| bloom.check(BloomModel::compile)).transpose()?;
    Ok(Op::Dedupe(Dedupe { by, within, bloom }))
}

impl BloomModel {
    fn compile(&self) -> Result<Bloom, Problem> {
        let bloom = Bloom::for_keys(self.keys);
        let bloom = self.false_positives.map_or(bloom, |share| bloom.false_positives(share));
        bloom.check().map_err(|mistake| Problem::new(mistake.to_string()))?;
        Ok(bloom)
    }
}
