//! What is stored under a job's name: its plan, its tasks, and which generation of the job they belong to.

use std::fmt;

use bytes::Bytes;
use redbrook_core::store::Store;
use redbrook_core::{Error, JobId, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::graph::plan::{Plan, check_job_name};
use crate::graph::{Node, NodeId, Role};
use crate::operators::window::Numbering;

const FORMAT: u32 = 2;

/// It is stored as JSON, so that people can read it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    #[serde(rename = "life")]
    pub(crate) generation: u64,
    pub(crate) phase: Phase,
    /// Where the tasks that use local files run.
    pub(crate) host: String,
    pub(super) version: String,
    /// The number of the deployment that made it, if one did.
    pub(crate) revision: Option<u64>,
    /// Whether it was made by a reset, which lets sinks replace what is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_reset: bool,
    pub(crate) steps: Vec<StepManifest>,
    pub(crate) stages: Vec<StageManifest>,
    /// Other generations whose tasks may still be in the store, to be deleted.
    pub(crate) leftovers: Vec<Leftover>,
}

/// Tasks are made, copied and deleted one by one, so a crash can interrupt any of that. Whoever comes next finishes
/// it or, for a replacement, calls it off.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Creating,
    Ready,
    /// No task may start: an upgrade or a restore is building the next generation, and is listed under this name.
    Replacing(String),
    Deleting,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StepManifest {
    pub id: String,
    pub kind: String,
    pub detail: String,
    /// Steps and their ports.
    pub inputs: Vec<(NodeId, usize)>,
    pub has_state: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbering: Option<Numbering>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StageManifest {
    /// The id of its first step.
    pub head: String,
    /// The kind of that step.
    pub kind: String,
    pub steps: Vec<NodeId>,
    pub tasks: usize,
    /// In a source's stage, the split of each task. A pool goes by the name of its source.
    pub splits: Vec<String>,
    /// Whether its one task reads a [pool](redbrook_core::Source::is_pooled) of splits, which are in that task's state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pooled: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Leftover {
    #[serde(rename = "life")]
    pub generation: u64,
    pub tasks: Vec<TaskId>,
}

impl Manifest {
    /// A new generation for a plan.
    pub(crate) async fn new(plan: &Plan, settings: &Settings) -> Result<Self> {
        let mut stages = Vec::new();
        for stage in &plan.layout.stages {
            let Node { role, kind, detail, .. } = &plan.nodes[stage.head()];
            let splits = match role {
                Role::Source(source) if source.is_pooled() => vec![detail.clone()],
                Role::Source(source) => source.splits().await?,
                _ => Vec::new(),
            };
            let tasks = stage.partitions.unwrap_or(splits.len());
            if tasks == 0 {
                return Err(Error::invalid(format!("{detail} has no split; a source needs at least one")));
            }
            let head = plan.layout.ids[stage.head()].clone();
            stages.push(StageManifest {
                head,
                kind: kind.to_string(),
                steps: stage.nodes.clone(),
                tasks,
                splits,
                is_pooled: plan.nodes[stage.head()].is_pooled(),
            });
        }
        let step = |(node, id): (&Node, &String)| StepManifest {
            id: id.clone(),
            kind: node.kind.to_owned(),
            detail: node.detail.clone(),
            inputs: node.inputs.iter().map(|input| (input.node, input.port)).collect(),
            // What an explode stores is only its place in a batch, and a pool only its positions.
            has_state: node.kind != "flat_map" && !node.is_pooled() && !(node.operator)().tables().is_empty(),
            numbering: node.numbering.clone(),
        };
        Ok(Self {
            format: FORMAT,
            generation: fastrand::u64(..),
            phase: Phase::Creating,
            host: settings.host.clone(),
            version: settings.version.clone(),
            revision: settings.revision,
            is_reset: settings.reset,
            steps: plan.nodes.iter().zip(&plan.layout.ids).map(step).collect(),
            stages,
            leftovers: Vec::new(),
        })
    }

    /// The manifest of a job, with its bytes for swapping it.
    pub(crate) async fn read(store: &dyn Store, name: &str) -> Result<Option<(Bytes, Self)>> {
        let Some(stored) = store.manifest(name).await? else { return Ok(None) };
        let manifest = from_json(&format!("the manifest of job {name}"), &stored)?;
        Ok(Some((stored, manifest)))
    }

    pub(crate) fn encode(&self) -> Result<Bytes> {
        serde_json::to_vec(self).map(Bytes::from).map_err(Error::failed)
    }

    pub(crate) fn in_phase(&self, phase: Phase) -> Self {
        Self { phase, ..self.clone() }
    }

    pub(crate) fn job(&self, name: &str) -> JobId {
        JobId { name: name.into(), generation: self.generation }
    }

    /// Every task, each after those that feed it.
    pub(crate) fn tasks(&self) -> std::vec::IntoIter<TaskId> {
        let stages = (0..).zip(&self.stages);
        let tasks =
            stages.flat_map(|(stage, of)| (0..of.tasks as u32).map(move |index| TaskId { stage, index }));
        tasks.collect::<Vec<_>>().into_iter()
    }

    /// The name of the split that a task reads, if it is a source's.
    pub(crate) fn split(&self, task: TaskId) -> Option<&str> {
        self.stages[task.stage as usize].splits.get(task.index as usize).map(String::as_str)
    }

    /// The most splits that a pool can have had. Each has so many numbers set aside for it.
    pub(crate) fn splits_per_pool(&self) -> u32 {
        (1 << 31) / self.stages.iter().filter(|stage| stage.is_pooled).count().max(1) as u32
    }

    fn split_numbers(&self, stage: &StageManifest) -> u32 {
        if stage.is_pooled { self.splits_per_pool() } else { stage.splits.len() as u32 }
    }

    /// The number in the whole job, which breaks ties in event time, of a task's split or of the first in its pool.
    pub(crate) fn split_number(&self, task: TaskId) -> u32 {
        let earlier = self.stages[..task.stage as usize].iter().map(|stage| self.split_numbers(stage));
        earlier.sum::<u32>() + task.index
    }

    /// The task that reads the split with this number, and the split's index if it is in a pool.
    pub(crate) fn reader_of(&self, mut number: u32) -> Option<(TaskId, Option<u32>)> {
        for (stage, of) in (0..).zip(&self.stages) {
            match number.checked_sub(self.split_numbers(of)) {
                Some(rest) => number = rest,
                None if of.is_pooled => return Some((TaskId { stage, index: 0 }, Some(number))),
                None => return Some((TaskId { stage, index: number }, None)),
            }
        }
        None
    }

    pub(crate) fn is_pooled(&self, task: TaskId) -> bool {
        self.stages[task.stage as usize].is_pooled
    }

    pub(crate) fn as_leftover(&self) -> Leftover {
        Leftover { generation: self.generation, tasks: self.tasks().collect() }
    }

    /// The step in this place of a task's stage.
    pub(crate) fn step(&self, task: TaskId, place: usize) -> Result<&StepManifest> {
        let node = self.stages.get(task.stage as usize).and_then(|stage| stage.steps.get(place));
        node.and_then(|&node| self.steps.get(node)).ok_or_else(|| crate::data::unreadable("no such step"))
    }
}

impl fmt::Display for StepManifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}({})`", self.kind, self.detail)
    }
}

/// Reads a JSON object that has a `format` field, and refuses a format that this build does not know.
pub(crate) fn from_json<T: serde::de::DeserializeOwned>(what: &str, stored: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let unreadable = |cause| Error::damaged(format!("{what} cannot be read: {cause}"));
    match serde_json::from_slice(stored).map_err(unreadable)? {
        Versioned { format: 1..=FORMAT } => serde_json::from_slice(stored).map_err(unreadable),
        Versioned { format } => Err(Error::invalid(format!(
            "{what} is stored in format {format}, and this build reads up to format {FORMAT}; use a newer Redbrook"
        ))),
    }
}

pub(crate) async fn ready_manifest(store: &dyn Store, name: &str) -> Result<Manifest> {
    find_manifest(store, name).await?.ok_or_else(|| {
        Error::failed(format!("there is no job {name} in {}; see `redbrook job list`", store.name()))
    })
}

pub(crate) async fn find_manifest(store: &dyn Store, name: &str) -> Result<Option<Manifest>> {
    check_job_name(name)?;
    let manifest = Manifest::read(store, name).await?.map(|(_, manifest)| manifest);
    Ok(manifest.filter(|manifest| matches!(manifest.phase, Phase::Ready | Phase::Replacing(_))))
}
