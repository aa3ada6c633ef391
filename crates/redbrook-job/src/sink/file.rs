//! The `file` and `stdout` sinks.

use std::path::{Path, PathBuf};

use redbrook_connectors::file::FileSink;
use redbrook_connectors::stdio::StdoutSink;
use redbrook_core::{Encoder, Json, Text};
use redbrook_flow::{Job, Stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Output;
use super::csv::Csv;
use crate::Context;
use crate::problem::Problem;
use crate::scope::{Access, Scope};
use crate::shape::{Needs, Shape};
use crate::source::separator;
use crate::value::{JsonObject, Record};
use crate::yaml::{OneOrMany, Spanned};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[serde(alias = "json")]
    Jsonl,
    Csv,
    Tsv,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    path: Option<Spanned<String>>,
    format: Option<Format>,
    separator: Option<Spanned<String>>,
    #[serde(default)]
    columns: OneOrMany<Spanned<SmolStr>>,
}

struct Stdout(Option<Csv>);

struct File {
    path: String,
    folder: PathBuf,
    csv: Option<Csv>,
}

impl Model {
    fn csv(self, by_name: Format, shape: Option<&Shape>) -> Result<Option<Csv>, Problem> {
        let separator = match (self.format.unwrap_or(by_name), &self.separator, &self.columns.0[..]) {
            (Format::Jsonl, None, []) => return Ok(None),
            (Format::Jsonl, ..) => {
                return Err(Problem::new("`separator` and `columns` are for `format: csv`"));
            }
            (_, Some(text), _) => text.check(|text| separator(text))?,
            (Format::Csv, ..) => b',',
            (Format::Tsv, ..) => b'\t',
        };
        Csv::compile(separator, self.columns.0, shape).map(Some)
    }
}

pub(super) fn compile_stdout(model: Model, shape: Option<&Shape>) -> Result<Box<dyn Output>, Problem> {
    if let Some(path) = &model.path {
        return Err(path.problem("`stdout` has no `path`").help("to write a file, use `file`"));
    }
    match (model.csv(Format::Jsonl, shape)?, shape) {
        (Some(_), None) => Err(Problem::new("on `stdout`, `rejects` are written as JSON; remove `format`")),
        (csv, _) => Ok(Box::new(Stdout(csv))),
    }
}

pub(super) fn compile_file(
    model: Model,
    shape: Option<&Shape>,
    scope: &mut Scope,
) -> Result<Box<dyn Output>, Problem> {
    let path = model.path.clone().ok_or_else(|| Problem::new("the key `path` is missing"))?;
    scope.claim_file(&path, Access::Write)?;
    let by_name = match Path::new(&path.to_lowercase()).extension().and_then(|extension| extension.to_str()) {
        Some("csv") => Format::Csv,
        Some("tsv") => Format::Tsv,
        Some("gz") => return Err(path.problem("a sink does not compress").help("leave out `.gz`")),
        _ => Format::Jsonl,
    };
    Ok(Box::new(File {
        csv: model.csv(by_name, shape)?,
        path: path.into_inner(),
        folder: scope.folder.clone(),
    }))
}

impl Output for Stdout {
    fn needs(&self) -> Needs {
        self.0.as_ref().map_or_else(Needs::whole, Csv::needs)
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        match &self.0 {
            Some(csv) => csv.rows(records, "").write(StdoutSink::multiline(Text)),
            None => records.write(StdoutSink::new(JsonObject)),
        }
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(StdoutSink::json_lines()))
    }
}

impl File {
    fn sink<T: Serialize + 'static>(&self, json: impl Encoder<T>) -> FileSink<T> {
        let sink = match self.csv.as_ref().and_then(Csv::writer) {
            Some(writer) => FileSink::csv(&self.path, writer),
            None => FileSink::new(&self.path, json),
        };
        sink.relative_to(&self.folder)
    }
}

impl Output for File {
    fn needs(&self) -> Needs {
        self.csv.as_ref().map_or_else(Needs::whole, Csv::needs)
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        match self.csv.as_ref().filter(|csv| csv.writer().is_none()) {
            Some(csv) => csv
                .rows(records, &self.path)
                .write(FileSink::multiline(&self.path, Text).relative_to(&self.folder)),
            None => records.write(self.sink(JsonObject)),
        }
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(self.sink(Json)))
    }
}
