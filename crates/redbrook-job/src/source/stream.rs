//! The `stream` source: a Redis stream, or its partitions.

use std::num::NonZeroUsize;

use redbrook_core::Cause;
use redbrook_flow::Stream;
use redbrook_redis::stream::{Fields, FieldsDecoder};
use redbrook_sql::decode::{DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema};
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Input, max_record_size};
use crate::build::Build;
use crate::redis_stream::{Format, Location};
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
    max_record_size: Option<NonZeroUsize>,
}

struct StreamInput {
    location: Location,
    payload_field: Option<String>,
    start: Option<String>,
    allow_gaps: bool,
    max_record_size: usize,
}

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    Ok(Box::new(StreamInput {
        location: Location::new(model.key, model.partitions, model.url)?,
        payload_field: model.format.payload_field(model.field)?,
        start: model.start,
        allow_gaps: model.allow_gaps,
        max_record_size: max_record_size(model.max_record_size),
    }))
}

impl Input for StreamInput {
    fn schema(&self) -> Schema {
        Schema::new(if self.payload_field.is_some() { Rest::Json } else { Rest::Text })
    }

    fn has_message_times(&self) -> bool {
        true
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let mut stream = self.location.stream(build.context)?.max_record_size(self.max_record_size);
        if let Some(Ok(start)) = self.start.as_deref().map(str::parse) {
            stream = stream.start(start);
        }
        if self.allow_gaps {
            stream = stream.allow_gaps();
        }
        if build.context.is_read_only {
            stream = stream.without_group();
        }
        Ok(match &self.payload_field {
            Some(field) => build.job.read(stream.payload(reader).field(field)),
            None => build.job.read(stream.fields_with(Entries(reader))),
        })
    }
}

/// Reads an entry's fields as a record's.
struct Entries(RecordReader);

impl FieldsDecoder<Record> for Entries {
    #[inline]
    fn decode(&self, fields: Fields<'_>) -> Result<Record, Cause> {
        Ok(self.0.texts(fields)?)
    }
}
