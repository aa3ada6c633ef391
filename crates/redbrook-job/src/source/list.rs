//! The `list` source.

use std::num::NonZeroUsize;

use redbrook_flow::Stream;
use redbrook_sql::decode::{DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Schema;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Input, max_record_size};
use crate::build::Build;
use crate::payload::{Format, Payload};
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
    max_record_size: Option<NonZeroUsize>,
}

struct ListInput {
    key: RedisKey,
    push: Push,
    payload: Payload,
    max_record_size: usize,
}

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    let (key, payload) =
        (RedisKey::new("list", model.key, model.url)?, Payload::of_source(model.format, model.field)?);
    Ok(Box::new(ListInput {
        key,
        push: model.push,
        payload,
        max_record_size: max_record_size(model.max_record_size),
    }))
}

impl Input for ListInput {
    fn schema(&self) -> Schema {
        self.payload.schema()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let list = self.push.list(&self.key, build.context)?.max_record_size(self.max_record_size);
        Ok(build.job.read(list.payload(self.payload.decoder(reader))))
    }
}
