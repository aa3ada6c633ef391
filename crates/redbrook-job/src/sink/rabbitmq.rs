//! The `rabbitmq` sink.

use redbrook_connectors::rabbitmq::lapin::BasicProperties;
use redbrook_connectors::rabbitmq::{RabbitMq, RabbitMqSink};
use redbrook_core::Encoder;
use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::by::By;
use super::{Input, Output};
use crate::Context;
use crate::payload::{Format, Payload};
use crate::rabbitmq::{self, ExchangeType};
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    exchange: Option<Spanned<String>>,
    exchange_type: Option<Spanned<ExchangeType>>,
    queue: Option<Spanned<String>>,
    routing_key: Option<Spanned<String>>,
    #[serde(default)]
    by: OneOrMany<Spanned<SmolStr>>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<SmolStr>>,
}

struct RabbitMqOutput {
    rabbit: RabbitMq,
    topic: String,
    routing_key: Option<String>,
    by: By,
    payload: Payload,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let schema = input.schema;
    for name in &model.by.0 {
        let schema =
            schema.ok_or_else(|| name.problem("`rejects` take no `by`; give them a `routing_key`"))?;
        name.check(|name| schema.field(name))?;
    }
    let rabbit = rabbitmq::broker(&model.url, model.exchange.is_some(), model.exchange_type)?;
    let topic = match (model.exchange, model.queue) {
        (None, Some(queue)) if model.routing_key.is_some() || !model.by.0.is_empty() => {
            return Err(
                queue.problem("`routing_key` and `by` route through an `exchange`, and this is a `queue`")
            );
        }
        (Some(name), None) | (None, Some(name)) => rabbitmq::name(name)?,
        (None, None) => return Err(Problem::new("a `rabbitmq` sink needs `exchange` or `queue`")),
        (Some(_), Some(queue)) => {
            return Err(queue.problem("a `rabbitmq` sink takes `exchange` or `queue`, not both"));
        }
    };
    Ok(Box::new(RabbitMqOutput {
        rabbit,
        topic,
        routing_key: model.routing_key.map(rabbitmq::name).transpose()?,
        by: By::new(model.by.0, input),
        payload: Payload::of_sink(model.format, model.field, input)?,
    }))
}

impl RabbitMqOutput {
    fn sink<T: 'static>(&self, encoder: impl Encoder<T>) -> RabbitMqSink<T> {
        let content_type =
            if matches!(self.payload, Payload::Json) { "application/json" } else { "text/plain" };
        let properties = BasicProperties::default().with_content_type(content_type.into());
        RabbitMqSink::new(&self.rabbit, &self.topic, encoder).properties(properties)
    }
}

/// A field as one word of a routing key. A dot in it would make two, and shift what bindings match.
fn word(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        value => value.to_text().replace('%', "%25").replace('.', "%2E"),
    }
}

impl Output for RabbitMqOutput {
    fn required(&self) -> FieldSet {
        self.payload.required().with(&self.by.names)
    }

    fn by(&self) -> &[SmolStr] {
        &self.by.names
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        let (start, by) = (self.routing_key.clone(), self.by.clone());
        records.write(self.sink(self.payload.clone()).by(move |record: &Record| {
            match (&start, &Vec::from_iter(by.values(record))[..]) {
                (None, [whole]) if !whole.is_null() => whole.to_text().into(),
                (_, values) => {
                    Vec::from_iter(start.iter().cloned().chain(values.iter().copied().map(word))).join(".")
                }
            }
        }));
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        let key = self.routing_key.clone().unwrap_or_default();
        Ok(job.rejects(self.sink(redbrook_core::Json).by(move |_| key.clone())))
    }
}
