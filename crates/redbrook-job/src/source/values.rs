//! The `values` source: records written in the job file.

use std::sync::Arc;

use redbrook_core::Origin;
use redbrook_flow::Stream;
use redbrook_sql::decode::RecordReader;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema};
use redbrook_sql::value::{Fault, Record};

use super::Input;
use super::sequence::{Items, Sequence};
use crate::build::Build;
use crate::yaml::{JsonText, Spanned};

pub(super) type Model = Vec<Spanned<JsonText>>;

struct Values(Arc<[String]>);

pub(super) fn compile(model: Model) -> Result<Box<dyn Input>, Problem> {
    if let Some(item) = model.iter().find(|item| !item.0.starts_with('{')) {
        return Err(item.problem("each of the `values` is a record").help("write it as in `{amount: 1}`"));
    }
    Ok(Box::new(Values(model.iter().map(|item| item.0.clone()).collect())))
}

impl Input for Values {
    fn schema(&self) -> Schema {
        Schema::new(Rest::Json)
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let items = Arc::new(Lines { lines: Arc::clone(&self.0), reader });
        Ok(build.job.read(Sequence {
            name: "values",
            items,
            count: Some(self.0.len() as u64),
            per_second: None,
        }))
    }
}

struct Lines {
    lines: Arc<[String]>,
    reader: RecordReader,
}

impl Items for Lines {
    fn record(&self, number: u64) -> Result<Record, Fault> {
        self.reader.json(self.lines[number as usize].as_bytes())
    }

    fn origin(&self, number: u64) -> Origin {
        Origin { place: format!("values:{}", number + 1), raw: self.lines[number as usize].clone().into() }
    }

    fn reread(&self, raw: &[u8]) -> Result<Record, Fault> {
        self.reader.json(raw)
    }
}
