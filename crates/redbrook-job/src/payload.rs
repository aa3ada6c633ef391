//! How a record is the payload of a broker's message: `format` and `field`.

use std::io::Write;

use redbrook_core::{Cause, Decoder, Encoder};
use redbrook_sql::decode::RecordReader;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Rest, Schema, Type};
use redbrook_sql::value::{JsonObject, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::sink::Input;
use crate::yaml::Spanned;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    #[default]
    Json,
    Text,
}

/// A format, checked. It encodes records.
#[derive(Clone)]
pub(crate) enum Payload {
    /// The whole record, as a JSON object.
    Json,
    /// The text of this one field.
    Text(SmolStr),
}

impl Payload {
    pub(crate) fn of_source(format: Format, field: Option<Spanned<SmolStr>>) -> Result<Self, Problem> {
        match (format, field) {
            (Format::Text, field) => Ok(Self::Text(field.map_or("data".into(), Spanned::into_inner))),
            (Format::Json, None) => Ok(Self::Json),
            (Format::Json, Some(field)) => Err(field
                .problem("`field` names the field that holds a payload of text")
                .help("add `format: text`, or remove `field`")),
        }
    }

    /// Dead letters and change events are always JSON.
    pub(crate) fn of_sink(
        format: Format,
        field: Option<Spanned<SmolStr>>,
        input: Input<'_>,
    ) -> Result<Self, Problem> {
        let payload = Self::of_source(format, field)?;
        match (&payload, input.schema) {
            (Self::Json, _) => {}
            _ if input.changing.is_some() => {
                return Err(Problem::new(
                    "this result changes, and a payload of text cannot say that a row is taken back",
                )
                .help("remove `format`, to get change events as JSON"));
            }
            (Self::Text(name), Some(schema)) => drop(schema.field(name)?),
            (Self::Text(_), None) => {
                return Err(Problem::new("`rejects` are written as JSON; remove `format`"));
            }
        }
        Ok(payload)
    }

    /// Of the records that a source makes.
    pub(crate) fn schema(&self) -> Schema {
        let Self::Text(name) = self else { return Schema::new(Rest::Json) };
        let mut schema = Schema::new(Rest::Nothing);
        schema.set(name, Type::Undeclared(name.clone()));
        schema
    }

    /// What a sink reads of each record.
    pub(crate) fn required(&self) -> FieldSet {
        match self {
            Self::Json => FieldSet::whole(),
            Self::Text(name) => FieldSet::default().with([name]),
        }
    }

    pub(crate) fn decoder(&self, reader: RecordReader) -> PayloadReader {
        PayloadReader { payload: self.clone(), reader }
    }
}

pub(crate) struct PayloadReader {
    payload: Payload,
    reader: RecordReader,
}

impl Decoder<Record> for PayloadReader {
    fn decode(&self, bytes: &[u8]) -> Result<Record, Cause> {
        Ok(match &self.payload {
            Payload::Json => self.reader.json(bytes)?,
            Payload::Text(name) => self.reader.texts([(name.as_bytes(), bytes)])?,
        })
    }
}

impl Encoder<Record> for Payload {
    fn encode(&self, record: &Record, out: &mut Vec<u8>) -> Result<(), Cause> {
        let Self::Text(name) = self else { return JsonObject.encode(record, out) };
        match record.get(name) {
            Value::Null => Err(format!("the field `{name}`, which is to be the payload, is null").into()),
            value => Ok(out.write_all(value.to_text().as_bytes())?),
        }
    }
}
