//! The list of a job's savepoints. It is the manifest of a job name of its own, so it outlives a reset.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{Error, JobId, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::archive::{TASK, Writer, on_disk};
use super::copy::{HOLD, at_rest, copy, epochs};
use super::{PartSink, SavepointPart, listed_as};
use crate::graph::plan::check_name;
use crate::shared::manifest::{from_json, ready_manifest};

const SUFFIX: &str = ".savepoints";
/// How long a job stays on hold after whoever takes its savepoint has died.
const HOLD_TTL: Duration = Duration::from_secs(5);
const ABANDONED_AFTER: Duration = Duration::from_secs(86_400);

/// The savepoints of one job: consistent copies of its positions and state.
///
/// The job may be running. It makes no commit while one is taken, and then goes on. To go back to one, use
/// [`Job::restore`](crate::Job::restore).
pub struct Savepoints {
    store: Arc<dyn Store>,
    job: String,
}

/// A savepoint in a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Savepoint {
    /// Its name.
    pub name: String,
    /// When it was taken.
    pub taken_at: Timestamp,
    /// Its size.
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    savepoint: Savepoint,
    #[serde(rename = "life")]
    generation: u64,
    /// False while it is written or deleted.
    is_whole: bool,
}

#[derive(Serialize, Deserialize)]
struct Catalogue {
    format: u32,
    entries: Vec<Entry>,
}

impl Savepoints {
    /// Those of the job of this name.
    pub fn of(store: impl IntoStore, job: &str) -> Result<Self> {
        check_name("a job's name", job)?;
        Ok(Self { store: store.into_store(), job: job.to_owned() })
    }

    /// Takes one, and keeps it in the store under a new name.
    pub async fn take(&self, name: &str) -> Result<Savepoint> {
        check_name("a savepoint's name", name)?;
        let taken_at = Timestamp::now();
        self.remove(|entry| {
            !entry.is_whole
                && (entry.savepoint.name == name || entry.savepoint.taken_at + ABANDONED_AFTER < taken_at)
        })
        .await?;
        let (generation, mut savepoint) =
            (fastrand::u64(..), Savepoint { name: name.to_owned(), taken_at, bytes: 0 });
        self.edit(|entries| {
            if entries.iter().any(|entry| entry.savepoint.name == name && entry.generation != generation) {
                let job = &self.job;
                return Err(Error::invalid(format!(
                    "job {job} has a savepoint {name}; delete it, or use another name"
                )));
            }
            entries.push(Entry { savepoint: savepoint.clone(), generation, is_whole: false });
            Ok(())
        })
        .await?;
        let written = async {
            self.write(Writer::in_store(&*self.store, archive_id(&self.job, generation)).await?).await
        };
        savepoint.bytes = match written.await {
            Ok(bytes) => bytes,
            Err(error) => return self.remove(|entry| entry.generation == generation).await.and(Err(error)),
        };
        self.edit(|entries| {
            let entry = entries.iter_mut().find(|entry| entry.generation == generation);
            let entry =
                entry.ok_or_else(|| Error::failed(format!("savepoint {name} was taken twice at once")))?;
            *entry = Entry { savepoint: savepoint.clone(), generation, is_whole: true };
            Ok(())
        })
        .await?;
        Ok(savepoint)
    }

    /// Takes one into a file, which appears only once it is whole, and gives its size.
    pub async fn export(&self, path: impl AsRef<Path>) -> Result<u64> {
        let whole = path.as_ref().to_owned();
        let partial = whole.with_added_extension("partial");
        match self.write(Writer::to_file(&partial).await?).await {
            Ok(bytes) => on_disk(&partial, |partial| std::fs::rename(partial, whole)).await.map(|()| bytes),
            Err(error) => on_disk(&partial, |partial| std::fs::remove_file(partial)).await.and(Err(error)),
        }
    }

    /// Those in the store, oldest first.
    pub async fn list(&self) -> Result<Vec<Savepoint>> {
        let (_, entries) = read(&*self.store, &self.job).await?;
        Ok(entries.into_iter().filter(|entry| entry.is_whole).map(|entry| entry.savepoint).collect())
    }

