//! Finds the tables that a query names, and describes each as a source of a job file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redbrook_core::{Error, Result, Timestamp};
use redbrook_sql::decode::{Conversion, Decoding, Inferred, RecordReader, TimeReader, Unit, infer};
use redbrook_sql::problem::Problem;
use redbrook_sql::query::{TableName, tables_in};
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Record, Value};
use serde::Deserialize;
use serde::de::value::StrDeserializer;
use smol_str::SmolStr;

use super::Query;
use crate::sample::{self, Sample, time_setting};
use crate::scaffold::as_seen_from;
use crate::yaml::{key, quote};

/// JSON whose keys are data can have any number of them, and needs none declared.
const MOST_JSON_FIELDS: usize = 1_000;
/// The default of a source's `max_ahead`.
const MAX_AHEAD: Duration = Duration::from_hours(24);

pub(super) enum Origin {
    File(PathBuf),
    Stream(String),
    /// The JSON of each.
    Records(Result<Vec<String>>),
}

/// A table that is not the job file's.
pub(super) struct Table {
    pub(super) name: String,
    pub(super) origin: Origin,
    sample: Sample,
}

/// What a source's description depends on, beside its table.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) follows: bool,
    /// The job file that it is to stand in.
    pub(super) job: &'a Path,
    /// The server of streams, if the file is to name it.
    pub(super) url: Option<&'a str>,
}

impl Query {
    /// Also says whether the query reads a table of its job file.
    pub(super) async fn find_tables(&mut self) -> Result<(Vec<Table>, bool)> {
        let (mut tables, mut reads_job) = (Vec::<Table>::new(), false);
        for TableName { name, is_path } in tables_in(&self.sql).map_err(|problem| self.mistake(problem))? {
            let is_meant = |own: &str| own == name || (!is_path && own.to_lowercase() == name.to_lowercase());
            let given = self.tables.iter().position(|(own, _)| is_meant(own));
            let (name, origin) = match given {
                _ if tables.iter().any(|table| is_meant(&table.name)) => continue,
                Some(place) => self.tables.remove(place),
                None if self.tables_of_job().any(is_meant) => {
                    reads_job = true;
                    continue;
                }
                None if is_path => (name.clone(), Origin::File(name.into())),
                None => (name.clone(), Origin::Stream(name)),
            };
            let sample = match (&origin, &self.context.redis) {
                (Origin::File(path), _) => Some(Sample::of_file(path).await?),
                (Origin::Stream(key), Some(redis)) => Sample::of_stream(redis, key).await?,
                (Origin::Stream(_), None) => None,
                (Origin::Records(lines), _) => Some(sample_of(
                    lines.as_ref().map_err(|error| error.clone().at(format!("table {name}")))?,
                )),
            };
            let sample = sample.ok_or_else(|| self.unknown(&name, &origin, &tables))?;
            tables.push(Table { name, origin, sample });
        }
        Ok((tables, reads_job))
    }

    fn tables_of_job(&self) -> impl Iterator<Item = &str> {
        self.job_file.iter().flat_map(|file| file.catalog().names())
    }

    fn unknown(&self, name: &str, origin: &Origin, found: &[Table]) -> Error {
        let given = self.tables.iter().map(|(name, _)| name).chain(found.iter().map(|table| &table.name));
        let known: Vec<_> = given.map(String::as_str).chain(self.tables_of_job()).collect();
        let key = if let Origin::Stream(key) = origin { key } else { name };
        let problem = Problem::unknown("table", name, known.iter().copied());
        let problem = match &self.context.redis {
            _ if Path::new(name).is_file() => problem.help(format!("write a file's path in single quotes: '{name}'")),
            _ if key == name && problem.help.is_some() && !known.is_empty() => problem,
            Some(_) => problem.help(format!(
                "the server has no stream `{key}`; to read one with partitions, describe it under a job file's `sources`"
            )),
            None => problem.help(
                "write a file's path in single quotes; for a stream, name its server, as with `--store redis://…`",
            ),
        };
        self.mistake_in_table(name, problem)
    }
}

