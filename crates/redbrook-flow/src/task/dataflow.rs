//! One task's operators, wired together.

use std::any::Any;

use bytes::Bytes;
use redbrook_core::{Result, TaskId, Timestamp};

use crate::data;
use crate::event::Chunk;
use crate::frontier::Frontier;
use crate::graph::plan::{Plan, StageId};
use crate::graph::{NodeId, Outlet, Output, Role};
use crate::operators::contract::{Context, Input, Operator, Requests, Turn};
use crate::operators::source::SourceStep;
use crate::shared::progress::{NodeProgress, Progress};
use crate::state::log::{Blobs, Scan};
use crate::state::{Catalog, Changes, Field, Segment, Table};

/// What a field is taken to add to a commit, until its table has saved some.
const FIELD_BYTES: usize = 100;

pub(crate) struct Dataflow {
    /// Each after those that feed it.
    instances: Vec<Instance>,
}

/// One step's operator in this task.
struct Instance {
    node: NodeId,
    step: String,
    operator: Box<dyn Operator>,
    inputs: Vec<Input>,
    outputs: Vec<Option<Chunk>>,
    /// For each output: what it is, and the instances and inputs that read it.
    readers: Vec<(Output, Vec<(usize, usize)>)>,
    /// Whether it ends only once every earlier instance has.
    takes_dead_letters: bool,
    can_replay: bool,
    waits_for_causes: bool,
    reference_input: Option<usize>,
    watermark: Timestamp,
    requests: Requests,
    /// How many records it has passed on since that was last asked.
    emitted: u64,
    /// For each table, about how many bytes one of its unsaved fields adds to a commit.
    field_bytes: Vec<usize>,
}

impl Dataflow {
    fn new(plan: &Plan, stage: StageId) -> Self {
        let members = &plan.layout.stages[stage].nodes;
        let readers_of = |outlet: Outlet| {
            let inputs = members.iter().enumerate().flat_map(|(instance, &node)| {
                plan.nodes[node]
                    .inputs
                    .iter()
                    .enumerate()
                    .map(move |(input, from)| (*from, (instance, input)))
            });
            inputs.filter(|(from, _)| *from == outlet).map(|(_, reader)| reader).collect()
        };
        let instance = |&id: &NodeId| {
            let node = &plan.nodes[id];
            // An input that another stage's records come by has nothing to say here.
            let input = |timed| Input { records: None, frontier: Frontier::END, timed };
            let mut inputs: Vec<_> = node.inputs.iter().map(|&outlet| input(plan.is_timed(outlet))).collect();
            if inputs.is_empty() {
                inputs.push(input(false));
            }
            let outputs = node.outputs.iter().enumerate();
            Instance {
                node: id,
                step: plan.layout.ids[id].clone(),
                operator: (node.operator)(),
                inputs,
                outputs: node.outputs.iter().map(|_| None).collect(),
                readers: outputs
                    .map(|(port, &output)| (output, readers_of(Outlet { node: id, port })))
                    .collect(),
                takes_dead_letters: matches!(node.role, Role::DeadLetters),
                can_replay: plan.can_replay_from(id),
                waits_for_causes: node.waits_for_causes,
                reference_input: node.reference_input,
                watermark: Timestamp::MIN,
                requests: Requests::new(Frontier::START),
                emitted: 0,
                field_bytes: Vec::new(),
            }
        };
        Self { instances: members.iter().map(instance).collect() }
    }

    /// The inputs of the first step, for the task's feed to fill.
    pub(super) fn inputs(&mut self) -> &mut [Input] {
        &mut self.instances[0].inputs
    }

    /// That of a pooled source.
    pub(crate) fn catalog(&self) -> Option<Catalog> {
        let head: &dyn Any = &*self.instances[0].operator;
        head.downcast_ref::<SourceStep>()?.catalog.clone()
    }

