//! A task's input: a split of a source, a pool of splits, or its inbox. Each is read a little ahead, in a Tokio task of its own.

mod alignment;
mod inbox;
mod pool;
mod replay;
mod split;

use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use redbrook_core::store::Commit;
use redbrook_core::{Result, TaskId, Timestamp};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::frontier::Frontier;
use crate::graph::Role;
use crate::operators::contract::{Context, Input};
use crate::operators::source::Stamped;
use crate::shared::progress::Progress;
use crate::shared::{Shared, panicked};
use crate::state::Catalog;

#[async_trait]
pub(super) trait Feed: Send {
    /// Waits until there is input that the task may take, or it has come to [owe a commit](Self::owes_a_commit). It
    /// loses nothing when cancelled.
    async fn ready(&mut self) -> Result<()>;

    /// Moves the input that is ready, if any, and the frontiers into the first step's inputs. Says whether that
    /// changed anything that a commit records.
    fn fill(&mut self, inputs: &mut [Input], task: &mut Context) -> Result<bool>;

    /// Hears what the steps have made of that input.
    fn after_round(&mut self, _task: &mut Context) {}

    /// Whether more input is known to be on its way, so that it pays to put the commit off.
    fn expects_more(&self) -> bool;

    /// Whether those who send it input had more to read, which may or may not lead to more input here.
    fn is_fed_from_a_backlog(&self) -> bool {
        false
    }

    /// Whether others need its next commit: a sender for the room that it frees, or a later stage for its watermark.
    fn owes_a_commit(&self) -> bool;

    /// Whether it is still reading, and has nothing.
    fn is_dry(&self) -> bool;

    /// Whether it has given all that it will in this run, though its input has not ended.
    fn is_at_bound(&self) -> bool;

    /// Records how far it has come.
    fn save(&mut self, progress: &mut Progress, commit: &mut Commit);
}

pub(super) fn open(
    shared: &Arc<Shared>,
    task: TaskId,
    progress: &Progress,
    catalog: Option<Catalog>,
) -> Box<dyn Feed> {
    let catalog = catalog.filter(|_| shared.manifest.is_pooled(task));
    match (&shared.plan.nodes[shared.stage(task).head()].role, catalog) {
        (Role::Source(source), Some(catalog)) => {
            Box::new(pool::PoolFeed::open(shared, task, source.clone(), catalog, progress))
        }
        (Role::Source(source), None) => {
            Box::new(split::SplitFeed::open(shared, task, source.clone(), progress))
        }
        _ => Box::new(inbox::InboxFeed::open(shared, task, progress)),
    }
}

/// Gives a source's records to its first step, and those that could not be read to the dead letters.
fn pass_on(
    shared: &Shared,
    id: TaskId,
    records: Stamped,
    input: &mut Input,
    task: &mut Context,
) -> Result<()> {
    let Stamped { events, count, first, unreadable, origins, .. } = records;
    let head = shared.stage(id).head();
    task.taken += count + unreadable.len() as u64;
    task.can_replay = shared.plan.can_replay_from(head);
    for (origin, cause) in unreadable {
        task.unreadable(origin, &cause, &shared.plan.layout.ids[head])?;
    }
    task.batch = origins.map(|origins| (first.split, first.position..first.position + count, origins));
    input.records = (count > 0).then_some(events);
    Ok(())
}

/// The watermark of a source's task and its peers together.
fn job_watermark(shared: &Shared, task: TaskId) -> Timestamp {
    let view = shared.view.lock();
    let frontier =
        Frontier::of(view.stages(&shared.stage(task).clocks).map(|peer| peer.frontier.unwrap_or_default()));
    if frontier.has_ended() { Timestamp::MIN } else { frontier.watermark }
}

/// Lets a task that this one has just woken run beside it.
///
/// Tokio keeps a woken task for the waker's thread, where no other can take it, so reading and processing would take
/// turns on one core. A task that wakes itself is queued where an idle thread finds it; `yield_now` does not do that.
async fn make_way() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// What a reading task has sent and its feed has not yet taken.
struct ReadAhead<T> {
    received: mpsc::Receiver<T>,
    reading: Option<AbortOnDropHandle<Result<()>>>,
}

impl<T: Send + 'static> ReadAhead<T> {
    fn start<F>(shared: &Shared, capacity: usize, read: impl FnOnce(mpsc::Sender<T>) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, received) = mpsc::channel(capacity);
        Self { received, reading: Some(shared.compute.spawn(read(sender))) }
    }

    /// `None` once the reading task has ended or been stopped. It loses nothing when cancelled.
    async fn next(&mut self) -> Result<Option<T>> {
        if let Some(item) = self.received.recv().await {
            return Ok(Some(item));
        }
        let Some(reading) = &mut self.reading else { return Ok(None) };
        let outcome = reading.await;
        self.reading = None;
        outcome.map_err(panicked)?.map(|()| None)
    }

    /// What has been read is still there to take.
    fn stop_reading(&mut self) {
        self.reading = None;
    }

    fn is_empty(&self) -> bool {
        self.received.is_empty()
    }

    fn len(&self) -> usize {
        self.received.len()
    }
}
