//! The text of a first job file, for its author to edit.

use std::fmt::Write;
use std::path::Path;

use redbrook_core::{Error, Result};
use redbrook_sql::decode::{Decoding, Inferred, RecordReader, infer};
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;

use crate::yaml::quote;

/// How many records the types are worked out from.
pub const SAMPLE_SIZE: usize = 1_000;

/// A small windowed job with its own records and a test.
pub fn example() -> &'static str {
    include_str!("first_job.yaml")
}

/// A job that reads the file at `path`, with the `fields` and the `time` that its first records suggest. `written` is
/// that path as the job file must give it.
pub async fn from_file(path: &Path, written: &str) -> Result<String> {
    let records = crate::source::sample(path, SAMPLE_SIZE).await?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    describe(
        name.split('.').next().unwrap_or_default(),
        "file",
        &format!("path: {}", quote(written)),
        &records,
    )
}

/// A job that reads the stream at `key`, given the names and values, in turn, of some of its entries.
pub fn from_stream(key: &str, entries: &[Vec<Vec<u8>>]) -> Result<String> {
    let reader = RecordReader::new(&Decoding::default(), &FieldSet::whole());
    let fields = |entry| {
        <[_]>::as_chunks::<2>(entry).0.iter().map(|[name, value]: &[Vec<u8>; 2]| (&name[..], &value[..]))
    };
    let payload = |entry| reader.json(fields(entry).find(|(name, _)| name == b"data")?.1).ok();
    let payloads: Vec<_> = entries.iter().filter_map(|entry| payload(entry)).collect();
    let key_setting = format!("key: {}", quote(key));
    if payloads.len() * 2 > entries.len() {
        return describe(key, "stream", &format!("{key_setting}, format: json"), &payloads);
    }
    let records: Vec<_> = entries.iter().filter_map(|entry| reader.texts(fields(entry)).ok()).collect();
    describe(key, "stream", &key_setting, &records)
}

fn describe(name: &str, kind: &str, settings: &str, records: &[Record]) -> Result<String> {
    if records.is_empty() {
        return Err(Error::failed(format!(
            "the {kind} has no record that can be read, to work the fields out from"
        )));
    }
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let mut text = String::new();
    write_job(&mut text, if name.is_empty() { "job" } else { &name }, kind, settings, &infer(records))
        .map_err(Error::failed)?;
    Ok(text)
}

fn write_job(out: &mut String, name: &str, kind: &str, settings: &str, found: &Inferred) -> std::fmt::Result {
    write!(out, "name: {}\nsource:\n  {kind}: {{{settings}", key(name))?;
    if !found.nulls.is_empty() {
        write!(
            out,
            ", nulls: [{}]",
            found.nulls.iter().map(|null| quote(null)).collect::<Vec<_>>().join(", ")
        )?;
    }
    writeln!(out, "{}}}", if found.has_decimal_comma { ", decimal: \",\"" } else { "" })?;
    if !found.fields.is_empty() {
        writeln!(
            out,
            "  # Worked out from the first records. Any other field keeps the type that it comes with.\n  fields:"
        )?;
        found.fields.iter().try_for_each(|(name, ty)| writeln!(out, "    {}: {ty}", key(name)))?;
    }
    if let Some((field, unit)) = &found.time {
        let unit = unit.map_or_else(String::new, |unit| format!(", unit: {unit}"));
        writeln!(
            out,
            "  # For windows, joins and patterns: a record may come up to `max_delay` after a newer one."
        )?;
        writeln!(out, "  time: {{field: {}{unit}, max_delay: 1m}}", quote(field))?;
    }
    writeln!(
        out,
        "# steps:\n#   - filter: …\n#   - window: {{tumble: 1h, aggregate: {{records: count(*)}}}}"
    )?;
    writeln!(out, "sinks:\n  - stdout: {{}}")
}

fn key(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !["null", "true", "false"].contains(&&*name.to_lowercase());
    if is_plain { name.into() } else { serde_json::Value::from(name).to_string() }
}
