//! The `list` sink.

use std::num::NonZeroU32;

use redbrook_flow::{Job, Stream};
use redbrook_redis::List;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Input, Output};
use crate::Context;
use crate::payload::{Format, Payload};
use crate::redis_key::RedisKey;
use crate::redis_list::Push;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    key: Spanned<String>,
    url: Option<Spanned<String>>,
    #[serde(default)]
    push: Push,
    max_len: Option<NonZeroU32>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
}

struct ListOutput {
    key: RedisKey,
    push: Push,
    max_len: Option<NonZeroU32>,
    payload: Payload,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let (key, payload) =
        (RedisKey::new("list", model.key, model.url)?, Payload::of_sink(model.format, model.field, input)?);
    Ok(Box::new(ListOutput { key, push: model.push, max_len: model.max_len, payload }))
}

impl ListOutput {
    fn list(&self, context: &Context) -> Result<List, Problem> {
        Ok(self
            .max_len
            .map(NonZeroU32::get)
            .into_iter()
            .fold(self.push.list(&self.key, context)?, List::max_len))
    }
}

impl Output for ListOutput {
    fn required(&self) -> FieldSet {
        self.payload.required()
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem> {
        records.write(self.list(context)?.payload(self.payload.clone()));
        Ok(())
    }

    fn take_rejects(&self, job: Job, context: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(self.list(context)?.json()))
    }
}
