//! The `generate` source: records computed from their sequence number, `n`.

use std::sync::Arc;

use redbrook_core::Origin;
use redbrook_flow::Stream;
use redbrook_sql::decode::RecordReader;
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::Projection;
use redbrook_sql::schema::{Rest, Schema, Type};
use redbrook_sql::value::{Fault, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Input;
use super::sequence::{Items, Sequence};
use crate::build::Build;
use crate::projection;
use crate::yaml::Spanned;

const NUMBER: SmolStr = SmolStr::new_inline("n");

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    count: Option<u64>,
    /// Records a second.
    rate: Option<Spanned<f64>>,
    fields: Option<projection::Model>,
}

struct Generate {
    count: Option<u64>,
    per_second: Option<f64>,
    /// `None` gives the number alone.
    fields: Option<Arc<Projection>>,
}

pub(super) fn compile(model: Model) -> Result<Box<dyn Input>, Problem> {
    if let Some(rate) = model.rate.as_ref().filter(|rate| !(rate.is_finite() && ***rate > 0.0)) {
        return Err(rate
            .problem("the `rate`, in records a second, must be above 0")
            .help("leave it out for no limit"));
    }
    let fields = model.fields.map(|fields| projection::compile(&fields, &numbered())).transpose()?;
    Ok(Box::new(Generate {
        count: model.count,
        per_second: model.rate.map(|rate| *rate),
        fields: fields.map(Arc::new),
    }))
}

fn numbered() -> Schema {
    let mut schema = Schema::new(Rest::Nothing);
    schema.set(&NUMBER, Type::Int);
    schema
}

impl Input for Generate {
    fn schema(&self) -> Schema {
        self.fields.as_ref().map_or_else(numbered, |fields| fields.schema())
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let items = Arc::new(Computed { fields: self.fields.clone(), reader });
        Ok(build.job.read(Sequence {
            name: "generate",
            items,
            count: self.count,
            per_second: self.per_second,
        }))
    }
}

struct Computed {
    fields: Option<Arc<Projection>>,
    reader: RecordReader,
}

impl Items for Computed {
    fn record(&self, number: u64) -> Result<Record, Fault> {
        let mut record = Record::default();
        record.push(NUMBER, Value::Int(number as i64));
        self.reader.convert(match &self.fields {
            Some(fields) => fields.record(&record)?,
            None => record,
        })
    }

    fn origin(&self, number: u64) -> Origin {
        Origin { place: format!("generate:{number}"), raw: format!(r#"{{"n":{number}}}"#).into() }
    }

    fn reread(&self, raw: &[u8]) -> Result<Record, Fault> {
        let number =
            serde_json::from_slice::<serde_json::Value>(raw).ok().and_then(|origin| origin["n"].as_u64());
        self.record(number.ok_or("it is not a generated record")?)
    }
}
