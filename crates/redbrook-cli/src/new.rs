//! `redbrook new`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use redbrook::job::scaffold;
use redbrook::redis::Redis;

use crate::exit::{Failure, Status};
use crate::{output, terminal};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The file to write, which must not exist [default: standard output]
    #[arg(value_name = "JOB.yaml")]
    job: Option<PathBuf>,
    /// The file whose first records give the fields or, with --store, the key of the stream whose last ones do
    #[arg(long, value_name = "FILE")]
    from: Option<String>,
    /// The server of that stream: a redis://, rediss:// or valkey:// URL
    #[arg(long, value_name = "URL", requires = "from")]
    store: Option<String>,
}

pub(crate) async fn execute(Arguments { job, from, store }: Arguments) -> Result<Status, Failure> {
    let text = match (&from, &store) {
        (Some(key), Some(url)) => {
            let redis = Redis::connect(url).await.map_err(|error| error.at("--store"))?;
            scaffold::from_stream(&redis, key).await?
        }
        (Some(file), None) if Path::new(file).extension().is_none() && !Path::new(file).exists() => {
            return Err(Failure::usage(format!("there is no file {file}; for a stream, give --store too")));
        }
        (Some(file), None) => scaffold::from_file(file, job.as_deref().unwrap_or(Path::new(""))).await?,
        (None, _) => scaffold::example().into(),
    };
    let Some(path) = job else { return output::write(text.as_bytes()).map(|()| Status::Done) };
    write_job_file(&path, &text, store.is_some())
}

/// It never replaces a file.
pub(crate) fn write_job_file(path: &Path, text: &str, needs_store: bool) -> Result<Status, Failure> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        Failure::failed(format!("cannot write {}: {error}; name a new file", path.display()))
    })?;
    let with_store = if needs_store { " and the same --store" } else { "" };
    terminal::say(format_args!("wrote {0}; try `redbrook run {0}`{with_store}", path.display()));
    Ok(Status::Done)
}
