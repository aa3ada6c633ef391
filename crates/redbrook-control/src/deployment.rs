//! The document that says what should run under a job's name.

use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::Store;
use redbrook_core::{Error, Result, Timestamp};
use redbrook_flow::check_job_name;
use serde::{Deserialize, Serialize};

use crate::{Action, AuditEntry, Changed};

const FORMAT: u32 = 1;
pub(crate) const SUFFIX: &str = ".deployment";
/// The board on which a changed deployment gets a new notice, so that workers need not read the others.
pub(crate) const BELLS: &str = "deployments";
const BELL_LIFE: Duration = Duration::from_secs(60);

const VERSIONS_KEPT: usize = 20;
const AUDIT_KEPT: usize = 500;
const ANSWERS_KEPT: usize = 10;

/// What a job is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Definition {
    /// The text of a job file, with its variables and secrets not filled in.
    File(String),
    /// The name under which workers have [registered](crate::Worker::program) a job written in Rust.
    Program(String),
}

/// One version of a submitted job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// They count from 1.
    pub number: u64,
    /// What runs.
    pub definition: Definition,
    /// The number of partitions that a rescale has set, in place of the job's own.
    pub partitions: Option<usize>,
    /// What made it.
    pub action: Action,
    /// Who did.
    pub actor: String,
    /// When.
    pub at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wanted {
    Running,
    Paused,
    Stopped,
}

/// A change that takes a worker to make, since only a worker can build the job.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub id: u64,
    /// For a deletion, the present version.
    pub version: Version,
    pub drops_state: bool,
    pub is_dry_run: bool,
    /// The worker that is making it. Once that is gone, another starts over.
    pub claimed_by: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deployment {
    format: u32,
    /// `None` for a job that is deleted or was never submitted. It keeps its audit log.
    pub wanted: Option<Wanted>,
    /// The last is the one that runs.
    pub versions: Vec<Version>,
    pub order: Option<Order>,
    /// How the last orders came out.
    pub answers: Vec<(u64, Result<Changed, String>)>,
    pub audit: Vec<AuditEntry>,
    /// Random, and new with each edit.
    edit: u64,
}

impl Default for Deployment {
    fn default() -> Self {
        let (versions, answers, audit) = Default::default();
        Self { format: FORMAT, wanted: None, versions, order: None, answers, audit, edit: 0 }
    }
}

impl Deployment {
    pub(crate) async fn read(store: &dyn Store, job: &str) -> Result<Self> {
        Self::read_with_bytes(store, job).await.map(|(_, deployment)| deployment)
    }

    async fn read_with_bytes(store: &dyn Store, job: &str) -> Result<(Option<Bytes>, Self)> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        check_job_name(job)?;
        let Some(json) = store.manifest(&format!("{job}{SUFFIX}")).await? else {
            return Ok((None, Self::default()));
        };
        let unreadable =
            |cause| Error::damaged(format!("the deployment of job {job} cannot be read: {cause}"));
        match serde_json::from_slice(&json).map_err(unreadable)? {
            Versioned { format: FORMAT } => {
                Ok((Some(json.clone()), serde_json::from_slice(&json).map_err(unreadable)?))
            }
            Versioned { format } => Err(Error::invalid(format!(
                "the deployment of job {job} is stored in format {format}, and this build reads format {FORMAT}; use a \
                 newer Redbrook"
            ))),
        }
    }

    /// Stores what `edit` makes of the document, unless it fails. It is called again whenever someone else was quicker.
    pub(crate) async fn edit<T>(
        store: &dyn Store,
        job: &str,
        edit: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let (stored, mut deployment) = Self::read_with_bytes(store, job).await?;
            let (logged, outcome) = (deployment.audit.len(), edit(&mut deployment)?);
            let new_entries = deployment.audit.get(logged..).unwrap_or_default().to_vec();
            keep_last(&mut deployment.versions, VERSIONS_KEPT);
            keep_last(&mut deployment.audit, AUDIT_KEPT);
            keep_last(&mut deployment.answers, ANSWERS_KEPT);
            deployment.edit = fastrand::u64(..);
            let json = serde_json::to_vec(&deployment).map_err(Error::failed)?;
            if store.swap_manifest(&format!("{job}{SUFFIX}"), stored, Some(json.into())).await? {
                for AuditEntry { actor, action, outcome, detail, .. } in new_entries {
                    tracing::info!(target: "redbrook::audit", job, actor, %action, %outcome, "{detail}");
                }
                // Workers also read every deployment now and then, so a bell that is lost only delays them.
                if let Err(error) =
                    store.put_report(BELLS, job, deployment.edit.to_string().into(), BELL_LIFE).await
                {
                    tracing::warn!(
                        "workers may take some seconds to notice the change to job {job}: {error}"
                    );
                }
                return Ok(outcome);
            }
        }
    }

    pub(crate) async fn log(store: &dyn Store, job: &str, entry: AuditEntry) -> Result<()> {
        let log = |deployment: &mut Self| {
            deployment.audit.push(entry.clone());
            Ok(())
        };
        Self::edit(store, job, log).await
    }

    /// The version that runs, or would if the job were not stopped.
    pub(crate) fn current(&self) -> Option<&Version> {
        self.wanted.and(self.versions.last())
    }

    pub(crate) fn require_current(&self, job: &str) -> Result<&Version> {
        self.current()
            .ok_or_else(|| Error::failed(format!("no job {job} is submitted; check the name. One that `redbrook run` started is controlled by its own process")))
    }

    /// Forgets all but the audit log.
    pub(crate) fn clear(&mut self) {
        (self.wanted, self.versions) = (None, Vec::new());
    }
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}
