//! Reads a job out of its store.

use std::collections::BTreeMap;
use std::time::Duration;

use redbrook_core::store::{PAGE_BYTES, Store};
use redbrook_core::{Error, JobId, Result, TaskId};
use tokio::time::{Instant, sleep, timeout};

use super::{PartSink, SavepointPart};
use crate::operators::contract::Section;
use crate::shared::manifest::Manifest;
use crate::shared::progress::{Destination, Progress};
use crate::task::outbox::OutboxEntry;
use crate::task::state_reader::StateReader;

/// While a name that starts like this is listed among a job's workers, they make no commit.
pub(in crate::worker) const HOLD: &str = "hold:";
/// Long enough for every worker to have looked at that list.
const QUIET: Duration = Duration::from_millis(400);
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn outbox(store: &dyn Store, job: &JobId, task: TaskId) -> Result<Vec<OutboxEntry>> {
    store.outbox(job, task).await?.into_iter().map(|(_, entry)| OutboxEntry::decode(entry)).collect()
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
                outbox(store, job, task).await?.into_iter().flat_map(|output| output.dispatches);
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
        for OutboxEntry { marker, dispatches } in outbox(store, job, task).await? {
            for dispatch in dispatches {
                if let Destination::Inbox(to) = dispatch.to {
                    in_flight
                        .entry(to)
                        .or_default()
                        .insert((marker.epoch, task), dispatch.records().bytes().clone());
                }
            }
        }
        let progress = Progress::of(&store.head(job, task).await?)?;
        sink.put(SavepointPart::Task(task, Box::new(progress.clone()))).await?;
        tasks.push((task, progress));
    }
    for (task, progress) in tasks {
        let steps = &manifest.stages[task.stage as usize].steps;
        for (place, (node, &step)) in progress.nodes.iter().zip(steps).enumerate() {
            let mut state = StateReader::new(store, job, task, &manifest.steps[step].id, node.fields);
            while let Some(fields) = state.next().await? {
                sink.put(SavepointPart::State(task, place, fields)).await?;
            }
        }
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
                let mut sections = Section::split(payload)?;
                sections.retain(|section| section.count > 0);
                for section in sections {
                    sink.put(SavepointPart::InFlight(task, section)).await?;
                }
            }
        }
    }
    Ok(())
}
