//! `rate_limit`: slows the job, and drops nothing.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Permits, Result};
use redbrook_flow::Stream;
use redbrook_redis::Redis;
use redbrook_services::Services;
use redbrook_services::limit::{Limit, Limiter};
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::Projection;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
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

/// The job's own pace, which needs no call for each record.
struct Paced(f64);

/// A limiter, which is asked for each record.
struct Limited {
    limit: Limit,
    by: Projection,
    name: Option<String>,
}

pub(super) fn compile(model: &Model, upstream: &Upstream) -> Result<Arc<dyn Step>, Problem> {
    let Model { per_second, by, algorithm, burst, name } = model;
    if !(1e-5..f64::INFINITY).contains(&**per_second) {
        return Err(per_second.problem("`per_second` must be above zero: a number from 0.00001 up"));
    }
    if by.is_none() && algorithm.is_none() && burst.is_none() && name.is_none() {
        return Ok(Arc::new(Paced(**per_second)));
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
    let by = projection::compile(by.as_ref().unwrap_or(&Default::default()), &upstream.schema)?;
    Ok(Arc::new(Limited { limit, by, name: name.clone() }))
}

impl Step for Paced {
    fn required(&self, after: FieldSet) -> FieldSet {
        after
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.rate_limit(self.0), id))
    }
}

impl Step for Limited {
    fn required(&self, after: FieldSet) -> FieldSet {
        after.with(self.by.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        build: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| format!("{}.{}", build.job.name(), id.unwrap_or("rate_limit")));
        let permits =
            OnStore { redis: build.context.redis.clone(), name, limit: self.limit, limiter: OnceCell::new() };
        let keyed = input.try_map(move |record| {
            let key = self.by.key(record)?.parts().iter().map(Value::to_text).collect::<Vec<_>>().join(":");
            Ok::<_, Fault>((key, record.clone()))
        });
        Ok(named(keyed.rate_limit_by(permits, |(key, _)| key.clone()), id).map(|(_, record)| record))
    }
}

/// Shared through the job's Redis. Any other store has one process, which can count by itself.
struct OnStore {
    redis: Option<Redis>,
    name: String,
    limit: Limit,
    limiter: OnceCell<Limiter>,
}

impl Permits for OnStore {
    async fn permit(&self, key: &str) -> Result<()> {
        let make = async || match &self.redis {
            Some(redis) => {
                let services = Services::from(redis.client().await?.clone()).wait_for(redis.wait_for());
                services.prefix(redis.key_prefix())?.limiter(&self.name, self.limit)
            }
            None => Limiter::in_process(self.limit),
        };
        self.limiter.get_or_try_init(make).await?.acquire(key).await
    }
}
