//! Waits until what the sources have taken in so far has come out of the sinks.
//!
//! It follows the stored markers from stage to stage, so it works wherever the tasks run, and it ends even while
//! new input keeps coming.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::try_join_all;
use redbrook_core::store::Head;
use redbrook_core::{Backoff, Error, Result, TaskId};

use crate::graph::plan::{Stage, StageId};
use crate::shared::Shared;
use crate::shared::progress::{Destination, Progress};

const POLL: Backoff =
    Backoff::exponential().between(Duration::from_millis(1), Duration::from_millis(50)).forever();

pub(super) async fn flush(shared: &Shared) -> Result<()> {
    flush_stages(shared, |_| true).await
}

/// Lets each source start whose tables come by keyed steps, once their backlog has passed those. Until then a lookup may
/// believe, from the last run, that its table is current.
pub(super) async fn load_tables(shared: &Shared) -> Result<Infallible> {
    let waiting = shared.plan.layout.stages.iter().enumerate().filter(|(_, it)| !it.table_steps.is_empty());
    let loads = waiting.map(|(id, Stage { tables, table_steps, .. })| async move {
        shared.view.until(|view| !tables.iter().any(|&table| view.is_loading(table))).await;
        flush_stages(shared, |stage| tables.contains(&stage) || table_steps.contains(&stage)).await?;
        shared.view.change(|view| view.has_tables.insert(id));
        Ok::<_, Error>(())
    });
    try_join_all(loads).await?;
    std::future::pending().await
}

async fn flush_stages(shared: &Shared, is_flushed: impl Fn(StageId) -> bool) -> Result<()> {
    let _hurry = Hurry::new(shared);
    let admitted =
        |task| Some(&shared.view.lock().tasks[&task]).filter(|now| now.here).map(|now| now.admitted);
    let goals: Vec<_> = shared
        .manifest
        .tasks()
        .filter(|task| is_flushed(task.stage as StageId))
        .map(|task| (task, admitted(task)))
        .collect();
    // For each task, the last batch that it must take from each of its producers.
    let mut awaited = BTreeMap::<TaskId, Vec<(TaskId, u64)>>::new();
    for (task, goal) in goals {
        let batches = awaited.remove(&task).unwrap_or_default();
        let (taken_at, _) = until(shared, task, |_, progress| {
            let taken =
                |producer| progress.producers.get(producer).map_or(0, |producer| producer.marker.epoch);
            // A task that has moved or started again has dropped what it had not committed.
            Some(progress.counts.read) >= goal.min(admitted(task))
                && batches.iter().all(|(producer, epoch)| taken(producer) >= *epoch)
        })
        .await?;
        let (settled_at, progress) = until(shared, task, |_, progress| progress.settled >= taken_at).await?;
        until(shared, task, |head, progress| head.outbox == 0 || progress.delivered >= settled_at).await?;
        for (destination, sent) in progress.sent {
            if let Destination::Inbox(reader) = destination {
                awaited.entry(reader).or_default().push((task, sent.marker.epoch));
            }
        }
    }
    Ok(())
}

/// The epoch and the progress of a task, once they meet a condition.
async fn until(
    shared: &Shared,
    task: TaskId,
    is_met: impl Fn(&Head, &Progress) -> bool,
) -> Result<(u64, Progress)> {
    let mut polls: u32 = 0;
    loop {
        let (head, progress) = shared.head(task).await?;
        if is_met(&head, &progress) {
            return Ok((head.epoch, progress));
        }
        polls = polls.saturating_add(1);
        tokio::time::sleep(POLL.after(polls).unwrap_or_default()).await;
    }
}

/// While one exists, this worker's tasks commit at once.
struct Hurry<'a>(&'a Shared);

impl<'a> Hurry<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.flushes.change(|flushes| *flushes += 1);
        Self(shared)
    }
}

impl Drop for Hurry<'_> {
    fn drop(&mut self) {
        self.0.flushes.change(|flushes| *flushes -= 1);
    }
}
