//! The `mqtt` source.

use std::num::NonZeroUsize;

use redbrook_connectors::mqtt::MqttSource;
use redbrook_core::Decoder;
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
use crate::payload::{Format, Payload};
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    #[serde(alias = "topic")]
    topics: OneOrMany<String>,
    client_id: Option<String>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
    metadata: Option<SmolStr>,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
    max_record_size: Option<NonZeroUsize>,
}

struct MqttInput {
    url: String,
    topics: Vec<String>,
    client_id: Option<String>,
    payload: Payload,
    metadata: Option<SmolStr>,
    max_record_size: usize,
}

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    let Model { url, topics: OneOrMany(topics), client_id, metadata, .. } = model;
    drop(MqttSource::<()>::json(&url, &topics)?);
    let payload = Payload::of_source(model.format, model.field)?;
    Ok(Box::new(MqttInput {
        url: url.into_inner(),
        topics,
        client_id,
        payload,
        metadata,
        max_record_size: max_record_size(model.max_record_size),
    }))
}

impl Input for MqttInput {
    fn schema(&self) -> Schema {
        let mut schema = self.payload.schema();
        if let Some(name) = &self.metadata {
            let mut fields = Schema::new(Rest::Nothing);
            fields.set(&"topic".into(), Type::String);
            schema.set(name, Type::Object(fields.into()));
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
        let (decoder, name) = (self.payload.decoder(reader), self.metadata.clone());
        let source = MqttSource::new(&self.url, &self.topics, move |topic, payload| {
            let mut record = decoder.decode(payload)?;
            if let Some(name) = &name {
                record.set(
                    name.clone(),
                    Value::object(Record::from_iter([("topic".into(), Value::string(topic))])),
                );
            }
            Ok(record)
        })?;
        let source = source.max_record_size(self.max_record_size);
        Ok(build.job.read(self.client_id.iter().fold(source, MqttSource::client_id)))
    }
}
