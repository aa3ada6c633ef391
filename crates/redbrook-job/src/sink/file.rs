//! The `file` and `stdout` sinks.

use std::path::PathBuf;

use redbrook_connectors::file::FileSink;
use redbrook_connectors::stdio::StdoutSink;
use redbrook_flow::{Job, Stream};
use serde::{Deserialize, Serialize};

use super::Output;
use crate::Context;
use crate::problem::Problem;
use crate::scope::{Access, Scope};
use crate::value::Record;
use crate::yaml::Spanned;

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    #[serde(alias = "json")]
    Jsonl,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StdoutModel {
    #[serde(default)]
    format: Format,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileModel {
    path: Spanned<String>,
    #[serde(default)]
    format: Format,
}

struct Stdout;

struct File {
    path: String,
    folder: PathBuf,
}

pub(super) fn compile_stdout(StdoutModel { format: Format::Jsonl }: StdoutModel) -> Box<dyn Output> {
    Box::new(Stdout)
}

pub(super) fn compile_file(model: FileModel, scope: &mut Scope) -> Result<Box<dyn Output>, Problem> {
    let FileModel { path, format: Format::Jsonl } = model;
    scope.claim_file(&path, Access::Write)?;
    Ok(Box::new(File { path: path.into_inner(), folder: scope.folder.clone() }))
}

impl Output for Stdout {
    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        records.write(StdoutSink::json_lines());
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(StdoutSink::json_lines()))
    }
}

impl File {
    fn sink<T: Serialize + 'static>(&self) -> FileSink<T> {
        FileSink::json_lines(&self.path).relative_to(&self.folder)
    }
}

impl Output for File {
    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        records.write(self.sink());
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job.rejects(self.sink()))
    }
}
