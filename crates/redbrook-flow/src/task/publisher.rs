//! Commit, then deliver. The two run side by side, and beside the task that is making the next commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use redbrook_core::sink::{Opening, Receipt, Refusal};
use redbrook_core::store::{Batch, Commit, Lease, Posted};
use redbrook_core::{Backoff, DeadLetter, Error, Marker, Result, TaskId};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::outbox::{Dispatch, OutboxEntry};
use crate::budget::{Account, Charge};
use crate::data;
use crate::graph::{NodeId, Role};
use crate::operators::contract::{Counts, Section};
use crate::operators::refusals;
use crate::shared::meters::Delivering;
use crate::shared::progress::{Destination, Progress};
use crate::shared::{Shared, panicked, tail, went_back_in_time};
use crate::watched::Watched;

const WAIT_FOR_ROOM: Backoff =
    Backoff::exponential().between(Duration::from_millis(1), Duration::from_millis(100)).forever();

/// A commit, and what follows from it once it is durable.
pub(super) struct Sealed {
    pub commit: Commit,
    pub progress: Progress,
    pub output: Option<OutboxEntry>,
    /// Since the last commit.
    pub counts: Counts,
    pub dead_letters: Vec<DeadLetter>,
    pub at_bound: bool,
    /// Its bytes count until it is delivered.
    pub _charge: Charge,
    /// Whether it only changes how the state is stored, and so says nothing new of the task.
    pub is_snapshot: bool,
}

/// The task's end of the pipeline.
pub(super) struct Publisher {
    commits: mpsc::Sender<Sealed>,
    account: Account,
    delivered: Arc<Watched<u64>>,
}

/// The right to make the next commit.
pub(super) struct CommitPermit {
    room: mpsc::OwnedPermit<Sealed>,
    account: Account,
    delivered: Arc<Watched<u64>>,
}

impl CommitPermit {
    /// The last epoch that is known to be delivered.
    pub(super) fn delivered(&self) -> u64 {
        *self.delivered.lock()
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.account.charge(bytes)
    }

    pub(super) fn publish(self, sealed: Sealed) {
        self.room.send(sealed);
    }
}

impl Publisher {
    /// The future ends with the first error, or once the publisher is dropped and everything is delivered.
    pub(super) async fn start(
        shared: &Arc<Shared>,
        lease: &Lease,
        progress: &Progress,
    ) -> Result<(Self, impl Future<Output = Result<()>> + use<>)> {
        let outbox = shared.persist(|| shared.store.outbox(&lease.job, lease.task)).await?;
        let inherited =
            outbox.into_iter().map(|(_, entry)| OutboxEntry::decode(entry)).collect::<Result<Vec<_>>>();
        let inherited = inherited.map_err(|error| error.at(format!("the outbox of task {}", lease.task)))?;
        let delivered = Arc::new(Watched::new(progress.delivered));
        let mut pipeline = Pipeline {
            shared: shared.clone(),
            lease: lease.clone(),
            inherited: inherited.iter().map(|output| output.marker).collect(),
            delivered: delivered.clone(),
            staging: BTreeMap::new(),
        };
        pipeline.open_sinks(progress, &inherited).await?;
        let (commits, sealed) = mpsc::channel(1);
        let running = AbortOnDropHandle::new(tokio::spawn(
            pipeline.run(progress.clone(), inherited, sealed).in_current_span(),
        ));
        let account = shared.settings.memory.account();
        Ok((Self { commits, account, delivered }, async { running.await.map_err(panicked)? }))
    }

    pub(super) async fn until_delivered(&self, epoch: u64) {
        self.delivered.until(|&delivered| delivered >= epoch).await;
    }

    /// Waits while earlier commits are held up, which is how a slow store or sink stops the reading. If the
    /// pipeline has failed it waits for ever, and the pipeline's error ends the task.
    pub(super) async fn permit(&self) -> CommitPermit {
        self.account.room().await;
        match self.commits.clone().reserve_owned().await {
            Ok(room) => {
                CommitPermit { room, account: self.account.clone(), delivered: self.delivered.clone() }
            }
            Err(_) => std::future::pending().await,
        }
    }
}

