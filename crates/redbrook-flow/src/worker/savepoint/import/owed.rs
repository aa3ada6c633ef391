//! Delivers what the old generation had committed for its sinks.
//!
//! It does so as that generation's tasks would: under their markers, and with each entry's refusals posted before the
//! next entry goes. So it can be repeated after a crash, by another import or by the old workers.

use std::collections::BTreeMap;

use redbrook_core::sink::{Opening, Receipt, Refusal};
use redbrook_core::store::{Batch, Posted};
use redbrook_core::{Error, Guarantee, JobId, Marker, Result, TaskId};

use super::{Import, owed_to};
use crate::graph::{NodeId, Role};
use crate::operators::refusals;
use crate::shared::manifest::Manifest;
use crate::shared::progress::Destination;
use crate::shared::went_back_in_time;
use crate::task::outbox::{Dispatch, OutboxEntry};
use crate::worker::savepoint::copy::outbox;
use crate::worker::savepoint::migration;

/// One entry of an old task's outbox.
#[derive(Clone, Copy)]
struct Owed<'a> {
    job: &'a JobId,
    task: TaskId,
    marker: Marker,
    /// The entries after it.
    later: &'a [OutboxEntry],
}

impl Import<'_> {
    pub(in crate::worker) async fn deliver_for(&self, job: &JobId) -> Result<()> {
        for task in self.mapping.old.tasks() {
            let entries = outbox(self.store, job, &self.mapping.old, task).await?;
            for (place, OutboxEntry { marker, dispatches }) in entries.iter().enumerate() {
                let owed = Owed { job, task, marker: *marker, later: &entries[place + 1..] };
                let mut refused = BTreeMap::<NodeId, Vec<Refusal>>::new();
                for dispatch in dispatches {
                    if let Destination::Sink { node, destination } = dispatch.to {
                        refused
                            .entry(node)
                            .or_default()
                            .extend(self.deliver(owed, dispatch, node, destination).await?);
                    }
                }
                refused.retain(|_, refusals| !refusals.is_empty());
                for dispatch in dispatches {
                    if let Destination::Inbox(to) = dispatch.to
                        && self.mapping.old.step(to, 0)?.kind == refusals::KIND
                    {
                        self.post_refusals(owed, dispatch, to, &mut refused).await?;
                    }
                }
                if let Some((sink, _)) = refused.pop_first() {
                    return Err(owed_to(&self.mapping.old.steps[sink].detail));
                }
            }
        }
        Ok(())
    }

    /// Gives what the sink refuses.
    async fn deliver(
        &self,
        owed: Owed<'_>,
        dispatch: &Dispatch,
        node: NodeId,
        destination: usize,
    ) -> Result<Vec<Refusal>> {
        let step = &self.mapping.old.steps[node];
        let role_of = |sink: NodeId| &self.plan.nodes[sink].role;
        // With no markers to match, rows can follow a sink whose address was wrong.
        let keeps_no_markers =
            |role: &&Role| matches!(role, Role::Sink(sink) if sink.guarantee() != Guarantee::ExactlyOnce);
        let moved = || self.mapping.moved_sink(node).map(role_of).filter(keeps_no_markers);
        let role = self.mapping.sink(node).map(role_of).or_else(moved);
        let Some(Role::Sink(sink)) = role else { return Err(owed_to(&step.detail)) };
        // How much more is committed does not matter to a sink that is about to be opened again.
        let mut opening = Opening::new(owed.job.clone(), owed.task, dispatch.offset, u64::MAX);
        opening.staged.clone_from(&dispatch.staged);
        sink.open(&opening).await?;
        self.require_current(owed.job).await?;
        match sink
            .deliver(&dispatch.delivery(owed.job, owed.task, &step.id, destination, owed.marker))
            .await?
        {
            Receipt::Refused(refusals) => Ok(refusals),
            Receipt::Holds(held) => {
                self.require_repeat(owed, dispatch, held, &step.detail).map(|()| Vec::new())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Moves refusals into the batch that is meant for them, and posts that to the old task that takes them.
    async fn post_refusals(
        &self,
        owed: Owed<'_>,
        empty: &Dispatch,
        to: TaskId,
        refused: &mut BTreeMap<NodeId, Vec<Refusal>>,
    ) -> Result<()> {
        let old = &self.mapping.old;
        let mut sections = migration::sections(old, to, empty.records().bytes().clone())?;
        for section in &mut sections {
            let own = refused.extract_if(.., |&sink, _| refusals::exchange_of(sink) == section.exchange);
            for (sink, refusals) in own.collect::<Vec<_>>() {
                section.count = refusals.len();
                section.records = refusals::packed(&old.steps[sink].id, &old.steps[sink].detail, refusals)?;
            }
        }
        let payload = migration::refusals_payload(old, sections)?;
        let batch = Batch { producer: owed.task, previous: empty.previous, marker: owed.marker, payload };
        match self.store.post(owed.job, to, &batch, i32::MAX as usize).await? {
            Posted::Taken => Ok(()),
            Posted::Holds(held) => self.require_repeat(owed, empty, held, &format!("the inbox of task {to}")),
            Posted::Full => {
                Err(Error::failed(format!("the inbox of task {to} is full; run the old version first")))
            }
        }
    }

    /// A destination that did not take an entry must hold that one's marker, or a later one's.
    fn require_repeat(&self, owed: Owed<'_>, dispatch: &Dispatch, held: Marker, place: &str) -> Result<()> {
        if held == owed.marker || owed.later.iter().any(|entry| entry.marker == held) {
            return Ok(());
        }
        let (task, previous) = (owed.task, dispatch.previous);
        Err(went_back_in_time(
            self.store,
            &format!("{place} last took batch {held} from task {task}, not {previous}"),
        ))
    }

    /// Stands in for a lease: what a sink has opened by now belongs to no later generation.
    async fn require_current(&self, old: &JobId) -> Result<()> {
        match Manifest::read(self.store, &old.name).await? {
            Some((_, found)) if found.generation == old.generation => Ok(()),
            _ => Err(Error::failed(format!("job {} was replaced while this worker was silent", old.name))),
        }
    }
}
