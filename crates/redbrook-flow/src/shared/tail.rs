//! Samples of a job's output. A watcher puts a request among the job's reports. While that lasts, each worker keeps the
//! first rows that it delivers in each second, and reports them under a topic of their own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::sink::Records;
use redbrook_core::store::Store;
use redbrook_core::{Error, JobId, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::operators::sink::AnySink;

/// No worker has this name, since theirs hold a `/`.
pub(crate) const REQUEST: &str = "tail";
pub(crate) const REPORT_TTL: Duration = Duration::from_secs(5);
const MOST_ROWS: usize = 200;
const LONGEST_ROW: usize = 4_096;

/// Some of what one worker delivered in about a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputSample {
    /// Tells it from every other sample.
    pub id: String,
    /// When that second ended.
    pub at: Timestamp,
    /// The first 200 rows.
    pub rows: Vec<OutputRow>,
    /// How many more there were.
    pub skipped: u64,
}

/// A row that a sink has taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputRow {
    /// The sink's name.
    pub sink: String,
    /// The row as the sink [shows](redbrook_core::Sink::show) it, cut off with `…` after 4 kB.
    pub record: String,
}

pub(crate) fn reports_topic(job: &JobId) -> String {
    format!("reports:{}", job.name)
}

fn output_topic(job: &JobId) -> String {
    format!("output:{}", job.name)
}

pub(crate) fn note(shared: &Shared, name: &str, sink: &Arc<dyn AnySink>, records: &Records) {
    let mut view = shared.view.lock();
    let Some(sample) = &mut view.output else { return };
    let room = MOST_ROWS - sample.rows.len();
    sample.skipped += records.len().saturating_sub(room) as u64;
    for mut record in records.iter().take(room).map(|record| sink.show(record)) {
        if record.len() > LONGEST_ROW {
            record.replace_range(record.floor_char_boundary(LONGEST_ROW).., "…");
        }
        sample.rows.push(OutputRow { sink: name.to_owned(), record });
    }
}

pub(crate) async fn publish(shared: &Shared, worker: &str, is_watched: bool) -> Result<()> {
    let sample = std::mem::replace(&mut shared.view.lock().output, is_watched.then(OutputSample::default));
    let Some(sample) = sample.filter(|sample| !sample.rows.is_empty()) else { return Ok(()) };
    let sample =
        OutputSample { id: format!("{worker}#{:016x}", fastrand::u64(..)), at: Timestamp::now(), ..sample };
    let json = serde_json::to_vec(&sample).map_err(Error::failed)?;
    shared.store.put_report(&output_topic(&shared.job), &sample.id, json.into(), REPORT_TTL).await
}

pub(crate) async fn watch(store: &dyn Store, job: &JobId) -> Result<Vec<OutputSample>> {
    store.put_report(&reports_topic(job), REQUEST, Bytes::new(), REPORT_TTL).await?;
    let stored = store.reports(&output_topic(job)).await?;
    let read = |(_, json): &(String, Bytes)| serde_json::from_slice(json).map_err(Error::damaged);
    let mut samples: Vec<OutputSample> = stored.iter().map(read).collect::<Result<_>>()?;
    samples.sort_by_key(|sample| sample.at);
    Ok(samples)
}