struct Pipeline {
    shared: Arc<Shared>,
    lease: Lease,
    /// The markers in the outbox that the last owner left. It may have delivered any of them.
    inherited: Vec<Marker>,
    delivered: Arc<Watched<u64>>,
    /// How the sinks that may stage were opened.
    staging: BTreeMap<NodeId, Opening>,
}

impl Pipeline {
    async fn open_sinks(&mut self, progress: &Progress, inherited: &[OutboxEntry]) -> Result<()> {
        let Lease { job, task, .. } = &self.lease;
        for &id in &self.shared.stage(*task).nodes {
            let Role::Sink(sink) = &self.shared.plan.nodes[id].role else { continue };
            let is_ours = |to: &Destination| matches!(*to, Destination::Sink { node, .. } if node == id);
            let committed: u64 =
                progress.sent.iter().filter(|(to, _)| is_ours(to)).map(|(_, sent)| sent.bytes).sum();
            let waiting = inherited
                .iter()
                .flat_map(|output| &output.dispatches)
                .filter(|dispatch| is_ours(&dispatch.to));
            let staged = waiting.clone().find_map(|dispatch| dispatch.staged.clone());
            let waiting: u64 = waiting.map(|dispatch| dispatch.size() as u64).sum();
            let mut opening = Opening::new(job.clone(), *task, committed.saturating_sub(waiting), committed);
            opening.is_first =
                progress.sent.iter().all(|(to, sent)| !is_ours(to) || sent.marker == Marker::NONE);
            let to = Destination::Sink { node: id, destination: 0 };
            let sent = progress.sent.get(&to).copied().unwrap_or_default();
            opening.may_replace =
                sent.replaces || self.shared.manifest.is_reset || !self.shared.store.is_lasting();
            (opening.staged, opening.checksum) = (staged, sent.is_rewound().then_some(sent.checksum));
            let _opening = Delivering::begin(&self.shared, *task, to);
            self.shared.persist(|| sink.open(&opening)).await?;
            self.staging.extend(sink.may_stage().then_some((id, opening)));
        }
        // Only a lease that outlasts the opening shows that what was opened is not a later owner's.
        if !self.staging.is_empty() {
            self.shared.persist(|| self.shared.store.renew(&self.lease, self.shared.settings.lease)).await?;
        }
        Ok(())
    }

    /// Lets sinks stage their first deliveries, and puts what they staged in the commit.
    async fn stage(&self, sealed: &mut Sealed) -> Result<()> {
        let (Self { shared, lease, .. }, Some(output)) = (self, &mut sealed.output) else { return Ok(()) };
        for dispatch in output.dispatches.iter_mut().filter(|dispatch| dispatch.previous == Marker::NONE) {
            if let Destination::Sink { node, .. } = dispatch.to
                && let (Role::Sink(sink), Some(opening)) =
                    (&shared.plan.nodes[node].role, self.staging.get(&node))
            {
                dispatch.staged = shared.persist(|| sink.stage(opening, lease.token)).await?;
            }
        }
        if output.dispatches.iter().any(|dispatch| dispatch.staged.is_some()) {
            sealed.commit.output = output.encode()?;
        }
        Ok(())
    }

