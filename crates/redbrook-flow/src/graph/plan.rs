//! Cuts a job's graph into stages.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redbrook_core::{Error, Result};

use super::{Graph, Node, NodeId, Outlet, Role};
use crate::data::KEY_GROUPS;

pub(crate) type StageId = usize;

pub(crate) struct Plan {
    pub nodes: Vec<Node>,
    pub layout: Layout,
}

/// What the planner works out from the nodes.
pub(crate) struct Layout {
    /// Each node's id. It names the node's state.
    pub ids: Vec<String>,
    /// Each after those that feed it.
    pub stages: Vec<Stage>,
}

pub(crate) struct Stage {
    /// Its first node, and then all that records reach from there without a shuffle, in order.
    pub nodes: Vec<NodeId>,
    /// `None` for a source stage, which has a task for each split, or one for a pool of them.
    pub partitions: Option<usize>,
    /// The stage that each of its exchanges feeds.
    pub feeds: BTreeMap<NodeId, StageId>,
    /// The source stages whose event times meet this one's further on.
    pub peers: Vec<StageId>,
    /// Those of `peers` whose time it takes up when it wakes.
    pub clocks: Vec<StageId>,
    /// The source stages of the tables that this one's records are looked up in.
    pub tables: Vec<StageId>,
    /// The keyed stages by which those tables' rows come.
    pub table_steps: Vec<StageId>,
    /// The longest of its steps.
    pub max_delay: Duration,
    /// Whether it has a step that waits for [causes](crate::causes), or leads to one.
    pub tracks_causes: bool,
    /// If so, the stages that lead to it.
    pub upstream: BTreeSet<StageId>,
}

impl Stage {
    pub(crate) fn head(&self) -> NodeId {
        self.nodes[0]
    }
}

impl Plan {
    /// Tells every source that the job is gone for good, and gives the first error.
    pub(crate) async fn forget_sources(&self, job: &str, is_lasting: bool) -> Result<()> {
        let mut outcome = Ok(());
        for node in &self.nodes {
            if let Role::Source(source) = &node.role {
                outcome = outcome.and(source.forget(job, is_lasting).await);
            }
        }
        outcome
    }

    pub(crate) fn new(graph: Graph, partitions: usize, source_order: bool) -> Result<Self> {
        let layout = Layout::new(&graph, partitions, source_order)?;
        Ok(Self { nodes: graph.nodes, layout })
    }

    pub(crate) fn is_timed(&self, outlet: Outlet) -> bool {
        self.nodes[outlet.node].outputs[outlet.port].timed
    }

    /// The names of the sources that cannot be read twice.
    pub(crate) fn consumed_sources(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|node| node.is_consumed()).map(|node| node.detail.as_str())
    }

    /// Whether a record that this node rejects can be read again with no other effect: it is one record of a source
    /// that can do so, and has gone nowhere else.
    pub(crate) fn can_replay_from(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        match (&node.role, &node.inputs[..]) {
            (Role::Source(source), _) => source.can_reread(),
            (_, [input]) if matches!(node.kind, "event_time" | "filter" | "map" | "update" | "encode") => {
                let readers = self.nodes.iter().filter(|reader| reader.inputs.contains(input));
                readers.count() == 1 && self.can_replay_from(input.node)
            }
            _ => false,
        }
    }

    /// Whether a stage touches something that only one machine has.
    pub(crate) fn is_local(&self, stage: StageId) -> bool {
        self.layout.stages[stage].nodes.iter().any(|&node| match &self.nodes[node].role {
            Role::Source(source) => source.is_local(),
            Role::Sink(sink) => sink.is_local(),
            _ => false,
        })
    }
}

impl Layout {
    pub(crate) fn new(graph: &Graph, partitions: usize, source_order: bool) -> Result<Self> {
        if let Some(mistake) = &graph.mistake {
            return Err(mistake.clone());
        }
        if !(1..=KEY_GROUPS).contains(&partitions) {
            return Err(Error::invalid(format!(
                "partitions is {partitions}; it must be from 1 to {KEY_GROUPS}"
            )));
        }
        let nodes = &graph.nodes;
        if !nodes.iter().any(|node| matches!(node.role, Role::Source(_))) {
            return Err(Error::invalid("the job reads nothing; give it a source with `read`"));
        }
        let ids = ids(graph)?;
        if let Some(node) =
            (0..nodes.len()).find(|&id| !nodes[id].outputs.is_empty() && reader(nodes, id).is_none())
        {
            return Err(Error::invalid(format!(
                "the records of step {} lead nowhere; end its stream with `write`, or with `discard`",
                ids[node]
            )));
        }
        let mut stages = stages(nodes, partitions);
        if source_order {
            keep_source_order(nodes, &mut stages);
        }
        relate_sources(nodes, &mut stages);
        share_clocks(nodes, &mut stages);
        track_causes(nodes, &mut stages);
        Ok(Self { ids, stages })
    }
}

