//! The `stream` source: a Redis stream, or its partitions.

use redbrook_core::Cause;
use redbrook_flow::Stream;
use redbrook_redis::stream::{Fields, FieldsDecoder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Input;
use crate::decode::{DecimalMark, RecordReader, Schema};
use crate::pipeline::Build;
use crate::problem::Problem;
use crate::redis_stream::{Format, Location};
use crate::shape::{Rest, Shape};
use crate::value::Record;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    key: Spanned<String>,
    url: Option<Spanned<String>>,
    partitions: Option<Spanned<usize>>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<String>>,
    start: Option<String>,
    #[serde(default)]
    allow_gaps: bool,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
}

struct StreamInput {
    location: Location,
    payload_field: Option<String>,
    start: Option<String>,
    allow_gaps: bool,
}

pub(super) fn compile(model: Model, schema: &mut Schema) -> Result<Box<dyn Input>, Problem> {
    (schema.nulls, schema.decimal) = (model.nulls.0, model.decimal);
    Ok(Box::new(StreamInput {
        location: Location::new(model.key, model.partitions, model.url)?,
        payload_field: model.format.payload_field(model.field)?,
        start: model.start,
        allow_gaps: model.allow_gaps,
    }))
}

impl Input for StreamInput {
    fn shape(&self) -> Shape {
        Shape::new(if self.payload_field.is_some() { Rest::Json } else { Rest::Text })
    }

    fn has_message_times(&self) -> bool {
        true
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let mut stream = self.location.stream(build.context)?;
        if let Some(Ok(start)) = self.start.as_deref().map(str::parse) {
            stream = stream.start(start);
        }
        if self.allow_gaps {
            stream = stream.allow_gaps();
        }
        Ok(match &self.payload_field {
            Some(field) => build.job.read(stream.payload(reader).field(field)),
            None => build.job.read(stream.fields_with(reader)),
        })
    }
}

impl FieldsDecoder<Record> for RecordReader {
    fn decode(&self, fields: Fields<'_>) -> Result<Record, Cause> {
        Ok(self.texts(fields)?)
    }
}
