//! `rate_limit`: slows the job, and drops nothing.

use std::time::Duration;

use redbrook_services::limit::{Limit, Limiter};
use redbrook_sql::plan::{Op, Properties, RateLimit};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::limiter::NamedLimit;
use crate::projection;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    per_second: Spanned<f64>,
    by: Option<projection::Model>,
    algorithm: Option<Algorithm>,
    burst: Option<Spanned<u32>>,
    name: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum Algorithm {
    SlidingWindow,
    #[default]
    TokenBucket,
    LeakyBucket,
}

pub(super) fn bind(model: &Model, input: &Properties, limits: &mut Vec<NamedLimit>) -> Result<Op, Problem> {
    let Model { per_second, by, algorithm, burst, name } = model;
    if !(1e-5..f64::INFINITY).contains(&**per_second) {
        return Err(per_second.problem("`per_second` must be above zero: a number from 0.00001 up"));
    }
    if by.is_none() && algorithm.is_none() && burst.is_none() && name.is_none() {
        return Ok(Op::RateLimit(RateLimit::Paced { per_second: **per_second }));
    }
    let permits = per_second.ceil() as u32;
    let period = Duration::from_secs_f64(f64::from(permits) / **per_second);
    let limit = match (algorithm.unwrap_or_default(), burst) {
        (Algorithm::TokenBucket, _) => {
            Limit::token_bucket(permits, period, burst.as_deref().copied().unwrap_or(permits))
        }
        (_, Some(burst)) => return Err(burst.problem("`burst` is for `algorithm: token_bucket`")),
        (Algorithm::SlidingWindow, None) => Limit::sliding_window(permits, period),
        (Algorithm::LeakyBucket, None) => Limit::leaky_bucket(permits, period, permits),
    };
    Limiter::in_process(limit)?;
    let by = projection::compile(by.as_ref().unwrap_or(&Default::default()), &input.schema)?;
    limits.push(NamedLimit { limit, name: name.clone() });
    Ok(Op::RateLimit(RateLimit::Keyed { by, limiter: limits.len() - 1 }))
}