/// Job names and step ids become parts of keys.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} cannot be {what}; use 1 to 128 letters, digits, '.', '_' and '-'")))
}

/// What is stored beside a job has its name with one of these endings: savepoints, replays and deployments.
const RESERVED_ENDINGS: [&str; 3] = [".savepoints", ".replays", ".deployment"];

/// Fails if no job can have this name.
#[doc(hidden)]
pub fn check_job_name(name: &str) -> Result<()> {
    check_name("a job's name", name)?;
    match RESERVED_ENDINGS.iter().find(|ending| name.ends_with(*ending)) {
        Some(ending) => Err(Error::invalid(format!("a job's name cannot end in {ending}; choose another"))),
        None => Ok(()),
    }
}

/// The last node that reads from `node`.
fn reader(nodes: &[Node], node: NodeId) -> Option<NodeId> {
    nodes.iter().rposition(|reader| reader.inputs.iter().any(|input| input.node == node))
}

fn ids(Graph { nodes, skipped, .. }: &Graph) -> Result<Vec<String>> {
    let mut skipped = skipped.iter().peekable();
    let mut ids = vec![String::new(); nodes.len()];
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut taken = BTreeSet::new();
    for (index, (node, id)) in nodes.iter().zip(&mut ids).enumerate().filter(|(_, (node, _))| !node.assists) {
        while let Some((_, kind)) = skipped.next_if(|(before, _)| *before <= index) {
            *counts.entry(kind).or_default() += 1;
        }
        *id = node.id.clone().unwrap_or_else(|| {
            let count = counts.entry(node.kind).or_default();
            *count += 1;
            format!("{}-{count}", node.kind)
        });
        check_name("a step's id", id)?;
        if !taken.insert(id.clone()) {
            return Err(Error::invalid(format!("two steps have the id {id}; give each its own")));
        }
    }
    for node in (0..nodes.len()).rev().filter(|&node| nodes[node].assists) {
        ids[node] = reader(nodes, node).map_or_else(|| nodes[node].kind.to_owned(), |next| ids[next].clone());
    }
    Ok(ids)
}

fn stages(nodes: &[Node], partitions: usize) -> Vec<Stage> {
    let is_exchange = |node: NodeId| matches!(nodes[node].role, Role::Exchange { .. });
    let mut stages = Vec::new();
    for (head, node) in nodes.iter().enumerate() {
        let partitions = match (&node.role, node.inputs.first().map(|input| &nodes[input.node].role)) {
            (Role::Source(_), _) => None,
            (_, Some(Role::Exchange { to_one_task, .. })) => Some(if *to_one_task { 1 } else { partitions }),
            _ => continue,
        };
        let only_writes = matches!(node.role, Role::Sink(_));
        let mut members = vec![head];
        for (id, node) in nodes.iter().enumerate().skip(head + 1) {
            let fed =
                node.inputs.iter().any(|input| members.contains(&input.node) && !is_exchange(input.node));
            if fed || (matches!(node.role, Role::DeadLetters) && !only_writes) {
                members.push(id);
            }
        }
        stages.push(Stage {
            max_delay: members.iter().map(|&id| nodes[id].max_delay).max().unwrap_or_default(),
            nodes: members,
            partitions,
            feeds: BTreeMap::new(),
            peers: vec![],
            clocks: vec![],
            tables: vec![],
            table_steps: vec![],
            tracks_causes: false,
            upstream: BTreeSet::new(),
        });
    }
    let heads: Vec<NodeId> = stages.iter().map(Stage::head).collect();
    for (fed, &head) in heads.iter().enumerate() {
        for exchange in nodes[head].inputs.iter().map(|input| input.node) {
            for stage in stages.iter_mut().filter(|stage| stage.nodes.contains(&exchange)) {
                stage.feeds.insert(exchange, fed);
            }
        }
    }
    stages
}

/// Records that are spread over tasks by one key come together by another in any order. So a stage that passes them on
/// to a step that goes by source order gets one task.
fn keep_source_order(nodes: &[Node], stages: &mut [Stage]) {
    let mut is_needed: Vec<bool> = stages.iter().map(|stage| nodes[stage.head()].needs_order).collect();
    for id in (0..stages.len()).rev() {
        let feeds_one = stages[id]
            .feeds
            .iter()
            .any(|(&exchange, &fed)| is_needed[fed] && nodes[stages[fed].head()].inputs[0].node == exchange);
        if feeds_one && nodes[stages[id].head()].keeps_order {
            (is_needed[id], stages[id].partitions) = (true, Some(1));
        }
    }
}

