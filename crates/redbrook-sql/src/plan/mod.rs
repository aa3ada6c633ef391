//! The logical plan: what a job computes, whichever language it was written in.
//!
//! A binder [adds](Plan::add) nodes, each after its inputs. [`rewrite`](crate::rewrite) makes the plan cheaper, and
//! [`lower`](crate::lower) turns it into operators of the typed API. Sources, sinks and limiters appear only by their
//! numbers, which mean something to whoever bound them.

mod equi_join;
mod explain;
mod limit;
mod op;
mod order;
mod pairing;
mod pattern;
mod properties;
mod required;

use std::ops::{Index, IndexMut};

use smol_str::SmolStr;

pub use self::equi_join::EquiJoin;
pub(crate) use self::equi_join::{EquiJoinKind, Pick};
pub use self::explain::{ExplainedInput, ExplainedNode, Explanation};
pub use self::op::{Dedupe, Expire, Op, Panes, RateLimit, Running, Scan, Sink, Window, WindowKind};
pub(crate) use self::order::{Order, Pace, Partitioning, Ranking};
pub use self::order::{Over, TopN};
pub use self::pairing::{Join, JoinKind, Lookup, Pairing};
pub(crate) use self::pairing::{KeyPart, Keys, Side};
pub(crate) use self::pattern::Part;
pub use self::pattern::{Match, Stage};
pub use self::properties::{Changelog, EventTime, Properties};
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{FieldSet, Nesting};

/// Each node has a schema of its own, so a longer chain could take memory by the square of its length.
const MAX_DEPTH: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(usize);

/// Nodes in the order in which they were bound. That order numbers the steps that have no `id`, and those numbers name
/// stored state, so rewrites never move a node.
#[derive(Clone, Default)]
pub struct Plan {
    nodes: Vec<Node>,
    sinks: Vec<NodeId>,
    nestings: usize,
}

#[derive(Clone)]
pub struct Node {
    /// The id that the job's author gave it.
    pub id: Option<String>,
    pub op: Op,
    pub inputs: Vec<Input>,
    pub output: Properties,
    /// Whether a rewrite has taken it out.
    pub(crate) is_dropped: bool,
    depth: usize,
}

#[derive(Clone)]
pub struct Input {
    pub from: NodeId,
    /// For a node that [shuffles or holds](Op::carries) what it takes: the only fields that it and later nodes read of this
    /// input. `None` stands for whatever fields each record has.
    pub carried: Option<Vec<SmolStr>>,
}

impl Plan {
    pub fn add(&mut self, id: Option<String>, op: Op, inputs: &[NodeId]) -> Result<NodeId, Problem> {
        let depth = inputs.iter().map(|&input| self[input].depth + 1).max().unwrap_or(0);
        if depth > MAX_DEPTH && !matches!(op, Op::Sink(_)) {
            return Err(Problem::new(format!("more than {MAX_DEPTH} steps follow one another"))
                .help("put several fields in one `set`, and several conditions in one `filter`"));
        }
        if inputs.iter().take(op.inputs_that_must_append()).any(|&input| self[input].output.changes()) {
            return Err(Problem::new("this step takes records that only append, and these rows can change").help(
                "of the steps, `filter`, `select`, `set` and `explode` follow changes; write the rest in `sql`",
            ));
        }
        if let Some(expression) =
            op.volatile().filter(|_| inputs.iter().any(|&input| self[input].output.changes()))
        {
            let cause =
                format!("`{expression}` gives something else each time, and these rows can be taken back");
            return Err(Problem::new(cause).help("compute it where the rows only append"));
        }
        let output = op.output(&inputs.iter().map(|&input| &self[input].output).collect::<Vec<_>>());
        let node = NodeId(self.nodes.len());
        if matches!(op, Op::Sink(_)) {
            self.sinks.push(node);
        }
        let inputs = inputs.iter().map(|&from| Input { from, carried: None }).collect();
        self.nodes.push(Node { id, op, inputs, output, is_dropped: false, depth });
        Ok(node)
    }

    /// For a node that is to put records inside others.
    pub fn new_nesting(&mut self) -> Nesting {
        self.nestings += 1;
        Nesting(self.nestings)
    }

    /// The part that leads to one sink, which then takes its records whole. It is `None` if there are not so many.
    pub fn for_sink(&self, index: usize) -> Option<Self> {
        let sink = *self.sinks.get(index)?;
        let mut plan = Self { sinks: vec![sink], ..self.clone() };
        if let Op::Sink(sink) = &mut plan[sink].op {
            sink.fields = FieldSet::whole();
        }
        Some(plan)
    }

    /// The same nodes, of which none is computed until a new sink reads it.
    #[must_use]
    pub fn without_sinks(&self) -> Self {
        Self { sinks: Vec::new(), ..self.clone() }
    }

    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// The nodes that lead to a sink, in order.
    pub(crate) fn live(&self) -> Vec<NodeId> {
        let readers = self.readers();
        self.ids().filter(|&node| readers[node] > 0).collect()
    }

    /// How many readers on the way to a sink each node has. A sink counts as its own.
    pub(crate) fn readers(&self) -> PerNode<usize> {
        let mut readers = self.per_node();
        self.sinks.iter().for_each(|&sink| readers[sink] = 1);
        for node in self.ids().rev() {
            if readers[node] > 0 {
                self[node].inputs.iter().for_each(|input| readers[input.from] += 1);
            }
        }
        readers
    }

    pub(crate) fn per_node<T: Default>(&self) -> PerNode<T> {
        PerNode(self.ids().map(|_| T::default()).collect())
    }

    /// Shows `is_needless` each projection in turn, and takes out those for which it is true. Their readers then read their
    /// input, which it may have changed to do their work.
    pub(crate) fn drop_projections(&mut self, mut is_needless: impl FnMut(Candidate<'_>) -> bool) {
        let (mut readers, mut replacements) = (self.readers(), self.per_node::<Option<NodeId>>());
        for id in self.live() {
            let (earlier, [node, ..]) = self.nodes.split_at_mut(id.0) else { continue };
            node.inputs
                .iter_mut()
                .for_each(|input| input.from = replacements[input.from].unwrap_or(input.from));
            let (Op::Project(projection), &[Input { from, .. }]) = (&node.op, &node.inputs[..]) else {
                continue;
            };
            let input = &mut earlier[from.0];
            if is_needless(Candidate {
                id,
                projection,
                output: &node.output,
                input,
                is_only_reader: readers[from] == 1,
            }) {
                (node.is_dropped, replacements[id]) = (true, Some(from));
                readers[from] += readers[id] - 1;
            }
        }
    }
}

/// A projection that a rewrite may take out.
pub(crate) struct Candidate<'a> {
    pub id: NodeId,
    pub projection: &'a Projection,
    pub output: &'a Properties,
    pub input: &'a mut Node,
    pub is_only_reader: bool,
}

/// Something that is worked out for each node.
pub(crate) struct PerNode<T>(Vec<T>);

impl<T> Index<NodeId> for PerNode<T> {
    type Output = T;

    fn index(&self, node: NodeId) -> &T {
        &self.0[node.0]
    }
}

impl<T> IndexMut<NodeId> for PerNode<T> {
    fn index_mut(&mut self, node: NodeId) -> &mut T {
        &mut self.0[node.0]
    }
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }
}

impl IndexMut<NodeId> for Plan {
    fn index_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[node.0]
    }
}
