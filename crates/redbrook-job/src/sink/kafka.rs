//! The `kafka` sink.

use redbrook_connectors::kafka::{Kafka, KafkaSink};
use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::by::By;
use super::{Input, Output};
use crate::payload::{Format, Payload};
use crate::yaml::{Entries, OneOrMany, Spanned};
use crate::{Context, kafka};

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
    #[serde(default)]
    by: OneOrMany<Spanned<SmolStr>>,
}

struct KafkaOutput {
    kafka: Kafka,
    topic: String,
    payload: Payload,
    by: By,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let schema = input.schema;
    for name in &model.by.0 {
        let schema = schema.ok_or_else(|| name.problem("`rejects` have no key, so they take no `by`"))?;
        name.check(|name| schema.field(name))?;
    }
    Ok(Box::new(KafkaOutput {
        kafka: kafka::cluster(&model.url, model.properties)?,
        topic: kafka::topic(model.topic)?,
        payload: Payload::of_sink(model.format, model.field, input)?,
        by: By::new(model.by.0, input),
    }))
}

impl Output for KafkaOutput {
    fn required(&self) -> FieldSet {
        self.payload.required().with(&self.by.names)
    }

    fn by(&self) -> &[SmolStr] {
        &self.by.names
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        let (sink, by) = (KafkaSink::new(&self.kafka, &self.topic, self.payload.clone()), self.by.clone());
        records.write(if by.names.is_empty() {
            sink
        } else {
            sink.by(move |record| by.key(record).to_string())
        });
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(KafkaSink::json(&self.kafka, &self.topic)))
    }
}
