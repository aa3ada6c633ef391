//! Requests to take dead letters in again.
//!
//! They wait in the manifest of a name of their own. The task that has a letter reads it again, and the commit that
//! holds its effects also removes it. So a request can be carried out any number of times, and each letter counts once.

use std::fmt;

use bytes::Bytes;
use redbrook_core::store::{LetterId, Store};
use redbrook_core::{DeadLetter, Error, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::manifest::from_json;

/// What came of a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// The dead letters that the job took this time.
    pub replayed: u64,
    /// Those that it rejected again, or found late, before any shuffle or async step. They are back under new ids.
    pub rejected_again: u64,
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rejected_again {
            0 => write!(f, "{} replayed", self.replayed),
            again => write!(f, "{} replayed, {again} rejected again", self.replayed),
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: u64,
    #[serde(rename = "life")]
    pub generation: u64,
    pub task: TaskId,
    /// In order. `None` is all that the task has.
    pub letters: Option<Vec<LetterId>>,
    /// How many were read again, or why none could be.
    pub outcome: Option<Result<u64, String>>,
    /// How many of those became dead letters once more.
    #[serde(default)]
    pub rejected_again: u64,
}

#[derive(Serialize, Deserialize)]
struct Requests {
    format: u32,
    requests: Vec<Request>,
}

fn name_for(job: &str) -> String {
    format!("{job}.replays")
}

pub(crate) async fn read(store: &dyn Store, job: &str) -> Result<(Option<Bytes>, Vec<Request>)> {
    let stored = store.manifest(&name_for(job)).await?;
    let list =
        stored.as_deref().map(|json| from_json::<Requests>(&format!("the replays of job {job}"), json));
    Ok((stored.clone(), list.transpose()?.map(|list| list.requests).unwrap_or_default()))
}

pub(crate) async fn edit(store: &dyn Store, job: &str, edit: impl Fn(&mut Vec<Request>)) -> Result<()> {
    loop {
        let (stored, mut requests) = read(store, job).await?;
        edit(&mut requests);
        let json = (!requests.is_empty()).then(|| serde_json::to_vec(&Requests { format: 1, requests }));
        let json = json.transpose().map_err(Error::failed)?.map(Bytes::from);
        if json == stored || store.swap_manifest(&name_for(job), stored, json).await? {
            return Ok(());
        }
    }
}

/// Brings the view's requests up to date.
pub(crate) async fn look(shared: &Shared) -> Result<()> {
    let (_, mut requests) = read(&*shared.store, &shared.job.name).await?;
    requests.retain(|request| request.generation == shared.job.generation && request.outcome.is_none());
    shared.view.change_if(|view| std::mem::replace(&mut view.replays, requests) != view.replays);
    Ok(())
}

pub(crate) fn parse(task: TaskId, letter: &[u8]) -> Result<DeadLetter> {
    serde_json::from_slice(letter)
        .map_err(|cause| Error::damaged(format!("a dead letter of task {task} cannot be read: {cause}")))
}

/// For a letter that goes to a task which does not read its split.
pub(crate) fn rule_out(task: TaskId, stored: &mut Bytes) -> Result<()> {
    let mut letter = parse(task, stored)?;
    if std::mem::take(&mut letter.replayable) {
        *stored = serde_json::to_vec(&letter).map_err(Error::failed)?.into();
    }
    Ok(())
}
