//! The `list` source.

use redbrook_flow::Stream;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Input;
use crate::decode::{DecimalMark, RecordReader, Schema};
use crate::payload::{Format, Payload};
use crate::pipeline::Build;
use crate::problem::Problem;
use crate::redis_key::RedisKey;
use crate::redis_list::Push;
use crate::shape::Shape;
use crate::value::Record;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    key: Spanned<String>,
    url: Option<Spanned<String>>,
    #[serde(default)]
    push: Push,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
}

struct ListInput {
    key: RedisKey,
    push: Push,
    payload: Payload,
}

pub(super) fn compile(model: Model, schema: &mut Schema) -> Result<Box<dyn Input>, Problem> {
    (schema.nulls, schema.decimal) = (model.nulls.0, model.decimal);
    let (key, payload) =
        (RedisKey::new("list", model.key, model.url)?, Payload::of_source(model.format, model.field)?);
    Ok(Box::new(ListInput { key, push: model.push, payload }))
}

impl Input for ListInput {
    fn shape(&self) -> Shape {
        self.payload.shape()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        Ok(build.job.read(self.push.list(&self.key, build.context)?.payload(self.payload.decoder(reader))))
    }
}
