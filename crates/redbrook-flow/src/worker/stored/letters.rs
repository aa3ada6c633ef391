//! A stored job's dead letters.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use redbrook_core::store::LetterId;
use redbrook_core::{DeadLetter, Error, Result, TaskId};
use serde::{Serialize, Serializer};

use super::StoredJob;
use crate::shared::replay::{self, Replayed, Request};
use crate::worker::savepoint::migration;

const MOST_NAMED: usize = 1_000;
const MOST_REQUESTS: usize = 1_000;
const POLL: Duration = Duration::from_millis(100);

/// Names a dead letter, until the job is upgraded or restored. It prints and parses as `0.1-1700000000000-0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeadLetterId(TaskId, LetterId);

/// A dead letter in the store.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeptLetter {
    /// Its id.
    pub id: DeadLetterId,
    /// The record, and why it was given up.
    #[serde(flatten)]
    pub letter: DeadLetter,
}

/// For each task, the letters that are meant, in order, or `None` for all.
type Choice = BTreeMap<TaskId, Option<Vec<LetterId>>>;

impl StoredJob {
    /// Its rejected and late records: task by task, each task's oldest first, from the start or after an id. They are
    /// fetched a page at a time, as they are taken.
    pub fn dead_letters(
        &self,
        after: Option<DeadLetterId>,
    ) -> impl Stream<Item = Result<KeptLetter>> + Send + '_ {
        let tasks = self.manifest.tasks().filter(move |&task| after.is_none_or(|after| task >= after.0));
        let pages = stream::iter(tasks.map(Ok)).map_ok(move |task| {
            let from =
                after.filter(|after| after.0 == task).map_or_else(LetterId::default, |after| after.1.next());
            stream::try_unfold(from, move |from| async move {
                let page = self.store.dead_letters(&self.job, task, from).await?;
                let Some(next) = page.last().map(|(last, _)| last.next()) else { return Ok(None) };
                let letters = page.into_iter().map(move |(id, letter)| {
                    Ok(KeptLetter { id: DeadLetterId(task, id), letter: replay::parse(task, &letter)? })
                });
                Result::<_>::Ok(Some((stream::iter(letters), next)))
            })
        });
        pages.try_flatten().try_flatten()
    }

    /// Removes these dead letters for good or, with `None`, all that there are now. Says how many there were.
    pub async fn delete_dead_letters(&self, ids: Option<&[DeadLetterId]>) -> Result<u64> {
        let (store, job, mut removed) = (&self.store, &self.job, 0);
        for (task, ids) in self.choose(ids)? {
            if let Some(ids) = ids {
                removed += store.remove_dead_letters(job, task, &ids).await?;
                continue;
            }
            let mut left = store.head(job, task).await?.dead_letters as usize;
            while left > 0 {
                let page = store.dead_letters(job, task, LetterId::default()).await?;
                let ids: Vec<_> = page.iter().take(left).map(|(id, _)| *id).collect();
                removed += store.remove_dead_letters(job, task, &ids).await?;
                left = if ids.is_empty() { 0 } else { left - ids.len() };
            }
        }
        Ok(removed)
    }

    /// Has the job take in these dead letters again or, with `None`, all that are
    /// [replayable](DeadLetter::replayable). Each leaves the list, exactly once, with the commit that holds its effects.
    /// One that is rejected again comes back under a new id.
    ///
    /// It gives their numbers, or `None` if the job's workers have not done it within `patience`. They still will, and so
    /// will the next run if there is none now.
    pub async fn replay(&self, ids: Option<&[DeadLetterId]>, patience: Duration) -> Result<Option<Replayed>> {
        let (store, name) = (&*self.store, &*self.job.name);
        let mut requests = Vec::new();
        for (task, letters) in self.choose(ids)? {
            if self.check_replay(task, letters.as_deref()).await? {
                requests.push(Request {
                    id: fastrand::u64(..),
                    generation: self.job.generation,
                    task,
                    letters,
                    outcome: None,
                    rejected_again: 0,
                });
            }
        }
        let is_own = |request: &Request| requests.iter().any(|own| own.id == request.id);
        let add = |all: &mut Vec<Request>| {
            all.retain(|other| other.generation == self.job.generation && !is_own(other));
            if all.len() >= MOST_REQUESTS {
                all.retain(|other| other.outcome.is_none());
            }
            all.extend(requests.iter().take(MOST_REQUESTS.saturating_sub(all.len())).cloned());
        };
        replay::edit(store, name, add).await?;
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let own: Vec<_> = replay::read(store, name).await?.1.into_iter().filter(is_own).collect();
            if own.len() < requests.len() {
                return Err(Error::failed(format!(
                    "job {name} has too many replays waiting, or was replaced; try again"
                )));
            }
            let rejected_again = own.iter().map(|request| request.rejected_again).sum();
            if let Some(outcomes) = own.into_iter().map(|request| request.outcome).collect::<Option<Vec<_>>>()
            {
                replay::edit(store, name, |all| all.retain(|other| !is_own(other))).await?;
                let read = outcomes.into_iter().sum::<Result<u64, String>>().map_err(Error::failed)?;
                return Ok(Some(Replayed { replayed: read.saturating_sub(rejected_again), rejected_again }));
            }
            if tokio::time::Instant::now() >= deadline {
                return Ok(None);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Says whether the task may have anything to replay.
    async fn check_replay(&self, task: TaskId, ids: Option<&[LetterId]>) -> Result<bool> {
        for &id in ids.unwrap_or_default() {
            let page = self.store.dead_letters(&self.job, task, id).await?;
            let (named, letter) = (DeadLetterId(task, id), page.first().filter(|(found, _)| *found == id));
            let (_, letter) = letter.ok_or_else(|| self.no_letter(named))?;
            if !replay::parse(task, letter)?.replayable {
                return Err(Error::failed(format!(
                    "dead letter {named} cannot be replayed: it was late, or had passed a fork or a shuffle, or its \
                     source cannot read it again; send its record to the source instead"
                )));
            }
        }
        let head = self.store.head(&self.job, task).await?;
        match self.manifest.split(task).filter(|_| head.dead_letters > 0) {
            Some(split) if migration::progress(&self.manifest, &head)?.split.ended => {
                Err(Error::failed(format!(
                    "job {} has read {split} to its end, and can take nothing more from it; if it reads on after a drain, run \
                 it with --catch-up and then replay; otherwise a reset reads its input again, and discards its dead letters",
                    self.job.name
                )))
            }
            split => Ok(split.is_some()),
        }
    }

    fn choose(&self, ids: Option<&[DeadLetterId]>) -> Result<Choice> {
        let Some(ids) = ids else { return Ok(self.manifest.tasks().map(|task| (task, None)).collect()) };
        if ids.len() > MOST_NAMED {
            return Err(Error::invalid(format!(
                "name at most {MOST_NAMED} dead letters at a time, or none for all"
            )));
        }
        let (mut choice, mut ids) = (Choice::new(), ids.to_vec());
        ids.sort();
        ids.dedup();
        for id @ DeadLetterId(task, letter) in ids {
            self.manifest.tasks().find(|known| *known == task).ok_or_else(|| self.no_letter(id))?;
            choice.entry(task).or_default().get_or_insert_default().push(letter);
        }
        Ok(choice)
    }

    fn no_letter(&self, id: DeadLetterId) -> Error {
        Error::failed(format!(
            "job {} has no dead letter {id}; list them again, as an upgrade gives new ids",
            self.job.name
        ))
    }
}

impl fmt::Display for DeadLetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl FromStr for DeadLetterId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [stage, index, major, minor] = *text.split(['.', '-']).collect::<Vec<_>>() else {
                return None;
            };
            let task = TaskId { stage: stage.parse().ok()?, index: index.parse().ok()? };
            Some(Self(task, LetterId(major.parse().ok()?, minor.parse().ok()?)))
        };
        parse().ok_or_else(|| {
            Error::invalid(format!("{text:?} is not the id of a dead letter, such as 0.0-12-0"))
        })
    }
}

impl Serialize for DeadLetterId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