    async fn run(
        self,
        restored: Progress,
        inherited: Vec<OutboxEntry>,
        mut sealed: mpsc::Receiver<Sealed>,
    ) -> Result<()> {
        let (to_deliver, mut durable) = mpsc::channel(1);
        let committing = async {
            let to_deliver = to_deliver;
            while let Some(sealed) = sealed.recv().await {
                let sealed = self.commit(sealed).await?;
                if to_deliver.send(sealed).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let delivering = async {
            let mut position = restored.split.position;
            let mut finished = restored.finished && !restored.is_compacting;
            self.confirm(position.clone()).await?;
            for output in &inherited {
                self.deliver(output.marker.epoch, Some(output), None).await?;
            }
            drop(inherited);
            while let Some(Sealed { commit, progress, output, _charge, is_snapshot, .. }) =
                durable.recv().await
            {
                let moved_to =
                    progress.split.position.filter(|new| position.replace(new.clone()).as_ref() != Some(new));
                self.deliver(commit.epoch, output.as_ref(), moved_to).await?;
                if !is_snapshot {
                    self.shared.view.change_if(|view| std::mem::take(&mut view.task(self.lease.task).waking));
                }
                finished = progress.finished && !progress.is_compacting;
            }
            self.shared.view.change(|view| view.task(self.lease.task).finished = finished);
            Ok(())
        };
        tokio::try_join!(committing, delivering).map(drop)
    }

    /// Gives back only what delivery needs.
    async fn commit(&self, mut sealed: Sealed) -> Result<Sealed> {
        let Self { shared, lease, .. } = self;
        self.stage(&mut sealed).await?;
        shared.view.until(|view| !view.on_hold).await;
        let (began, epoch, replayed) =
            (Instant::now(), sealed.commit.epoch, sealed.commit.replayed.len() as u64);
        let commit = shared.persist(|| shared.store.commit(lease, &sealed.commit));
        commit.instrument(tracing::debug_span!("commit", epoch)).await?;
        shared.view.change_if(|view| {
            // Results count once they are delivered, unless they go nowhere.
            let written = if sealed.output.is_some() { 0 } else { sealed.counts.written };
            view.run += Counts { written, ..sealed.counts };
            let task_view = view.task(lease.task);
            task_view.committed(epoch, &sealed.progress);
            task_view.confirmed = epoch;
            task_view.meters.commit = Some(began.elapsed());
            task_view.replayed += replayed;
            task_view.dead_letters =
                (task_view.dead_letters + sealed.commit.dead_letters.len() as u64).saturating_sub(replayed);
            // A compaction may be waiting to read what a snapshot's commit added.
            sealed.is_snapshot
                || std::mem::replace(&mut task_view.at_bound, sealed.at_bound) != sealed.at_bound
                || replayed > 0
        });
        let dead_letters = std::mem::take(&mut sealed.dead_letters);
        if let Some(observer) = &shared.settings.on_dead_letter {
            dead_letters.iter().for_each(observer);
        }
        Ok(Sealed { commit: Commit { epoch, ..Commit::default() }, ..sealed })
    }

    /// Tells the source of a durable position.
    async fn confirm(&self, position: Option<Bytes>) -> Result<()> {
        let Self { shared, lease, .. } = self;
        match &shared.plan.nodes[shared.stage(lease.task).head()].role {
            Role::Source(source) if position.is_some() => {
                shared.persist(|| source.confirm(shared.split_at(lease.task, position.clone()))).await
            }
            _ => Ok(()),
        }
    }

    /// Delivers an outbox entry, and then forgets it.
    async fn deliver(&self, epoch: u64, output: Option<&OutboxEntry>, position: Option<Bytes>) -> Result<()> {
        let is_delivered = |()| self.delivered.change(|delivered| *delivered = epoch.max(*delivered));
        let Some(OutboxEntry { marker, dispatches }) = output else {
            return self.confirm(position).await.map(is_delivered);
        };
        let (for_refusals, others): (Vec<_>, Vec<_>) = dispatches.iter().partition(|dispatch| {
            let head = |task| &self.shared.plan.nodes[self.shared.stage(task).head()];
            matches!(dispatch.to, Destination::Inbox(task) if head(task).kind == refusals::KIND)
        });
        let sending = async {
            let answers = try_join_all(others.iter().map(|dispatch| self.send(*marker, dispatch))).await?;
            let mut refused = BTreeMap::<NodeId, Vec<Refusal>>::new();
            answers
                .into_iter()
                .flatten()
                .for_each(|(sink, more)| refused.entry(sink).or_default().extend(more));
            let count = refused.values().map(|refusals| refusals.len() as u64).sum();
            self.shared.view.lock().delivered(self.lease.task, epoch, count);
            for dispatch in for_refusals {
                self.send(*marker, &self.fill(dispatch, &mut refused)?).await?;
            }
            refused.pop_first().map_or(Ok(()), |(sink, refusals)| Err(self.unheard(sink, &refusals)))
        };
        tokio::try_join!(sending, self.confirm(position)).map(drop).map(is_delivered)?;
        self.shared.persist(|| self.shared.store.forget(&self.lease, marker.epoch)).await
    }

    /// Moves a sink's refusals into the batch that is meant for them.
    fn fill(&self, empty: &Dispatch, refused: &mut BTreeMap<NodeId, Vec<Refusal>>) -> Result<Dispatch> {
        let plan = &self.shared.plan;
        let mut sections = Section::split(empty.records().bytes().clone())?;
        for section in &mut sections {
            let own = refused.extract_if(.., |&sink, _| refusals::exchange_of(sink) == section.exchange);
            for (sink, refusals) in own.collect::<Vec<_>>() {
                section.count = refusals.len();
                section.records =
                    refusals::packed(&plan.layout.ids[sink], &plan.nodes[sink].detail, refusals)?;
            }
        }
        Ok(Dispatch { runs: Dispatch::runs_of(sections)?, staged: None, ..*empty })
    }

    fn unheard(&self, sink: NodeId, refusals: &[Refusal]) -> Error {
        Error::failed(format!(
            "{} has refused a record that has nowhere else to go: {}",
            self.shared.plan.nodes[sink].detail,
            refusals.first().map_or("", |refusal| &refusal.cause)
        ))
    }

    /// Gives the sink and its refusals, if it has any.
    async fn send(&self, marker: Marker, dispatch: &Dispatch) -> Result<Option<(NodeId, Vec<Refusal>)>> {
        let Self { shared, lease, .. } = self;
        let _delivering = Delivering::begin(shared, lease.task, dispatch.to);
        let (held, place) = match dispatch.to {
            Destination::Inbox(task) => match self.post(task, marker, dispatch).await? {
                None => return Ok(None),
                Some(held) => (held, format!("the inbox of task {task}")),
            },
            Destination::Sink { node, destination } => {
                let Some(Role::Sink(sink)) = shared.plan.nodes.get(node).map(|node| &node.role) else {
                    return Err(data::unreadable("the outbox names a sink that the job does not have"));
                };
                let delivery = dispatch.delivery(
                    &lease.job,
                    lease.task,
                    &shared.plan.layout.ids[node],
                    destination,
                    marker,
                );
                let name = &shared.plan.nodes[node].detail;
                let span = tracing::debug_span!("deliver", sink = %name, records = delivery.records.len());
                let receipt = shared.persist(|| sink.deliver(&delivery)).instrument(span).await?;
                if !matches!(receipt, Receipt::Holds(_)) {
                    tail::note(shared, name, sink, &delivery.records);
                }
                match receipt {
                    Receipt::Holds(held) => (held, name.clone()),
                    Receipt::Refused(refusals) if !refusals.is_empty() => return Ok(Some((node, refusals))),
                    _ => return Ok(None),
                }
            }
        };
        if held == marker || (held.epoch > marker.epoch && self.inherited.contains(&held)) {
            return Ok(None);
        }
        let (task, previous) = (lease.task, dispatch.previous);
        Err(went_back_in_time(
            &*shared.store,
            &format!("{place} last took batch {held} from task {task}, not {previous}"),
        ))
    }

    /// Gives the marker that the inbox holds, if it did not take the batch.
    async fn post(&self, to: TaskId, marker: Marker, dispatch: &Dispatch) -> Result<Option<Marker>> {
        let Self { shared, lease, .. } = self;
        let payload = dispatch.records().bytes().clone();
        let batch = Batch { producer: lease.task, previous: dispatch.previous, marker, payload };
        let mut refusals: u32 = 0;
        loop {
            // On hold no inbox drains, and the savepoint waits for this outbox, which is bounded too.
            let room = if shared.view.lock().on_hold { i32::MAX as usize } else { shared.inbox_room() };
            match shared.persist(|| shared.store.post(&lease.job, to, &batch, room)).await? {
                Posted::Taken => return Ok(None),
                Posted::Holds(held) => return Ok(Some(held)),
                Posted::Full => refusals = refusals.saturating_add(1),
            }
            tokio::time::sleep(WAIT_FOR_ROOM.after(refusals).unwrap_or_default()).await;
        }
    }
}