/// Works out which stages keep track of causes, and whose can reach them.
fn track_causes(nodes: &[Node], stages: &mut [Stage]) {
    for id in (0..stages.len()).rev() {
        stages[id].tracks_causes = stages[id].nodes.iter().any(|&node| nodes[node].waits_for_causes)
            || stages[id].feeds.values().any(|&fed| stages[fed].tracks_causes);
    }
    for id in 0..stages.len() {
        let (earlier, later) = stages.split_at_mut(id + 1);
        for fed in earlier[id].feeds.values().map(|fed| fed - id - 1) {
            if later[fed].tracks_causes {
                later[fed].upstream.extend(earlier[id].upstream.iter().chain([&id]));
            }
        }
    }
}

/// Works out which of its peers each source shares a clock with: those that it meets other than as a reference.
fn share_clocks(nodes: &[Node], stages: &mut [Stage]) {
    let mut behind: Vec<BTreeSet<StageId>> = Vec::new();
    for (id, node) in nodes.iter().enumerate() {
        let own = stages.iter().position(|stage| stage.partitions.is_none() && stage.head() == id);
        let inputs = node.inputs.iter().enumerate().filter(|&(input, _)| Some(input) != node.reference_input);
        let met: BTreeSet<_> = inputs.flat_map(|(_, from)| &behind[from.node]).copied().chain(own).collect();
        for &source in &met {
            let Stage { peers, clocks, .. } = &mut stages[source];
            let new: Vec<_> =
                met.iter().filter(|other| peers.contains(other) && !clocks.contains(other)).collect();
            clocks.extend(new);
        }
        behind.push(met);
    }
}

/// Works out which sources must be aligned with, or wait for, which others.
fn relate_sources(nodes: &[Node], stages: &mut [Stage]) {
    // For each node, the source stages behind it: all of them, and those whose event times reach it.
    let mut behind: Vec<BTreeSet<StageId>> = Vec::new();
    let mut timed_behind: Vec<BTreeSet<StageId>> = Vec::new();
    for (id, node) in nodes.iter().enumerate() {
        let is_timed = |input: &Outlet| nodes[input.node].outputs[input.port].timed;
        let own = stages.iter().position(|stage| stage.partitions.is_none() && stage.head() == id);
        let all: BTreeSet<_> =
            node.inputs.iter().flat_map(|input| &behind[input.node]).copied().chain(own).collect();
        let timed: BTreeSet<_> = match node.inputs.iter().any(is_timed) {
            true => node
                .inputs
                .iter()
                .filter(|i| is_timed(i))
                .flat_map(|i| &timed_behind[i.node])
                .copied()
                .collect(),
            false if node.outputs.iter().any(|output| output.timed) => all.clone(),
            false => BTreeSet::new(),
        };
        if stages.iter().any(|stage| stage.head() == id && stage.nodes.len() > 1) {
            timed.iter().for_each(|&source| stages[source].peers.extend(&timed));
        }
        if let Some(table_input) = node.table_input {
            let tables = &behind[node.inputs[table_input].node];
            for (&source, &table) in all.difference(tables).flat_map(|s| tables.iter().map(move |t| (s, t))) {
                if !waits_for(stages, table, source) {
                    stages[source].tables.push(table);
                    let steps = keyed_behind(stages, node.inputs[table_input].node);
                    stages[source].table_steps.extend(steps);
                }
            }
        }
        behind.push(all);
        timed_behind.push(timed);
    }
    for stage in stages {
        stage.peers.sort_unstable();
        stage.peers.dedup();
    }
}

/// The keyed stages that lead to `exchange`, or hold it.
fn keyed_behind(stages: &[Stage], exchange: NodeId) -> BTreeSet<StageId> {
    let mut behind = BTreeSet::new();
    for (id, stage) in stages.iter().enumerate().rev().filter(|(_, stage)| stage.partitions.is_some()) {
        if stage.feeds.iter().any(|(&own, fed)| own == exchange || behind.contains(fed)) {
            behind.insert(id);
        }
    }
    behind
}

fn waits_for(stages: &[Stage], source: StageId, other: StageId) -> bool {
    stages[source].tables.iter().any(|&table| table == other || waits_for(stages, table, other))
}