    /// Gives every operator a turn. Afterwards no record is left between any two.
    pub(super) fn run(&mut self, task: &mut Context) -> Result<()> {
        let last_full = self.last_full().unwrap_or(0);
        for index in 0..self.instances.len() {
            let (earlier, rest) = self.instances.split_at_mut(index);
            let Some((instance, later)) = rest.split_first_mut() else { break };
            // What it has yet to make out of its state can wait until there is room for it.
            if index < last_full
                && instance.requests.unfinished
                && instance.inputs.iter().all(|i| i.records.is_none())
            {
                continue;
            }
            if instance.takes_dead_letters {
                let all_ended = earlier.iter().all(|instance| instance.requests.frontier.has_ended());
                instance.inputs[0].frontier = if all_ended { Frontier::END } else { Frontier::START };
            }
            if let Some(pool) = &mut task.pool {
                let held = |it: &Instance| if it.requests.unfinished { Some(0) } else { it.requests.owes };
                pool.held_since = earlier.iter().filter_map(held).min();
            }
            instance.take_turn(task)?;
            for (records, (output, readers)) in instance.outputs.iter_mut().zip(&instance.readers) {
                let mut records = records.take();
                instance.emitted += records.as_ref().map_or(0, |chunk| chunk.count as u64);
                for (served, &(reader, input)) in readers.iter().enumerate() {
                    let input = &mut later[reader - index - 1].inputs[input];
                    input.frontier = instance.requests.frontier;
                    input.records = match output.copy {
                        Some(copy) if served + 1 < readers.len() => records.as_ref().map(copy),
                        _ => records.take(),
                    };
                }
            }
        }
        Ok(())
    }

    /// The most records that any one step has passed on since the last call.
    pub(super) fn take_most_emitted(&mut self) -> u64 {
        self.instances.iter_mut().map(|instance| std::mem::take(&mut instance.emitted)).max().unwrap_or(0)
    }

    /// Whether an operator wants another turn before any new input.
    pub(super) fn is_unfinished(&self) -> bool {
        self.instances.iter().any(|instance| instance.requests.unfinished)
    }

    /// Whether changes that follow from its input so far may be still to come.
    pub(super) fn owes_changes(&self) -> bool {
        self.instances.iter().any(|instance| instance.requests.unfinished || instance.requests.owes_changes)
    }

    /// Whether an unfinished operator has room for its results.
    pub(super) fn can_go_on(&self) -> bool {
        self.instances[self.last_full().unwrap_or(0)..].iter().any(|instance| instance.requests.unfinished)
    }

    pub(super) fn has_room(&self) -> bool {
        self.last_full().is_none()
    }

    /// The last step that has no room.
    pub(super) fn full_step(&self) -> Option<NodeId> {
        self.last_full().map(|instance| self.instances[instance].node)
    }

    fn last_full(&self) -> Option<usize> {
        self.instances.iter().rposition(|instance| instance.requests.full)
    }

    /// The earliest epoch whose input still waits in an operator.
    pub(super) fn owes(&self) -> Option<u64> {
        self.instances.iter().filter_map(|instance| instance.requests.owes).min()
    }

    /// Whether some of that belongs to no key, and so cannot be regrouped.
    pub(super) fn has_backlog(&self) -> bool {
        self.instances.iter().any(|instance| instance.requests.owes.is_some() && !instance.waits_for_causes)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.instances.iter().all(|instance| instance.requests.frontier.has_ended())
    }

    pub(super) fn next_wake(&self) -> Option<Timestamp> {
        self.instances
            .iter()
            .filter(|instance| !instance.requests.unfinished)
            .filter_map(|instance| instance.requests.wake)
            .min()
    }

    /// How far event time has come, if any step has it.
    pub(super) fn frontier(&self) -> Option<Frontier> {
        let timed = self
            .instances
            .iter()
            .filter(|instance| instance.readers.first().is_some_and(|(output, _)| output.timed));
        let mut frontiers = timed.map(|instance| instance.requests.frontier).peekable();
        frontiers.peek().is_some().then(|| Frontier::of(frontiers))
    }

