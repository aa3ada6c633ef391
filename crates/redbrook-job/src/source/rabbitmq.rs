//! The `rabbitmq` source.

use std::num::{NonZeroU16, NonZeroUsize};

use redbrook_connectors::rabbitmq::{Envelope, Queue, RabbitMq, RabbitMqSource};
use redbrook_core::{Cause, Decoder, Message, Timestamp};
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
use crate::rabbitmq::{self, ExchangeType};
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    queue: Spanned<String>,
    exchange: Option<Spanned<String>>,
    exchange_type: Option<Spanned<ExchangeType>>,
    queue_type: Option<Spanned<QueueType>>,
    #[serde(default)]
    bindings: OneOrMany<Spanned<String>>,
    prefetch: Option<NonZeroU16>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
    metadata: Option<SmolStr>,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
    max_record_size: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum QueueType {
    Classic,
    Quorum,
}

struct RabbitMqInput {
    rabbit: RabbitMq,
    topic: String,
    queue: String,
    prefetch: Option<NonZeroU16>,
    payload: Payload,
    metadata: Option<SmolStr>,
    max_record_size: usize,
}

pub(super) fn compile(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    let rabbit = rabbitmq::broker(&model.url, model.exchange.is_some(), model.exchange_type)?;
    let name = rabbitmq::name(model.queue)?;
    let queue = match (&model.exchange, model.queue_type.as_deref(), &model.bindings.0[..]) {
        (None, _, [binding, ..]) => return Err(binding.problem("`bindings` needs `exchange`")),
        (None, None, []) => Queue::existing(&name),
        (_, None, _) => Queue::default(),
        (_, Some(QueueType::Classic), _) => Queue::classic(),
        // Each restart of the job delivers again what it had not committed.
        (_, Some(QueueType::Quorum), _) => Queue::quorum().argument("x-delivery-limit", i32::MAX),
    };
    let queue = model.bindings.0.into_iter().map(Spanned::into_inner).fold(queue.named(&name), Queue::bind);
    Ok(Box::new(RabbitMqInput {
        rabbit: rabbit.queue(queue),
        topic: model.exchange.map_or_else(|| Ok(name.clone()), rabbitmq::name)?,
        queue: name,
        prefetch: model.prefetch,
        payload: Payload::of_source(model.format, model.field)?,
        metadata: model.metadata,
        max_record_size: max_record_size(model.max_record_size),
    }))
}

impl Input for RabbitMqInput {
    fn schema(&self) -> Schema {
        let mut schema = self.payload.schema();
        if let Some(name) = &self.metadata {
            let mut fields = Schema::new(Rest::Nothing);
            ["id", "exchange", "routing_key"].iter().for_each(|&name| fields.set(&name.into(), Type::String));
            fields.set(&"time".into(), Type::Timestamp);
            fields.set(&"headers".into(), Type::Object(Schema::new(Rest::Json).into()));
            schema.set(name, Type::Object(fields.into()));
        }
        schema
    }

    fn metadata(&self) -> Option<&SmolStr> {
        self.metadata.as_ref()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let (decoder, name) = (self.payload.decoder(reader), self.metadata.clone());
        let source = match name {
            None => RabbitMqSource::new(&self.rabbit, &self.topic, &self.queue, decoder),
            Some(name) => RabbitMqSource::with(&self.rabbit, &self.topic, &self.queue, move |message| {
                let mut record = decoder.decode(message.payload.as_deref().unwrap_or_default())?;
                record.set(name.clone(), metadata(message)?);
                Ok(record)
            }),
        };
        let source = source.max_record_size(self.max_record_size);
        Ok(build.job.read(match self.prefetch {
            Some(prefetch) => source.prefetch(prefetch),
            None => source,
        }))
    }
}

fn metadata(message: &Message) -> Result<Value, Cause> {
    let envelope = Envelope::of(message).ok_or("it has no envelope")?;
    let mut headers = Record::default();
    for (name, value) in &message.headers {
        let text = str::from_utf8(value)
            .map_err(|_| format!("its header {name} is not UTF-8; remove `metadata`"))?;
        headers.set(name.into(), Value::string(text));
    }
    let properties = envelope.properties();
    let seconds = properties.timestamp().and_then(|seconds| u32::try_from(seconds).ok());
    let mut fields = Record::default();
    fields.set(
        "id".into(),
        properties.message_id().as_ref().map_or(Value::Null, |id| Value::string(id.as_str())),
    );
    fields.set("exchange".into(), Value::string(envelope.exchange()));
    fields.set("routing_key".into(), Value::string(envelope.routing_key()));
    fields.set(
        "time".into(),
        seconds.map_or(Value::Null, |it| Value::Timestamp(Timestamp::from_secs(it.into()))),
    );
    fields.set("headers".into(), Value::object(headers));
    Ok(Value::object(fields))
}
