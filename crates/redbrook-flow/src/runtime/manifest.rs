//! What is stored under a job's name: its plan, its tasks, and which life of the job they belong to.

use bytes::Bytes;
use redbrook_core::store::Store;
use redbrook_core::{Error, JobId, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::graph::Role;
use crate::plan::Plan;

const FORMAT: u32 = 1;

/// It is stored as JSON, so that people can read it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    pub life: u64,
    pub phase: Phase,
    /// Where the tasks that use local files run.
    pub host: String,
    version: String,
    plan: Vec<String>,
    pub stages: Vec<StageManifest>,
}

/// Tasks are made and deleted one by one, so a crash can interrupt either. Whoever comes next finishes it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Creating,
    Ready,
    Deleting,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StageManifest {
    /// The id of its first step.
    pub head: String,
    /// The kind of that step.
    pub kind: String,
    pub tasks: usize,
    /// In a source's stage, the split of each task.
    pub splits: Vec<String>,
}

impl Manifest {
    /// The stored job that this plan may run, made first if there is none.
    pub(super) async fn open(plan: &Plan, settings: &Settings, store: &dyn Store) -> Result<Self> {
        let name = &settings.name;
        let wanted = Self::new(plan, settings).await?;
        let mut reset = settings.reset;
        loop {
            let stored = store.manifest(name).await?;
            let next = match stored.as_deref().map(|stored| Self::decode(name, stored)).transpose()? {
                None => {
                    reset = false;
                    Some(wanted.clone())
                }
                Some(found) if found.phase == Phase::Deleting => {
                    found.delete_tasks(name, plan, store).await?;
                    None
                }
                Some(found) if reset => Some(Self { phase: Phase::Deleting, ..found }),
                Some(found) if found.phase == Phase::Creating => {
                    for task in found.tasks() {
                        store.create_task(&found.job(name), task).await?;
                    }
                    Some(Self { phase: Phase::Ready, ..found })
                }
                Some(found) => return found.require_same_plan(name, &wanted).map(|()| found),
            };
            // If another worker was quicker, the next round goes on from what it did.
            store.swap_manifest(name, stored, next.as_ref().map(Self::encode).transpose()?).await?;
        }
    }

    async fn new(plan: &Plan, settings: &Settings) -> Result<Self> {
        let mut stages = Vec::new();
        for stage in &plan.layout.stages {
            let node = &plan.nodes[stage.head()];
            let splits = match &node.role {
                Role::Source(source) => source.splits().await?,
                _ => Vec::new(),
            };
            let tasks = stage.partitions.unwrap_or(splits.len());
            if tasks == 0 {
                return Err(Error::invalid(format!(
                    "{} has no split; a source needs at least one",
                    node.detail
                )));
            }
            stages.push(StageManifest {
                head: plan.layout.ids[stage.head()].clone(),
                kind: node.kind.to_owned(),
                tasks,
                splits,
            });
        }
        Ok(Self {
            format: FORMAT,
            life: fastrand::u64(..),
            phase: Phase::Creating,
            host: settings.host.clone(),
            version: settings.version.clone(),
            plan: plan.lines(),
            stages,
        })
    }

    pub(super) fn job(&self, name: &str) -> JobId {
        JobId { name: name.into(), life: self.life }
    }

    /// Every task, each after those that feed it.
    pub(super) fn tasks(&self) -> impl Iterator<Item = TaskId> {
        (0..)
            .zip(&self.stages)
            .flat_map(|(stage, of)| (0..of.tasks as u32).map(move |index| TaskId { stage, index }))
    }

    pub(super) fn decode(name: &str, stored: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable =
            |cause| Error::damaged(format!("the manifest of job {name} cannot be read: {cause}"));
        match serde_json::from_slice(stored).map_err(unreadable)? {
            Versioned { format: FORMAT } => serde_json::from_slice(stored).map_err(unreadable),
            Versioned { format } => Err(Error::invalid(format!(
                "job {name} is stored in format {format}, and this build reads format {FORMAT}; use a newer Redbrook"
            ))),
        }
    }

    fn encode(&self) -> Result<Bytes> {
        serde_json::to_vec(self).map(Bytes::from).map_err(Error::failed)
    }

    async fn delete_tasks(&self, name: &str, plan: &Plan, store: &dyn Store) -> Result<()> {
        let job = self.job(name);
        store.delete_job(&job, &self.tasks().collect::<Vec<_>>()).await?;
        for node in &plan.nodes {
            if let Role::Sink(sink) = &node.role {
                sink.forget(&job).await?;
            }
        }
        Ok(())
    }

    fn require_same_plan(&self, name: &str, wanted: &Self) -> Result<()> {
        let step = self.plan.iter().zip(&wanted.plan).find(|(was, is)| was != is);
        let stage = self.stages.iter().zip(&wanted.stages).find(|(was, is)| was != is);
        let difference = match (step, stage) {
            (Some((was, is)), _) => format!("`{was}` is now `{is}`"),
            _ if self.plan.len() != wanted.plan.len() => "steps were added or removed at its end".to_owned(),
            (_, Some((was, is))) if was.splits != is.splits => {
                format!("{} had the splits {:?} and now has {:?}", is.head, was.splits, is.splits)
            }
            (_, Some((was, is))) => format!("partitions was {} and is now {}", was.tasks, is.tasks),
            _ if self.version != wanted.version => "its definition was edited".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::invalid(format!(
            "job {name} has changed since its state was stored: {difference}. Use --upgrade to carry the state over \
             by step id, or --reset to discard it and start again"
        )))
    }
}