    /// Deletes one from the store.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let generation = find(&*self.store, &self.job, name).await?.generation;
        self.remove(|entry| entry.generation == generation).await
    }

    /// Deletes all but the newest `count`, and gives those that it deleted.
    pub async fn keep_last(&self, count: usize) -> Result<Vec<Savepoint>> {
        let mut old = self.list().await?;
        old.truncate(old.len().saturating_sub(count));
        self.remove(|entry| old.contains(&entry.savepoint)).await?;
        Ok(old)
    }

    async fn write(&self, mut writer: Writer<'_>) -> Result<u64> {
        let store = &*self.store;
        let manifest = ready_manifest(store, &self.job).await?;
        let job = manifest.job(&self.job);
        let write = async {
            let before = at_rest(store, &job, &manifest).await?;
            writer.put(SavepointPart::Manifest(manifest.encode()?)).await?;
            let copied = copy(store, &job, &manifest, &mut writer).await;
            if epochs(store, &job, &manifest).await? != before {
                return Err(Error::failed(format!(
                    "a worker of job {} did not hold still; try again",
                    self.job
                )));
            }
            copied
        };
        listed_as(store, &job, &format!("{HOLD}{:016x}", fastrand::u64(..)), HOLD_TTL, write).await?;
        writer.put(SavepointPart::End).await?;
        Ok(writer.bytes)
    }

    async fn remove(&self, is_doomed: impl Fn(&Entry) -> bool) -> Result<()> {
        let (_, entries) = read(&*self.store, &self.job).await?;
        for generation in
            entries.iter().filter(|entry| is_doomed(entry)).map(|entry| entry.generation).collect::<Vec<_>>()
        {
            self.edit(|entries| {
                entries
                    .iter_mut()
                    .filter(|entry| entry.generation == generation)
                    .for_each(|entry| entry.is_whole = false);
                Ok(())
            })
            .await?;
            self.store.delete_job(&archive_id(&self.job, generation), &[TASK]).await?;
            self.edit(|entries| {
                entries.retain(|entry| entry.generation != generation);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn edit(&self, edit: impl Fn(&mut Vec<Entry>) -> Result<()>) -> Result<()> {
        loop {
            let (stored, mut entries) = read(&*self.store, &self.job).await?;
            edit(&mut entries)?;
            let json = (!entries.is_empty()).then(|| serde_json::to_vec(&Catalogue { format: 1, entries }));
            let json = json.transpose().map_err(Error::failed)?.map(Bytes::from);
            if self.store.swap_manifest(&format!("{}{SUFFIX}", self.job), stored, json).await? {
                return Ok(());
            }
        }
    }
}

fn archive_id(job: &str, generation: u64) -> JobId {
    JobId { name: format!("{job}{SUFFIX}").into(), generation }
}

async fn read(store: &dyn Store, job: &str) -> Result<(Option<Bytes>, Vec<Entry>)> {
    let stored = store.manifest(&format!("{job}{SUFFIX}")).await?;
    let what = format!("the list of savepoints of job {job}");
    let catalogue: Option<Catalogue> = stored.as_deref().map(|json| from_json(&what, json)).transpose()?;
    Ok((stored, catalogue.map(|catalogue| catalogue.entries).unwrap_or_default()))
}

/// Where the parts of a savepoint are.
pub(super) async fn find(store: &dyn Store, job: &str, name: &str) -> Result<JobId> {
    let (_, mut entries) = read(store, job).await?;
    entries.retain(|entry| entry.is_whole);
    let names: Vec<_> = entries.iter().map(|entry| &entry.savepoint.name).collect();
    match entries.iter().find(|entry| entry.savepoint.name == name) {
        Some(entry) => Ok(archive_id(job, entry.generation)),
        None => Err(Error::invalid(format!("job {job} has no savepoint {name:?}; it has {names:?}"))),
    }
}
