//! The `kafka` source.

use std::num::NonZeroUsize;

use redbrook_connectors::kafka::{Kafka, KafkaRecord, KafkaSource, KafkaStart};
use redbrook_core::{Cause, Decoder};
use redbrook_flow::Stream;
use redbrook_sql::decode::{DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema, Type};
use redbrook_sql::value::{Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Input, max_record_size};
use crate::build::Build;
use crate::duration::Duration;
use crate::kafka;
use crate::payload::{Format, Payload};
use crate::yaml::{Entries, OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    topic: Spanned<String>,
    #[serde(default)]
    properties: Entries<String>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
    metadata: Option<SmolStr>,
    start: Option<Spanned<String>>,
    group: Option<Spanned<String>>,
    #[serde(default)]
    allow_gaps: bool,
    #[serde(default)]
    skip_tombstones: bool,
    discover_every: Option<Spanned<Duration>>,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
    max_record_size: Option<NonZeroUsize>,
}

struct KafkaInput {
    kafka: Kafka,
    topic: String,
    payload: Payload,
    metadata: Option<SmolStr>,
    start: KafkaStart,
    group: Option<String>,
    allow_gaps: bool,
    skip_tombstones: bool,
    discover_every: Option<Duration>,
    max_record_size: usize,
}

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    if let Some(interval) = model.discover_every.as_ref().filter(|interval| interval.0.is_zero()) {
        return Err(interval.problem("`discover_every` must be above zero"));
    }
    if let Some(group) = model.group.iter().chain(&model.start).find(|group| group.is_empty()) {
        return Err(group.problem("a group's name cannot be empty"));
    }
    let start = match model.start.as_ref().map(|start| start.as_str()) {
        None | Some("beginning" | "earliest") => KafkaStart::Beginning,
        Some("latest") => KafkaStart::End,
        Some(other) => other.parse().map_or_else(|_| KafkaStart::Group(other.into()), KafkaStart::Time),
    };
    Ok(Box::new(KafkaInput {
        kafka: kafka::cluster(&model.url, model.properties)?,
        topic: kafka::topic(model.topic)?,
        payload: Payload::of_source(model.format, model.field)?,
        metadata: model.metadata,
        start,
        group: model.group.map(Spanned::into_inner),
        allow_gaps: model.allow_gaps,
        // A delete event comes before each.
        skip_tombstones: model.skip_tombstones || !decoding.key.is_empty(),
        max_record_size: max_record_size(model.max_record_size),
        discover_every: model.discover_every.map(Spanned::into_inner),
    }))
}

impl Input for KafkaInput {
    fn schema(&self) -> Schema {
        let mut schema = self.payload.schema();
        if let Some(name) = &self.metadata {
            schema.set(name, Type::Object(metadata_schema().into()));
        }
        schema
    }

    fn has_message_times(&self) -> bool {
        true
    }

    fn metadata(&self) -> Option<&SmolStr> {
        self.metadata.as_ref()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let decoder = self.payload.decoder(reader);
        let mut source = match self.metadata.clone() {
            None => KafkaSource::new(&self.kafka, &self.topic, decoder),
            Some(name) => KafkaSource::with(&self.kafka, &self.topic, move |message| {
                let mut record = decoder.decode(message.payload()?)?;
                record.set(name.clone(), metadata(message)?);
                Ok(record)
            }),
        };
        if let Some(group) = &self.group {
            source = source.group(group);
        }
        if build.context.is_read_only {
            source = source.without_group();
        }
        if self.allow_gaps {
            source = source.allow_gaps();
        }
        if self.skip_tombstones {
            source = source.skip_tombstones();
        }
        if let Some(interval) = self.discover_every {
            source = source.discover_every(interval.0);
        }
        Ok(build.job.read(source.start(self.start.clone()).max_record_size(self.max_record_size)))
    }
}

fn metadata_schema() -> Schema {
    let mut schema = Schema::new(Rest::Nothing);
    let headers = Type::Object(Schema::new(Rest::Json).into());
    for (name, ty) in [
        ("key", Type::String),
        ("partition", Type::Int),
        ("offset", Type::Int),
        ("time", Type::Timestamp),
        ("headers", headers),
    ] {
        schema.set(&name.into(), ty);
    }
    schema
}

fn metadata(record: &KafkaRecord) -> Result<Value, Cause> {
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes)
            .map(Value::string)
            .map_err(|_| "its key or a header is not UTF-8; remove `metadata`")
    };
    let mut headers = Record::default();
    for (name, value) in &record.message.headers {
        headers.set(name.into(), text(value)?);
    }
    let fields = [
        ("key", record.message.key.as_deref().map(text).transpose()?.unwrap_or_default()),
        ("partition", Value::Int(record.position.partition.into())),
        ("offset", Value::Int(record.position.offset.try_into()?)),
        ("time", record.time.map(Value::Timestamp).unwrap_or_default()),
        ("headers", Value::object(headers)),
    ];
    Ok(Value::object(fields.into_iter().map(|(name, value)| (name.into(), value)).collect()))
}
