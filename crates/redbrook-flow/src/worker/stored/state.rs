//! One key's state, for people to read.

use bytes::Bytes;
use redbrook_core::{Error, Result, TaskId, Timestamp};
use rmpv::Value as Packed;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::StoredJob;
use crate::data;
use crate::event::Event;
use crate::shared::manifest::StepManifest;
use crate::shared::state_reader::Reading;
use crate::state::log::{InStore, RecordSearch};
use crate::worker::savepoint::migration;

const MOST_ENTRIES: usize = 10_000;

/// One stored field or record of a key's state. Its shape is the step's own, and may change between releases.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StateEntry {
    /// Which of the step's collections it is in.
    pub table: u8,
    /// What tells it from the key's other entries there, such as a window, or a record's time.
    pub entry: Value,
    /// What it holds.
    pub value: Value,
    #[serde(skip)]
    stored: Bytes,
}

impl StateEntry {
    fn new(table: u8, entry: Value, stored: Bytes) -> Result<Self> {
        Ok(Self { table, entry, value: readable(data::without_format(&stored)?)?, stored })
    }

    fn of_field(step: &StepManifest, table: u8, entry: &[u8], stored: Bytes) -> Result<Self> {
        let entry = readable(entry)?;
        Self::new(table, window(step, &entry).unwrap_or(entry), stored)
    }

    /// What it holds, as the type that was stored.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        data::decode(&self.stored)
    }
}

impl StoredJob {
    /// The first 10,000 entries that a keyed step has committed for `key`, which must serialise as its own keys do.
    ///
    /// It goes through the step's fields in the key's group, which is one of 256, and through all the records
    /// that the step holds in the key's task, as a join does.
    pub async fn state(&self, step: &str, key: &impl Serialize) -> Result<Vec<StateEntry>> {
        let keyed = (0..).zip(&self.manifest.stages).filter(|(_, stage)| stage.splits.is_empty());
        let heads = keyed.map(|(number, stage)| (number, stage.tasks, &self.manifest.steps[stage.steps[0]]));
        let heads: Vec<_> = heads.filter(|(.., head)| head.has_state).collect();
        let Some(&(stage, tasks, head)) = heads.iter().find(|(.., head)| head.id == step) else {
            let ids: Vec<_> = heads.iter().map(|(.., head)| &head.id).collect();
            let job = &self.job.name;
            return Err(Error::invalid(format!(
                "job {job} has no step {step:?} with state by key; it has {ids:?}"
            )));
        };
        let mut encoded = Vec::new();
        data::append(key, &mut encoded)?;
        let task = TaskId { stage, index: data::partition_of(data::key_group(&encoded), tasks) as u32 };
        if migration::is_due(&self.manifest) {
            let at = InStore { store: &*self.store, job: &self.job, task };
            let fields = migration::fields_of_key(at, step, &encoded, MOST_ENTRIES).await?.into_iter();
            let entry = |(name, value): (Bytes, _)| {
                StateEntry::of_field(head, name[1], &name[2 + encoded.len()..], value)
            };
            return fields.map(entry).collect();
        }
        let mut reading = self.state.begin(&*self.store, &self.job, task).await?;
        let mut search = RecordSearch::new(&encoded);
        loop {
            match entries(&reading, head, &encoded, &mut search).await {
                Ok(entries) => return Ok(entries),
                Err(error) => reading.retry_after(error).await?,
            }
        }
    }
}

/// Of the first step of a task, for an encoded key.
async fn entries(
    reading: &Reading<'_>,
    step: &StepManifest,
    key: &[u8],
    search: &mut RecordSearch<'_>,
) -> Result<Vec<StateEntry>> {
    let (Reading { lookup, blobs, progress, .. }, mut entries) = (reading, Vec::new());
    let take = |name: &[u8], value: &[u8]| {
        if let [_group, table, rest @ ..] = name
            && let Some(entry) = rest.strip_prefix(key)
        {
            entries.push(StateEntry::of_field(step, *table, entry, reading.expand(value)?)?);
        }
        Ok(entries.len() < MOST_ENTRIES)
    };
    lookup.fields(blobs, &progress.state, 0, &[data::key_group(key)], take).await?;
    let records = lookup.records(blobs, &progress.state, 0, search, MOST_ENTRIES - entries.len()).await?;
    for (table, Event { stamp, value, .. }) in records {
        let time = Some(stamp.time).filter(|&time| time > Timestamp::MIN && time < Timestamp::MAX);
        entries.push(StateEntry::new(table, json!({ "time": time }), value)?);
    }
    entries.sort_by_key(|entry| entry.table);
    Ok(entries)
}

/// An accumulator's entry is its window's number, or those of the first and the last that share it, and then a piece's.
fn window(step: &StepManifest, entry: &Value) -> Option<Value> {
    let number = |side: usize| entry[0].as_i64().or(entry[0][side].as_i64());
    let (start, end) = step.numbering.as_ref()?.shared_by(number(0)?, number(1)?)?;
    Some(json!({ "start": start, "end": end }))
}

fn readable(mut packed: &[u8]) -> Result<Value> {
    rmpv::decode::read_value(&mut packed).map(to_json).map_err(data::unreadable)
}

/// Timestamps and 128-bit sums are stored as bytes, and are told apart by their size.
fn to_json(packed: Packed) -> Value {
    match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(value) => value.into(),
        Packed::Integer(number) => number.as_i64().map_or_else(|| number.as_u64().into(), Value::from),
        Packed::F32(number) => number.into(),
        Packed::F64(number) => number.into(),
        Packed::String(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        Packed::Array(items) => items.into_iter().map(to_json).collect(),
        Packed::Map(entries) => {
            let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            entries.into_iter().map(|(key, value)| (name(to_json(key)), to_json(value))).collect()
        }
        Packed::Binary(bytes) | Packed::Ext(_, bytes) => match (bytes[..].try_into(), bytes[..].try_into()) {
            (Ok(micros), _) => json!(Timestamp::from_micros(i64::from_be_bytes(micros))),
            (_, Ok(wide)) => {
                let number = i128::from_be_bytes(wide);
                i64::try_from(number).map_or_else(|_| number.to_string().into(), Value::from)
            }
            _ => String::from_utf8_lossy(&bytes).into(),
        },
    }
}
