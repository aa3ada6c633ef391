//! The text of a first job file, for its author to edit.

use std::fmt::Write;
use std::path::{self, Path};

use redbrook_core::{Error, Result};
use redbrook_redis::Redis;
use redbrook_sql::decode::infer;

use crate::sample::{Sample, time_setting};
use crate::yaml::{key, quote};

/// A small windowed job with its own records and a test.
pub fn example() -> &'static str {
    include_str!("first_job.yaml")
}

/// A job that reads `file`, with the `fields` and the `time` that its first records suggest. It is to be saved at `job`.
pub async fn from_file(file: &str, job: &Path) -> Result<String> {
    let sample = Sample::of_file(Path::new(file)).await?;
    let name = Path::new(file).file_name().unwrap_or_default().to_string_lossy();
    let settings = format!("path: {}", quote(&as_seen_from(job, Path::new(file))?));
    describe(name.split('.').next().unwrap_or_default(), &settings, &sample)
}

/// A job that reads the stream at `key`, with what its last entries suggest.
pub async fn from_stream(redis: &Redis, key: &str) -> Result<String> {
    let missing =
        || Error::failed(format!("there is no stream {key}; with partitions, name one, as {key}:0"));
    let sample = Sample::of_stream(redis, key).await?.ok_or_else(missing)?;
    describe(key, &format!("key: {}", quote(key)), &sample)
}

/// Paths in a job file start from its folder.
pub(crate) fn as_seen_from(job: &Path, file: &Path) -> Result<String> {
    let Some(folder) = job.parent().filter(|folder| *folder != "") else {
        return Ok(file.to_string_lossy().into_owned());
    };
    let (folder, file) =
        (path::absolute(folder).map_err(Error::invalid)?, path::absolute(file).map_err(Error::invalid)?);
    Ok(file.strip_prefix(folder).unwrap_or(&file).to_string_lossy().into_owned())
}

/// The line that names a job after a file or a key.
pub(crate) fn name_setting(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("name: {}", key(if name.is_empty() { "job" } else { &name }))
}

fn describe(name: &str, settings: &str, sample: &Sample) -> Result<String> {
    if sample.records.is_empty() {
        let kind = sample.kind;
        return Err(Error::failed(format!(
            "the {kind} has no record that can be read, to work the fields out from"
        )));
    }
    let mut text = String::new();
    write_job(&mut text, name, settings, sample).map_err(Error::failed)?;
    Ok(text)
}

fn write_job(out: &mut String, name: &str, settings: &str, sample: &Sample) -> std::fmt::Result {
    let found = infer(&sample.records);
    writeln!(out, "{}\nsource:\n  {}", name_setting(name), sample.connector(settings, &found))?;
    if !found.fields.is_empty() {
        writeln!(
            out,
            "  # Worked out from the first records. Any other field keeps the type that it comes with.\n  fields:"
        )?;
        found.fields.iter().try_for_each(|(name, ty)| writeln!(out, "    {}: {ty}", key(name)))?;
    }
    if let Some((field, unit)) = &found.time {
        writeln!(
            out,
            "  # For windows, joins and patterns: a record may come up to `max_delay` after a newer one."
        )?;
        writeln!(out, "  {}", time_setting(field, *unit))?;
    }
    writeln!(
        out,
        "# steps:\n#   - filter: …\n#   - window: {{tumble: 1h, aggregate: {{records: count(*)}}}}"
    )?;
    writeln!(out, "sinks:\n  - stdout: {{}}")
}
