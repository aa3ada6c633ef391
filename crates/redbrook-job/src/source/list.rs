//! The `list` source.

use redbrook_flow::Stream;
use redbrook_sql::decode::{DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Schema;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Input;
use crate::payload::{Format, Payload};
use crate::pipeline::Build;
use crate::redis_key::RedisKey;
use crate::redis_list::Push;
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

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    let (key, payload) =
        (RedisKey::new("list", model.key, model.url)?, Payload::of_source(model.format, model.field)?);
    Ok(Box::new(ListInput { key, push: model.push, payload }))
}

impl Input for ListInput {
    fn schema(&self) -> Schema {
        self.payload.schema()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        Ok(build.job.read(self.push.list(&self.key, build.context)?.payload(self.payload.decoder(reader))))
    }
}
