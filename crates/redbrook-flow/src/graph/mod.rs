//! A job as its author built it: nodes, each after its inputs.

mod outline;
pub(crate) mod plan;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::{Error, Result};

pub use self::outline::{Outline, PathOutline, StageOutline};
use crate::batch;
use crate::event::Chunk;
pub(crate) use crate::operators::contract::NodeId;
use crate::operators::contract::{Operator, Stateless, Turn};
use crate::operators::sink::AnySink;
use crate::operators::source::AnySource;
use crate::operators::window::Numbering;

/// One output of a node. Port 0 is the main one, and the rest are side outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outlet {
    pub node: NodeId,
    pub port: usize,
}

#[derive(Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    /// The first mistake in building. Builders do not return errors, so it waits here until the job is planned.
    pub mistake: Option<Error>,
    /// The kinds of steps that were left out, each with the node that it would have come before.
    pub skipped: Vec<(NodeId, &'static str)>,
}

pub(crate) struct Node {
    /// Such as `window`. It starts the node's id unless the author gives one.
    pub kind: &'static str,
    /// The settings that give its state a meaning. Changing them changes the job's plan.
    pub detail: String,
    pub id: Option<String>,
    /// Whether it only prepares records for the next node, and goes by that one's id.
    pub assists: bool,
    pub role: Role,
    pub inputs: Vec<Outlet>,
    /// An input that should be read to its present end before the sources of the others start.
    pub table_input: Option<usize>,
    /// For a step that gives event times, how far its watermark stays behind them.
    pub max_delay: Duration,
    /// An input that is only referred to. Its time can hold the others' back, but never moves it on, nor they its.
    pub reference_input: Option<usize>,
    /// Whether its results depend on the order in which the records of input 0 come.
    pub needs_order: bool,
    /// Whether it gives a result for a record of input 0, in the order in which they came.
    pub keeps_order: bool,
    /// For a pooled source: whether each split is read to its present end before any later one.
    pub reads_in_order: bool,
    /// For a window whose state goes by the numbers of its windows.
    pub numbering: Option<Numbering>,
    /// For a step whose key type may read an older encoding of a key, and write a newer.
    pub reencode: Option<Reencode>,
    /// Whether its state says what the sink after it holds, and so lasts as long as that does.
    pub mirrors_sink: bool,
    /// Whether its results stand on every record that it has had. Neither it nor what follows it can start afresh alone.
    pub is_cumulative: bool,
    /// Whether it holds records, under their keys, until their [causes](crate::causes) have passed.
    pub waits_for_causes: bool,
    pub outputs: Vec<Output>,
    /// Makes its operator, once for each task that runs it.
    pub operator: Box<dyn Fn() -> Box<dyn Operator> + Send + Sync>,
}

/// Gives a stored key as it would be encoded now.
pub(crate) type Reencode = fn(&[u8]) -> Result<Vec<u8>>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Output {
    /// Whether its records have event times.
    pub timed: bool,
    /// How to serve a second reader. Cloning a stream sets it.
    pub copy: Option<fn(&Chunk) -> Chunk>,
}

/// What a node means to the planner. A node whose inputs are exchanges starts a stage.
pub(crate) enum Role {
    Source(Arc<dyn AnySource>),
    Step,
    /// Sends records to the tasks of the next node's stage.
    Exchange {
        to_one_task: bool,
        /// Decodes a batch.
        receive: fn(&Bytes) -> Result<Chunk>,
        /// Divides a batch among so many tasks.
        regroup: fn(&Bytes, usize) -> Result<Vec<batch::Writer>>,
    },
    /// Gives a task's dead letters to the job's sink for them. It is in every stage that can have any.
    DeadLetters,
    Sink(Arc<dyn AnySink>),
}

impl Node {
    /// A step with one output, which has event times if any of its inputs has.
    pub(crate) fn new<O: Operator>(
        kind: &'static str,
        operator: impl Fn() -> O + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind,
            detail: String::new(),
            id: None,
            assists: false,
            role: Role::Step,
            inputs: Vec::new(),
            table_input: None,
            max_delay: Duration::ZERO,
            reference_input: None,
            needs_order: false,
            keeps_order: false,
            reads_in_order: false,
            numbering: None,
            reencode: None,
            mirrors_sink: false,
            is_cumulative: false,
            waits_for_causes: false,
            outputs: vec![Output::default()],
            operator: Box::new(move || Box::new(operator())),
        }
    }

    /// A step with no state, whose tasks share one function.
    pub(crate) fn stateless(
        kind: &'static str,
        run: impl Fn(&mut Turn<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let run = Arc::new(run);
        Self::new(kind, move || {
            let run = run.clone();
            Stateless(move |turn: &mut Turn<'_>| run(turn))
        })
    }

    /// Whether it is a source that gives up its input.
    pub(crate) fn is_consumed(&self) -> bool {
        matches!(&self.role, Role::Source(source) if source.is_consumed())
    }

    pub(crate) fn is_pooled(&self) -> bool {
        matches!(&self.role, Role::Source(source) if source.is_pooled())
    }

    pub(crate) fn detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }

    pub(crate) fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// For a step that takes records in source order, and passes them on in it.
    pub(crate) fn in_source_order(self) -> Self {
        Self { needs_order: true, keeps_order: true, ..self }
    }

    pub(crate) fn assists(self) -> Self {
        Self { assists: true, ..self }
    }

    pub(crate) fn outputs(self, count: usize) -> Self {
        Self { outputs: vec![Output::default(); count], ..self }
    }
}

impl Graph {
    pub(crate) fn add(&mut self, mut node: Node, inputs: &[Outlet]) -> NodeId {
        let timed = inputs.iter().any(|&input| self.output(input).timed);
        node.outputs.iter_mut().for_each(|output| output.timed = timed);
        node.inputs = inputs.to_vec();
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub(crate) fn output(&mut self, outlet: Outlet) -> &mut Output {
        &mut self.nodes[outlet.node].outputs[outlet.port]
    }

    pub(crate) fn refuse(&mut self, mistake: impl std::fmt::Display) {
        self.mistake.get_or_insert_with(|| Error::invalid(mistake));
    }

    /// Says that the splits of the source that leads to `node` are the parts of one log.
    pub(crate) fn read_splits_in_order(&mut self, mut node: NodeId) {
        while let Some(input) = self.nodes[node].inputs.first() {
            node = input.node;
        }
        self.nodes[node].reads_in_order = true;
    }

    /// Whether a record at `node` may have crossed a shuffle.
    pub(crate) fn follows_exchange(&self, node: NodeId) -> bool {
        let mut follows = vec![false; node + 1];
        for (id, node) in self.nodes[..=node].iter().enumerate() {
            follows[id] = matches!(node.role, Role::Exchange { .. })
                || node.inputs.iter().any(|input| follows[input.node]);
        }
        follows[node]
    }
}
