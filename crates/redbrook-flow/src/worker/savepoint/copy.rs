//! Reads a job out of its store.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use redbrook_core::store::{PAGE_BYTES, Store};
use redbrook_core::{Error, JobId, Result, TaskId};
use tokio::time::{Instant, sleep, timeout};

use super::{PartSink, SavepointPart, migration};
use crate::shared::manifest::Manifest;
use crate::shared::progress::{Destination, Progress};
use crate::state::log::{InStore, Scan};
use crate::task::COMMIT_BYTES;
use crate::task::outbox::OutboxEntry;

/// While a name that starts like this is listed among a job's workers, they make no commit.
pub(in crate::worker) const HOLD: &str = "hold:";
/// Long enough for every worker to have looked at that list.
const QUIET: Duration = Duration::from_millis(400);
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn outbox(
    store: &dyn Store,
    job: &JobId,
    manifest: &Manifest,
    task: TaskId,
) -> Result<Vec<OutboxEntry>> {
    store
        .outbox(job, task)
        .await?
        .into_iter()
        .map(|(_, entry)| migration::outbox_entry(manifest, entry))
        .collect()
}

/// The epoch of every task. If they are the same before and after a copy, the copy is of one instant.
pub(super) async fn epochs(store: &dyn Store, job: &JobId, manifest: &Manifest) -> Result<Vec<u64>> {
    let heads =
        futures_util::future::try_join_all(manifest.tasks().map(|task| store.head(job, task))).await?;
    Ok(heads.iter().map(|head| head.epoch).collect())
}

/// Waits until a job that is on hold has stopped committing and owes its sinks nothing, and gives its epochs.
pub(super) async fn at_rest(store: &dyn Store, job: &JobId, manifest: &Manifest) -> Result<Vec<u64>> {
    let deadline = Instant::now() + PATIENCE;
    let mut before = epochs(store, job, manifest).await?;
    while Instant::now() < deadline {
        sleep(QUIET).await;
        let mut owes_a_sink = false;
        for task in manifest.tasks() {
            let mut dispatches =
                outbox(store, job, manifest, task).await?.into_iter().flat_map(|output| output.dispatches);
            owes_a_sink |= dispatches.any(|dispatch| matches!(dispatch.to, Destination::Sink { .. }));
        }
        let now = epochs(store, job, manifest).await?;
        if now == before && !owes_a_sink {
            return Ok(now);
        }
        before = now;
    }
    Err(Error::failed(format!(
        "job {} has results that its sinks have not taken; see that it runs and can reach them, then try again",
        job.name
    )))
}

/// Gives `sink` every task's progress and state, and what is on its way between tasks.
pub(in crate::worker) async fn copy(
    store: &dyn Store,
    job: &JobId,
    manifest: &Manifest,
    sink: &mut dyn PartSink,
) -> Result<()> {
    // Outboxes first: a batch that moves meanwhile is then seen twice rather than not at all.
    let mut in_flight = BTreeMap::<TaskId, BTreeMap<_, _>>::new();
    let mut tasks = Vec::new();
    for task in manifest.tasks() {
        for OutboxEntry { marker, dispatches } in outbox(store, job, manifest, task).await? {
            for dispatch in dispatches {
                if let Destination::Inbox(to) = dispatch.to {
                    in_flight
                        .entry(to)
                        .or_default()
                        .insert((marker.epoch, task), dispatch.records().bytes().clone());
                }
            }
        }
        let progress = migration::progress(manifest, &store.head(job, task).await?)?;
        sink.put(SavepointPart::Task(task, Box::new(progress.clone()))).await?;
        tasks.push((task, progress));
    }
    for (task, progress) in tasks {
        copy_state(InStore { store, job, task }, manifest, &progress, sink).await?;
        let mut batches = in_flight.remove(&task).unwrap_or_default();
        let mut waiting = store.head(job, task).await?.inbox;
        let mut inbox = store.inbox(job, task).await?;
        while waiting > 0 {
            let vanished = |_| Error::failed(format!("the inbox of task {task} changed while it was copied"));
            for (_, batch) in timeout(PATIENCE, inbox.next(PAGE_BYTES)).await.map_err(vanished)?? {
                waiting = waiting.saturating_sub(1);
                batches.insert((batch.marker.epoch, batch.producer), batch.payload);
            }
        }
        for ((epoch, producer), payload) in batches {
            if progress.producers.get(&producer).is_none_or(|taken| taken.marker.epoch < epoch) {
                let mut sections = migration::sections(manifest, task, payload)?;
                sections.retain(|section| section.count > 0);
                for section in sections {
                    sink.put(SavepointPart::InFlight(task, section)).await?;
                }
            }
        }
    }
    Ok(())
}

/// Gives `sink` a task's live fields and segments, in parts of about the size of a commit.
async fn copy_state(
    blobs: InStore<'_>,
    manifest: &Manifest,
    progress: &Progress,
    sink: &mut dyn PartSink,
) -> Result<()> {
    if migration::is_due(manifest) {
        return migration::copy_state(blobs, manifest, progress, sink).await;
    }
    let task = blobs.task;
    let steps = &manifest.stages[task.stage as usize].steps;
    let steps: Vec<_> = steps.iter().map(|&step| &*manifest.steps[step].id).collect();
    let mut scan = Scan::open(&blobs, &progress.state, task, &steps).await?;
    let (mut has_more, mut plain) = (true, Vec::new());
    while has_more {
        let (mut fields, mut bytes) = (BTreeMap::<usize, Vec<_>>::new(), 0);
        let mut buffer =
            BytesMut::with_capacity(if progress.state.live_entries() > 0 { COMMIT_BYTES } else { 0 });
        while has_more && bytes < COMMIT_BYTES {
            let take = |place, name: &[u8], value: &[u8]| {
                plain.clear();
                progress.state.expand(value, &mut plain)?;
                let [name, value] = [name, &plain].map(|part| {
                    buffer.extend_from_slice(part);
                    buffer.split().freeze()
                });
                bytes += name.len() + value.len();
                fields.entry(place).or_default().push((name, value));
                Ok(bytes < COMMIT_BYTES)
            };
            has_more = scan.fields(take).await?;
        }
        for (place, fields) in fields {
            sink.put(SavepointPart::State(task, place, fields)).await?;
        }
    }
    while let Some(page) = scan.segments().await? {
        let mut segments = BTreeMap::<usize, Vec<_>>::new();
        page.into_iter().for_each(|(place, _, segment)| segments.entry(place).or_default().push(segment));
        for (place, segments) in segments {
            sink.put(SavepointPart::Segments(task, place, segments)).await?;
        }
    }
    Ok(())
}
