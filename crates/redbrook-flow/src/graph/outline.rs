use std::collections::BTreeMap;
use std::fmt;

use redbrook_core::Guarantee;
use serde::Serialize;

use super::plan::Layout;
use super::{Node, Role};

/// How a job will run, from [`Job::check`](crate::Job::check).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outline {
    /// Its stages, each after those that feed it.
    pub stages: Vec<StageOutline>,
    /// Each way from a source to a sink.
    pub paths: Vec<PathOutline>,
    /// The names of the sources that give up their input, so that only the job's store has what they have given.
    pub consumed: Vec<String>,
}

/// Steps that run together, with no shuffle between them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageOutline {
    /// The ids of its steps, in order.
    pub steps: Vec<String>,
    /// Its number of tasks, or `None` if it has one for each split of its source.
    pub partitions: Option<usize>,
}

/// What is promised for the records that go from one source to one sink.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PathOutline {
    /// The source's name.
    pub source: String,
    /// The sink's name.
    pub sink: String,
    /// The weaker of their guarantees.
    pub guarantee: Guarantee,
}

impl fmt::Display for PathOutline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}: {}", self.source, self.sink, self.guarantee)
    }
}

impl Outline {
    pub(crate) fn new(nodes: &[Node], layout: &Layout) -> Self {
        let stages = layout.stages.iter().map(|stage| StageOutline {
            steps: stage
                .nodes
                .iter()
                .filter(|&&id| !nodes[id].assists)
                .map(|&id| layout.ids[id].clone())
                .collect(),
            partitions: stage.partitions.or(nodes[stage.head()].is_pooled().then_some(1)),
        });
        let mut paths = Vec::new();
        let mut sources_behind: Vec<BTreeMap<usize, (&str, Guarantee)>> = Vec::new();
        for (id, node) in nodes.iter().enumerate() {
            let mut sources: BTreeMap<_, _> =
                node.inputs.iter().flat_map(|input| sources_behind[input.node].clone()).collect();
            match &node.role {
                Role::Source(source) => sources.extend([(id, (node.detail.as_str(), source.guarantee()))]),
                Role::Sink(sink) => paths.extend(sources.values().map(|&(source, guarantee)| PathOutline {
                    source: source.to_owned(),
                    sink: node.detail.clone(),
                    guarantee: guarantee.min(sink.guarantee()),
                })),
                _ => {}
            }
            sources_behind.push(sources);
        }
        let consumed = nodes.iter().filter(|node| node.is_consumed()).map(|node| node.detail.clone());
        Self { stages: stages.collect(), paths, consumed: consumed.collect() }
    }
}
