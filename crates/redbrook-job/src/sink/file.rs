//! The `file` and `stdout` sinks.

use std::path::{Path, PathBuf};

use redbrook_connectors::file::{FileSink, binary_format};
use redbrook_connectors::stdio::StdoutSink;
use redbrook_core::{Encoder, Json, Text};
use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{JsonObject, Packer, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::csv::Csv;
use super::{Input, Output};
use crate::Context;
use crate::scope::{Access, Scope};
use crate::source::separator;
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

impl Format {
    fn of_path(path: &Path) -> Result<Self, Problem> {
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let other = match ending.as_str() {
            "csv" => return Ok(Self::Csv),
            "tsv" => return Ok(Self::Tsv),
            "xml" | "html" | "htm" | "yaml" | "yml" | "toml" | "ini" | "sql" | "md" | "rtf" | "geojson" => {
                Some("another text format")
            }
            _ => binary_format(path),
        };
        let refuse = |other| {
            Err(Problem::new(format!("`.{ending}` names {other}, which a sink does not write"))
                .help("end the name in `.jsonl`, `.csv` or `.tsv`"))
        };
        other.map_or(Ok(Self::Jsonl), refuse)
    }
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
    escape_formulas: Option<Spanned<bool>>,
    overwrite: Option<Spanned<bool>>,
}

struct Stdout(Option<Csv>);

struct File {
    path: String,
    folder: PathBuf,
    csv: Option<Csv>,
    overwrites: bool,
}

impl Model {
    fn csv(self, by_name: Format, input: Input<'_>) -> Result<Option<Csv>, Problem> {
        let separator = match (self.format.unwrap_or(by_name), &self.separator, &self.columns.0[..]) {
            (Format::Jsonl, None, []) => {
                let misplaced =
                    |flag: Spanned<bool>| Err(flag.problem("`escape_formulas` is for `format: csv`"));
                return self.escape_formulas.map_or(Ok(None), misplaced);
            }
            (Format::Jsonl, ..) => {
                return Err(Problem::new("`separator` and `columns` are for `format: csv`"));
            }
            (_, Some(text), _) => text.check(|text| separator(text))?,
            (Format::Csv, ..) => b',',
            (Format::Tsv, ..) => b'\t',
        };
        Csv::compile(separator, self.escape_formulas.as_deref() != Some(&false), self.columns.0, input)
            .map(Some)
    }
}

pub(super) fn compile_stdout(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    if let Some(path) = &model.path {
        return Err(path.problem("`stdout` has no `path`").help("to write a file, use `file`"));
    }
    if let Some(flag) = &model.overwrite {
        return Err(flag.problem("`overwrite` is for a `file`"));
    }
    match (model.csv(Format::Jsonl, input)?, input.schema) {
        (Some(_), None) => Err(Problem::new("on `stdout`, `rejects` are written as JSON; remove `format`")),
        (csv, _) => Ok(Box::new(Stdout(csv))),
    }
}

pub(super) fn compile_file(
    model: Model,
    input: Input<'_>,
    scope: &mut Scope,
) -> Result<Box<dyn Output>, Problem> {
    let path = model.path.clone().ok_or_else(|| Problem::new("the key `path` is missing"))?;
    scope.claim_file(&path, Access::Write)?;
    let by_name = path.check(|path| Format::of_path(Path::new(path)))?;
    Ok(Box::new(File {
        overwrites: model.overwrite.as_deref() == Some(&true),
        csv: model.csv(by_name, input)?,
        path: path.into_inner(),
        folder: scope.folder.clone(),
    }))
}

impl Output for Stdout {
    fn required(&self) -> FieldSet {
        self.0.as_ref().map_or_else(FieldSet::whole, Csv::required)
    }

    fn packer(&self) -> Packer {
        self.0.as_ref().map_or_else(Packer::whole, Csv::packer)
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
        self.place(match self.csv.as_ref().and_then(Csv::writer) {
            Some(writer) => FileSink::csv(&self.path, writer),
            None => FileSink::new(&self.path, json).adding_to(|start| start.starts_with(b"{")),
        })
    }

    fn place<T: 'static>(&self, sink: FileSink<T>) -> FileSink<T> {
        let sink = sink.relative_to(&self.folder);
        if self.overwrites { sink.overwrite() } else { sink }
    }
}

impl Output for File {
    fn required(&self) -> FieldSet {
        self.csv.as_ref().map_or_else(FieldSet::whole, Csv::required)
    }

    fn packer(&self) -> Packer {
        self.csv.as_ref().map_or_else(Packer::whole, Csv::packer)
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        match self.csv.as_ref().filter(|csv| csv.writer().is_none()) {
            Some(csv) => {
                let sink = FileSink::multiline(&self.path, Text).adding_to(csv.header_test());
                csv.rows(records, &self.path).write(self.place(sink))
            }
            None => records.write(self.sink(JsonObject)),
        }
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(self.sink(Json)))
    }
}
