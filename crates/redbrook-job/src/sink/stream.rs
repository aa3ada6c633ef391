//! The `stream` sink: a Redis stream, or its partitions.

use std::io::Write;
use std::num::NonZeroU64;

use redbrook_core::Cause;
use redbrook_flow::{Job, Stream};
use redbrook_redis::stream::{FieldsEncoder, FieldsWriter};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::by::By;
use super::{Input, Output};
use crate::Context;
use crate::duration::Duration;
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
    by: OneOrMany<Spanned<SmolStr>>,
    #[serde(default)]
    format: Format,
    field: Option<Spanned<String>>,
    max_len: Option<NonZeroU64>,
    max_age: Option<Spanned<Duration>>,
}

struct StreamOutput {
    location: Location,
    by: By,
    payload_field: Option<String>,
    max_len: Option<NonZeroU64>,
    max_age: Option<Duration>,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let schema = input.schema;
    match (&model.partitions, &model.by.0[..], schema) {
        (None, [], _) => {}
        (None, [by, ..], _) => return Err(by.problem("`by` chooses a partition, so it needs `partitions`")),
        (Some(count), _, None) => {
            return Err(count.problem("`rejects` go to one stream, with no `partitions`"));
        }
        (Some(count), [], _) => {
            return Err(count
                .problem("`partitions` needs `by`")
                .help("name the fields that choose a record's partition"));
        }
        (Some(_), by, Some(schema)) => {
            by.iter().try_for_each(|name| name.check(|name| schema.field(name).map(drop)))?
        }
    }
    if let Some(max_age) = model.max_age.as_ref().filter(|max_age| max_age.0.is_zero()) {
        return Err(max_age.problem("a `max_age` of zero would remove every entry as it is written"));
    }
    Ok(Box::new(StreamOutput {
        location: Location::new(model.key, model.partitions, model.url)?,
        by: By::new(model.by.0, input),
        payload_field: model.format.payload_field(model.field)?,
        max_len: model.max_len,
        max_age: model.max_age.map(Spanned::into_inner),
    }))
}

impl StreamOutput {
    fn stream(&self, context: &Context) -> Result<redbrook_redis::Stream, Problem> {
        let mut stream = self.location.stream(context)?;
        if let Some(entries) = self.max_len {
            stream = stream.max_len(entries.get());
        }
        if let Some(age) = self.max_age {
            stream = stream.max_age(age.0);
        }
        Ok(stream)
    }

    fn write_to(
        &self,
        stream: redbrook_redis::Stream<Record, impl FieldsEncoder<Record>>,
        records: Stream<Record>,
    ) {
        let by = self.by.clone();
        records.write(if by.names.is_empty() { stream } else { stream.by(move |record| by.key(record)) });
    }
}

/// Gives the same entry as serde would, without going through JSON.
struct RecordFields;

impl FieldsEncoder<Record> for RecordFields {
    fn encode(&self, record: &Record, fields: &mut FieldsWriter<'_>) -> Result<(), Cause> {
        for (name, value) in record.iter() {
            match value {
                Value::Null => {}
                Value::String(text) => fields.field(name.as_str(), text.as_str()),
                Value::Timestamp(_) | Value::Interval(_) => {
                    fields.field_with(name.as_str(), |out| write!(out, "{value}"))?
                }
                _ => fields.field_with(name.as_str(), |out| serde_json::to_writer(out, value))?,
            }
        }
        Ok(())
    }
}

impl Output for StreamOutput {
    fn required(&self) -> FieldSet {
        FieldSet::whole().with(&self.by.names)
    }

    fn by(&self) -> &[SmolStr] {
        &self.by.names
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem> {
        let stream = self.stream(context)?;
        match &self.payload_field {
            Some(field) => self.write_to(stream.json().field(field), records),
            None => self.write_to(stream.fields_with(RecordFields), records),
        }
        Ok(())
    }

    fn take_rejects(&self, job: Job, context: &Context) -> Result<Job, Problem> {
        let stream = self.stream(context)?;
        Ok(match &self.payload_field {
            Some(field) => job.rejects(stream.json().field(field)),
            None => job.rejects(stream.fields()),
        })
    }
}

#[test]
fn a_record_gives_the_entry_that_serde_would() {
    use redbrook_core::{Sink, Timestamp};
    use redbrook_sql::value::{Decimal, Interval};

    let scalars = [
        Value::Null,
        Value::Bool(true),
        Value::Int(-7),
        Value::Float(1.0),
        Value::Decimal(Decimal::parse("1.50").unwrap()),
        Value::string("a \"b\"\n"),
        Value::Timestamp(Timestamp::from_micros(1_500_000)),
        Value::Interval(Interval::from_micros(90_000_000)),
    ];
    let values = scalars.iter().cloned().chain([Value::list(scalars.clone())]);
    let record =
        Record::from_iter(values.enumerate().map(|(place, value)| (place.to_string().into(), value)));
    let stream = || redbrook_redis::Redis::new("redis://localhost").unwrap().stream("rows");
    let (mut direct, mut through_serde) = (Vec::new(), Vec::new());
    stream().fields_with(RecordFields).encode(&record, &mut direct).unwrap();
    stream().fields().encode(&record, &mut through_serde).unwrap();
    assert_eq!(direct, through_serde);
}
