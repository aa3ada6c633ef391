mod letters;
mod state;

use std::sync::Arc;

use futures_util::future::try_join_all;
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{Error, JobId, Result, TaskId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{JobStatus, report};
use crate::data;
use crate::graph::plan::check_job_name;
use crate::operators::table::rows::{EXPOSED, row_field};
use crate::shared::manifest::{Manifest, find_manifest, ready_manifest};
use crate::shared::state_reader::StateReader;
use crate::shared::tail::{self, OutputSample};
use crate::shared::view::JobView;
use crate::state::log::InStore;
use crate::worker::savepoint::migration;

pub use self::letters::{DeadLetterId, KeptLetter};
pub use self::state::StateEntry;

/// A job as its store holds it, whether or not it is running.
pub struct StoredJob {
    store: Arc<dyn Store>,
    job: JobId,
    manifest: Manifest,
    state: StateReader,
}

impl StoredJob {
    /// Finds the job of this name.
    pub async fn open(store: impl IntoStore, name: &str) -> Result<Self> {
        let store = store.into_store();
        let manifest = ready_manifest(&*store, name).await?;
        Ok(Self { store, job: manifest.job(name), manifest, state: StateReader::default() })
    }

    /// Like [`open`](Self::open), but a job that is not there is no error.
    pub async fn find(store: impl IntoStore, name: &str) -> Result<Option<Self>> {
        let store = store.into_store();
        Ok(find_manifest(&*store, name).await?.map(|manifest| Self {
            store,
            job: manifest.job(name),
            manifest,
            state: StateReader::default(),
        }))
    }

    /// The [revision](crate::Job::revision) that its state belongs to.
    #[doc(hidden)]
    pub fn revision(&self) -> Option<u64> {
        self.manifest.revision
    }

    /// The [names](redbrook_core::Source::name) of its sources.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.manifest.steps.iter().filter(|step| step.kind == "source").map(|step| &*step.detail)
    }

    /// The last committed value of `key` in the table that the job [exposes](crate::Table::expose) as `table`.
    ///
    /// The key must serialise as the table's own keys do: a `str` finds a `String`, and any integer finds the same
    /// number. It takes a few reads from the store, and disturbs no worker. Keep the `StoredJob` for the next
    /// call: it then fetches only what is new.
    pub async fn get<V: DeserializeOwned>(
        &self,
        table: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<V>> {
        let exposed = || (0..).zip(&self.manifest.stages).filter(|(_, stage)| stage.kind == EXPOSED);
        let Some((stage, of)) = exposed().find(|(_, stage)| stage.head == table) else {
            let names: Vec<_> = exposed().map(|(_, stage)| &stage.head).collect();
            return Err(Error::invalid(format!(
                "job {} exposes no table {table:?}; those that it gives to `Table::expose` are {names:?}",
                self.job.name
            )));
        };
        let field = row_field(key)?;
        let task = TaskId { stage, index: data::partition_of(field[0], of.tasks) as u32 };
        let (store, job) = (&*self.store, &self.job);
        let stored = match migration::is_due(&self.manifest) {
            true => migration::field(InStore { store, job, task }, table, field).await?,
            false => self.state.field(store, job, task, 0, &field).await?,
        };
        stored
            .map(|value| data::decode(&value))
            .transpose()
            .map_err(|error| error.at(format!("table {table}")))
    }

    /// How it stands: what its tasks have committed, and what their workers have said in the last few seconds.
    pub async fn status(&self) -> Result<JobStatus> {
        let Self { store, job, manifest, .. } = self;
        let heads = try_join_all(manifest.tasks().map(|task| store.head(job, task)));
        let (heads, (reports, _)) = tokio::try_join!(heads, report::read(&**store, job))?;
        let mut view = JobView { workers: reports.len(), ..JobView::default() };
        for (task, head) in manifest.tasks().zip(heads) {
            view.task(task).observed(&head, &migration::progress(manifest, &head)?);
        }
        view.paused = !reports.is_empty() && reports.iter().all(|report| report.paused);
        view.outages.extend((0..).zip(reports.iter().filter_map(|report| report.waiting.clone())));
        view.hear(reports);
        Ok(view.status(manifest))
    }

    /// The samples of its output from the last few seconds, oldest first. Workers take samples only while this is called
    /// at least every few seconds, starting about a second after the first call.
    pub async fn sample_output(&self) -> Result<Vec<OutputSample>> {
        tail::watch(&*self.store, &self.job).await
    }

    /// Like [`Job::delete`](crate::Job::delete), but it cannot reach the sinks, so their few markers stay, nor the
    /// sources, so their replication slots do.
    pub async fn delete(store: impl IntoStore, name: &str) -> Result<()> {
        check_job_name(name)?;
        super::delete(&*store.into_store(), name, &[]).await
    }
}
