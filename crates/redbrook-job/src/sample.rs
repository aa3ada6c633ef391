//! Some records of a file or a stream, to work out its types from.

use std::path::Path;

use redbrook_client::Command;
use redbrook_core::Result;
use redbrook_redis::Redis;
use redbrook_sql::decode::{Decoding, Inferred, RecordReader};
use redbrook_sql::schema::{FieldSet, Rest, Schema};
use redbrook_sql::value::Record;

use crate::yaml::quote;

/// How many records the types are worked out from.
pub(crate) const SIZE: usize = 1_000;

pub(crate) struct Sample {
    /// The source's key in a job file.
    pub(crate) kind: &'static str,
    pub(crate) records: Vec<Record>,
    /// Whether every value is text, as in CSV.
    pub(crate) is_text: bool,
}

impl Sample {
    /// The first records of a file, or of a pattern's first file.
    pub(crate) async fn of_file(path: &Path) -> Result<Self> {
        let (schema, records) = crate::source::sample(path, SIZE).await?;
        Ok(Self { kind: "file", records, is_text: schema == Schema::new(Rest::Text) })
    }

    /// The last entries of a stream, if there is one. They are JSON if most hold an object in the field `data`.
    pub(crate) async fn of_stream(redis: &Redis, key: &str) -> Result<Option<Self>> {
        let client = redis.client().await?;
        if client.call::<String>(Command::new("TYPE").key(key)).await? != "stream" {
            return Ok(None);
        }
        let read = Command::new("XREVRANGE").key(key).arg(("+", "-", "COUNT", SIZE));
        let entries: Vec<(String, Vec<Vec<u8>>)> = client.call(read).await?;
        let reader = RecordReader::new(&Decoding::default(), &FieldSet::whole());
        let entries = || entries.iter().map(|(_, entry)| fields(entry));
        let payloads = entries().filter_map(|mut fields| fields.find(|(name, _)| name == b"data"));
        let payloads: Vec<_> = payloads.filter_map(|(_, payload)| reader.json(payload).ok()).collect();
        let is_text = payloads.len() * 2 <= entries().len();
        let records = if is_text {
            entries().filter_map(|fields| reader.texts(fields).ok()).collect()
        } else {
            payloads
        };
        Ok(Some(Self { kind: "stream", records, is_text }))
    }

    /// The line of a job file that names the source. `settings` say where it is.
    pub(crate) fn connector(&self, settings: &str, found: &Inferred) -> String {
        let mut settings = vec![settings.to_owned()];
        if self.kind == "stream" && !self.is_text {
            settings.push("format: json".into());
        }
        if !found.nulls.is_empty() {
            settings.push(format!(
                "nulls: [{}]",
                Vec::from_iter(found.nulls.iter().map(|it| quote(it))).join(", ")
            ));
        }
        if found.has_decimal_comma {
            settings.push("decimal: \",\"".into());
        }
        format!("{}: {{{}}}", self.kind, settings.join(", "))
    }
}

/// An entry has names and values in turn.
fn fields(entry: &[Vec<u8>]) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    entry.as_chunks::<2>().0.iter().map(|[name, value]| (&name[..], &value[..]))
}

/// A source's `time`, for a field and the unit of its numbers.
pub(crate) fn time_setting(field: &str, unit: Option<&str>) -> String {
    let unit = unit.map_or_else(String::new, |unit| format!(", unit: {unit}"));
    format!("time: {{field: {}{unit}, max_delay: 1m}}", quote(field))
}