    /// About how many bytes the next `save` will write.
    pub(super) fn unsaved_bytes(&mut self) -> usize {
        let mut bytes = 0;
        for Instance { operator, field_bytes, .. } in &mut self.instances {
            for (number, table) in operator.tables().into_iter().enumerate() {
                let estimate = || table.unsaved() * field_bytes.get(number).unwrap_or(&FIELD_BYTES);
                bytes += table.unsaved_bytes().unwrap_or_else(estimate);
            }
        }
        bytes
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<Vec<NodeProgress>> {
        for (place, Instance { step, operator, field_bytes, .. }) in self.instances.iter_mut().enumerate() {
            let tables = operator.tables();
            field_bytes.resize(tables.len(), FIELD_BYTES);
            for (number, (table, estimate)) in tables.into_iter().zip(field_bytes).enumerate() {
                let fields = table.unsaved();
                let saved = changes.save(place, number as u8, table);
                let bytes = saved.map_err(|error| error.at(format!("the state of step {step}")))?;
                // It falls by steps, since a commit of removals says little about the next.
                if fields > 0 {
                    *estimate = bytes.div_ceil(fields).max(estimate.div_ceil(2));
                }
            }
        }
        Ok(self.instances.iter().map(|instance| NodeProgress { watermark: instance.watermark }).collect())
    }

    /// A task's operators, with the state that it last committed, and its log.
    pub(crate) async fn restore(
        plan: &Plan,
        task: TaskId,
        progress: &Progress,
        blobs: &dyn Blobs,
    ) -> Result<(Self, Vec<Bytes>)> {
        let mut dataflow = Self::new(plan, task.stage as usize);
        let steps: Vec<_> = dataflow.instances.iter().map(|instance| &*instance.step).collect();
        let mut scan = Scan::open(blobs, &progress.state, task, &steps).await?;
        let mut tables: Vec<_> = dataflow.instances.iter_mut().map(|it| it.operator.tables()).collect();
        let mut take = |place: usize, name: &[u8], value: &[u8]| {
            let field = Field::parse(name, value, &progress.state.layouts)?;
            table_of(&mut tables[place], field.table)?.restore(&field).map(|()| true)
        };
        while scan.fields(&mut take).await? {
            // A store that never waits would leave no time to renew the lease.
            tokio::task::yield_now().await;
        }
        while let Some(segments) = scan.segments().await? {
            for (place, id, Segment { table, bytes, trimmed }) in segments {
                table_of(&mut tables[place], table)
                    .and_then(|table| table.restore_segment(id, bytes, trimmed))
                    .map_err(|error| error.at(scan.place(place)))?;
            }
        }
        for (place, (instance, stored)) in dataflow.instances.iter_mut().zip(&progress.nodes).enumerate() {
            instance.watermark = stored.watermark;
            let restored = instance.operator.tables().into_iter().try_for_each(|table| table.restored());
            restored
                .and_then(|()| instance.operator.restored())
                .map_err(|error| error.at(scan.place(place)))?;
        }
        Ok((dataflow, scan.into_log()))
    }
}

impl Instance {
    fn take_turn(&mut self, task: &mut Context) -> Result<()> {
        let is_timed = self.inputs.iter().any(|input| input.timed);
        let deciding = self.inputs.iter().filter(|input| input.timed == is_timed);
        let mut frontier = Frontier::of(deciding.map(|input| input.frontier));
        if let Some(reference) = self.reference_input {
            let others = self.inputs.iter().enumerate().filter(|&(input, _)| input != reference);
            let own = Frontier::of(others.map(|(_, input)| input.frontier));
            frontier = if own.watermark < frontier.watermark { own } else { frontier };
        }
        frontier.watermark = frontier.watermark.max(self.watermark);
        let previous_watermark = std::mem::replace(&mut self.watermark, frontier.watermark);
        if !self.inputs.iter().all(|input| input.frontier.has_ended()) {
            frontier.watermark = frontier.watermark.min(Frontier::LAST_WATERMARK);
        }
        task.can_replay = self.can_replay && task.batch.is_some();
        let mut turn = Turn {
            node: self.node,
            step: &self.step,
            inputs: &mut self.inputs,
            outputs: &mut self.outputs,
            previous_watermark,
            watermark: self.watermark,
            requests: Requests::new(frontier),
            task,
        };
        self.operator.run(&mut turn)?;
        let owed = std::mem::replace(&mut self.requests, turn.requests).owes;
        task.since = task.since.min(owed.unwrap_or(u64::MAX));
        Ok(())
    }
}

fn table_of<'a>(tables: &'a mut [&mut dyn Table], number: u8) -> Result<&'a mut dyn Table> {
    match tables.get_mut(usize::from(number)) {
        Some(table) => Ok(&mut **table),
        None => Err(data::unreadable("the step has no such table")),
    }
}
