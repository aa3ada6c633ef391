use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{DeadLetter, Error, JobId, Result, TaskId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::manifest::{Manifest, Phase};
use crate::data;
use crate::table::{EXPOSED, row_field};

/// A job as its store holds it, whether or not it is running.
pub struct StoredJob {
    store: Arc<dyn Store>,
    job: JobId,
    manifest: Manifest,
}

impl StoredJob {
    /// Finds the job of this name.
    pub async fn open(store: impl IntoStore, name: &str) -> Result<Self> {
        let store = store.into_store();
        crate::plan::check_name("a job's name", name)?;
        let manifest = ready_manifest(&*store, name).await?;
        Ok(Self { store, job: manifest.job(name), manifest })
    }

    /// The last committed value of `key` in the table that the job [exposes](crate::Table::expose) as `table`.
    ///
    /// The key must serialise as the table's own keys do: a `str` finds a `String`, and any integer finds the same
    /// number. It is one read from the store, and disturbs no worker.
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
        let stored = self.store.field(&self.job, task, table, field).await?;
        stored
            .map(|value| data::decode(&value))
            .transpose()
            .map_err(|error| error.at(format!("table {table}")))
    }

    /// Its rejected and late records: task by task, each task's oldest first.
    pub fn dead_letters(&self) -> impl Stream<Item = Result<DeadLetter>> + Send + '_ {
        let tasks = self.manifest.tasks().collect::<Vec<_>>();
        let pages = stream::try_unfold((0, None), move |(next, cursor)| {
            let task = tasks.get(next).copied();
            async move {
                let Some(task) = task else { return Ok(None) };
                let page = self.store.dead_letters(&self.job, task, cursor).await?;
                let letters = page.items.into_iter().map(move |letter| {
                    serde_json::from_slice(&letter).map_err(|cause| {
                        Error::damaged(format!("a dead letter of task {task} cannot be read: {cause}"))
                    })
                });
                Ok(Some((stream::iter(letters), (next + usize::from(page.cursor.is_none()), page.cursor))))
            }
        });
        pages.try_flatten()
    }
}

pub(super) async fn ready_manifest(store: &dyn Store, name: &str) -> Result<Manifest> {
    match Manifest::read(store, name).await? {
        Some((_, manifest)) if matches!(manifest.phase, Phase::Ready | Phase::Replacing(_)) => Ok(manifest),
        _ => Err(Error::failed(format!("there is no job {name} in {}", store.name()))),
    }
}