fn sample_of(lines: &[String]) -> Sample {
    let reader = RecordReader::new(&Decoding::default(), &FieldSet::whole());
    let records = lines.iter().take(sample::SIZE).filter_map(|line| reader.json(line.as_bytes()).ok());
    Sample { kind: "values", records: records.collect(), is_text: false }
}

impl Table {
    /// Its source in a job file, with no indentation. Records in memory are left out.
    pub(super) fn describe(&self, Setting { follows, job, url }: Setting<'_>) -> Result<Vec<String>> {
        let found = match &self.origin {
            Origin::Records(_) => self.timestamps(),
            _ => infer(&self.sample.records),
        };
        let mut lines = vec![match &self.origin {
            Origin::File(path) => {
                let follow = if follows { ", follow: true" } else { "" };
                self.sample.connector(&format!("path: {}{follow}", quote(&as_seen_from(job, path)?)), &found)
            }
            Origin::Stream(key) => {
                let url = url.map_or_else(String::new, |url| format!(", url: {}", quote(url)));
                self.sample.connector(&format!("key: {}{url}", quote(key)), &found)
            }
            Origin::Records(_) => "values: []".into(),
        }];
        let fields =
            self.fields().into_iter().map(|name| format!("  {}: {}", key(name), self.type_of(name, &found)));
        lines.push("fields:".into());
        lines.extend(fields);
        let time = found.time.as_ref().filter(|(field, unit)| follows && self.has_event_times(field, *unit));
        // Its unit is under `fields`.
        lines.extend(time.map(|(field, _)| time_setting(field, None)));
        Ok(lines)
    }

    /// A record is rejected if its event time is missing, or far ahead of the clock as a due date may be.
    fn has_event_times(&self, field: &str, unit: Option<&str>) -> bool {
        let unit = unit.and_then(|unit| Unit::deserialize(StrDeserializer::<Problem>::new(unit)).ok());
        let conversion = Conversion::Timestamp(TimeReader { unit, ..TimeReader::default() });
        let latest = Timestamp::now() + MAX_AHEAD;
        let mut times = self.sample.records.iter().map(|record| conversion.value(record.get(field)));
        times.all(|time| matches!(time, Ok(Value::Timestamp(time)) if time <= latest))
    }

    /// Every field that a record can have, if the sample shows them as one file's header does.
    pub(super) fn all_fields(&self) -> Option<Vec<SmolStr>> {
        let is_one_file = matches!(&self.origin, Origin::File(path) if path.is_file());
        let has_header = is_one_file && self.sample.is_text && !self.sample.records.is_empty();
        has_header.then(|| self.fields().into_iter().cloned().collect())
    }

    /// In the order in which they first come.
    fn fields(&self) -> Vec<&SmolStr> {
        let (names, mut seen) = (self.sample.records.iter().flat_map(Record::iter), HashSet::new());
        let most = if self.sample.is_text { usize::MAX } else { MOST_JSON_FIELDS };
        names.map(|(name, _)| name).filter(|name| seen.insert(*name)).take(most).collect()
    }

    fn type_of(&self, name: &str, found: &Inferred) -> String {
        match (found.fields.iter().find(|(own, _)| own == name), &found.time) {
            (Some((_, ty)), _) => (*ty).into(),
            (_, Some((time, Some(unit)))) if time == name => format!("{{type: timestamp, unit: {unit}}}"),
            (_, Some((time, None))) if time == name => "timestamp".into(),
            _ if self.sample.is_text => "string".into(),
            _ => "any".into(),
        }
    }

    /// A program's values have their types already. Only its times have become text.
    fn timestamps(&self) -> Inferred {
        let is_time = |value: &Value| matches!(value, Value::String(text) if text.contains('T') && text.parse::<Timestamp>().is_ok());
        let holds_times = |name: &&SmolStr| {
            let values = self.sample.records.iter().map(|record| record.get(name));
            let mut values = values.filter(|value| !value.is_null()).peekable();
            values.peek().is_some() && values.all(is_time)
        };
        let fields = self.fields().into_iter().filter(holds_times).map(|name| (name.clone(), "timestamp"));
        Inferred { fields: fields.collect(), ..Inferred::default() }
    }
}
