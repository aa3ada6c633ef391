//! `redbrook new`.

use std::fs::File;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use clap::Args;
use redbrook::client::Command;
use redbrook::job::scaffold::{self, SAMPLE_SIZE};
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
        (Some(key), Some(url)) => scaffold::from_stream(key, &last_entries(url, key).await?)?,
        (Some(file), None) if Path::new(file).extension().is_none() && !Path::new(file).exists() => {
            return Err(Failure::usage(format!("there is no file {file}; for a stream, give --store too")));
        }
        (Some(file), None) => {
            scaffold::from_file(Path::new(file), &as_seen_from(job.as_deref(), file)?).await?
        }
        (None, _) => scaffold::example().into(),
    };
    let Some(path) = job else { return output::write(text.as_bytes()).map(|()| Status::Done) };
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        Failure::failed(format!("cannot write {}: {error}; name a new file", path.display()))
    })?;
    let with_store = if store.is_some() { " and the same --store" } else { "" };
    terminal::say(format_args!("wrote {0}; try `redbrook run {0}`{with_store}", path.display()));
    Ok(Status::Done)
}

async fn last_entries(url: &str, key: &str) -> redbrook::Result<Vec<Vec<Vec<u8>>>> {
    let redis = Redis::connect(url).await.map_err(|error| error.at("--store"))?;
    if redis.client().await?.call::<String>(Command::new("TYPE").key(key)).await? != "stream" {
        return Err(redbrook::Error::failed(format!(
            "there is no stream {key}; with partitions, name one, as {key}:0"
        )));
    }
    let read = Command::new("XREVRANGE").key(key).arg(("+", "-", "COUNT", SAMPLE_SIZE));
    let entries: Vec<(String, Vec<Vec<u8>>)> = redis.client().await?.call(read).await?;
    Ok(entries.into_iter().map(|(_, fields)| fields).collect())
}

/// Paths in a job file start from its folder.
fn as_seen_from(job: Option<&Path>, file: &str) -> Result<String, Failure> {
    let Some(folder) = job.and_then(Path::parent).filter(|folder| *folder != "") else {
        return Ok(file.into());
    };
    let (folder, file) =
        (path::absolute(folder).map_err(Failure::usage)?, path::absolute(file).map_err(Failure::usage)?);
    Ok(file.strip_prefix(folder).unwrap_or(&file).to_string_lossy().into_owned())
}
