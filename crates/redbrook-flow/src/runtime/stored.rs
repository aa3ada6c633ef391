use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{DeadLetter, Error, JobId, Result};

use super::manifest::{Manifest, Phase};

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
        let manifest =
            store.manifest(name).await?.map(|stored| Manifest::decode(name, &stored)).transpose()?;
        match manifest.filter(|manifest| manifest.phase == Phase::Ready) {
            Some(manifest) => Ok(Self { store, job: manifest.job(name), manifest }),
            None => Err(Error::failed(format!("there is no job {name} in {}", store.name()))),
        }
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
