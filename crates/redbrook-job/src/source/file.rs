//! The `file` and `stdin` sources.

use std::path::{Path, PathBuf};

use redbrook_connectors::file::FileSource;
use redbrook_connectors::stdio::StdinSource;
use redbrook_core::source::{Extent, Flow, Reader, Source, Split};
use redbrook_core::{Error, JobId};
use redbrook_flow::Stream;
use redbrook_sql::decode::{Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Schema};
use redbrook_sql::value::Record;
use serde::Deserialize;

use super::Input;
use super::text::{Model, Text};
use crate::build::Build;
use crate::scope::{Access, Scope};
use crate::yaml::Node;

struct File {
    path: String,
    folder: PathBuf,
    text: Text,
    follows: bool,
    allows_gaps: bool,
    allowed: Option<crate::folders::Folders>,
}

struct Stdin(Text);

pub(super) fn compile_file(
    model: Model,
    decoding: &mut Decoding,
    scope: &mut Scope,
) -> Result<Box<dyn Input>, Problem> {
    let path = model.path.clone().ok_or_else(|| Problem::new("the key `path` is missing"))?;
    scope.claim_file(&path, Access::Read)?;
    let [follows, allows_gaps] =
        [&model.follow, &model.allow_gaps].map(|flag| flag.as_deref() == Some(&true));
    if let Some(flag) =
        model.allow_gaps.as_ref().filter(|_| allows_gaps && !follows && !path.contains(['*', '?', '[']))
    {
        return Err(flag.problem("`allow_gaps` is for a file with `follow`, or for a pattern"));
    }
    let (path, folder) = (path.into_inner(), scope.folder.clone());
    Ok(Box::new(File {
        path,
        folder,
        text: model.compile(decoding)?,
        follows,
        allows_gaps,
        allowed: scope.allowed.clone(),
    }))
}

/// The first records of a file, with every field and no declared types, and what its format knows of them.
pub(crate) async fn sample(path: &Path, count: usize) -> redbrook_core::Result<(Schema, Vec<Record>)> {
    let (mut decoding, settings) =
        (Decoding::default(), format!("path: {}", crate::yaml::quote(&path.to_string_lossy())));
    let text =
        Node::parse(&settings, &|_| None).and_then(|tree| Model::deserialize(&tree)?.compile(&mut decoding));
    let text = text.map_err(|problem| problem.help("end the file's name in .csv, .tsv, .jsonl or .json"));
    let text = text.map_err(Error::invalid)?;
    let format = text.format(RecordReader::new(&decoding, &FieldSet::whole()));
    let (file, job) = (FileSource::new(path, format), JobId { name: "sample".into(), generation: 0 });
    let first = file.splits().await?.into_iter().next().unwrap_or_default();
    let (mut reader, mut records, mut seen) =
        (file.open(Split::new(job, first, None, Extent::All)).await?, Vec::new(), 0);
    let mut rejection = None;
    loop {
        let batch = reader.read(count - seen).await?;
        seen += batch.records.len() + batch.unreadable.len();
        records.extend(batch.records);
        rejection = rejection.or(batch.unreadable.into_iter().next());
        if batch.flow == Flow::Ended || seen >= count {
            return match rejection.filter(|_| records.is_empty()) {
                Some((origin, cause)) => Err(Error::failed(cause).at(origin.place)),
                None => Ok((text.schema(), records)),
            };
        }
    }
}

pub(super) fn compile_stdin(model: Model, decoding: &mut Decoding) -> Result<Box<dyn Input>, Problem> {
    if let Some(flag) = model.follow.as_ref().or(model.allow_gaps.as_ref()) {
        return Err(
            flag.problem("`stdin` is read until it is closed, and takes neither `follow` nor `allow_gaps`")
        );
    }
    match &model.path {
        Some(path) => Err(path.problem("`stdin` has no `path`").help("to read a file, use `file`")),
        None => Ok(Box::new(Stdin(model.compile(decoding)?))),
    }
}

impl Input for File {
    fn schema(&self) -> Schema {
        self.text.schema()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let mut file = FileSource::new(&self.path, self.text.format(reader)).relative_to(&self.folder);
        if let Some(bytes) = self.text.max_record_size {
            file = file.max_record_size(bytes.get());
        }
        if let Some(folders) = &self.allowed {
            file = file.within(folders.0.clone());
        }
        if self.follows {
            file = file.follow();
        }
        if self.allows_gaps {
            file = file.allow_gaps();
        }
        Ok(build.job.read(file.encoding(self.text.encoding)))
    }
}

impl Input for Stdin {
    fn schema(&self) -> Schema {
        self.0.schema()
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let mut stdin = StdinSource::new(self.0.format(reader));
        if let Some(bytes) = self.0.max_record_size {
            stdin = stdin.max_record_size(bytes.get());
        }
        Ok(build.job.read(stdin.encoding(self.0.encoding)))
    }
}
