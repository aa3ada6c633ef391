//! Takes dead letters to the new generation, where they get new ids.

use std::collections::BTreeMap;

use redbrook_core::store::{Commit, LetterId};
use redbrook_core::{JobId, Result, TaskId};

use super::Import;
use crate::shared::manifest::Manifest;
use crate::shared::replay::{self, Request};
use crate::worker::savepoint::mapping::{Mapping, Successor};

impl Import<'_> {
    /// With `keeps_replays`, the requests to replay them that are still waiting go along.
    pub(in crate::worker) async fn keep_dead_letters(
        &mut self,
        job: &JobId,
        manifest: &Manifest,
        keeps_replays: bool,
    ) -> Result<()> {
        // After a restore the mapping is the savepoint's, and these letters are the replaced generation's.
        let mapping = Mapping { old: manifest.clone(), new: self.mapping.new, is_finished: self.reads_on };
        let new = self.mapping.new.job(&job.name);
        let mut waiting =
            if keeps_replays { replay::read(self.store, &job.name).await?.1 } else { Vec::new() };
        waiting.retain(|request| request.generation == job.generation && request.outcome.is_none());
        let named =
            waiting.iter().flat_map(|request| request.letters.iter().flatten().map(|&id| (request.task, id)));
        let mut new_ids = BTreeMap::from_iter(named.map(|named| (named, None)));
        let (mut readers, mut unread) = (BTreeMap::new(), BTreeMap::<TaskId, LetterId>::new());
        for task in manifest.tasks() {
            // A split that has left a pool cannot read the letters of the others.
            if let (Some(_), Ok(Successor::Task(reader))) = (manifest.split(task), mapping.successor(task))
                && (mapping.new.is_pooled(reader) || !manifest.is_pooled(task))
            {
                readers.insert(task, reader);
            }
            let keeper = readers.get(&task).copied().unwrap_or(TaskId { stage: 0, index: 0 });
            let mut from = LetterId::default();
            while let page @ [.., (last, _)] = &self.store.dead_letters(job, task, from).await?[..] {
                from = last.next();
                let mut dead_letters: Vec<_> = page.iter().map(|(_, letter)| letter.clone()).collect();
                if !readers.contains_key(&task) {
                    dead_letters.iter_mut().try_for_each(|letter| replay::rule_out(task, letter))?;
                }
                self.commit(keeper, Commit { dead_letters, ..Commit::default() }).await?;
                if !new_ids.is_empty() {
                    let copies = self.letter_ids(&new, keeper, unread.entry(keeper).or_default()).await?;
                    for ((id, _), copy) in page.iter().zip(copies) {
                        new_ids.entry((task, *id)).and_modify(|new_id| *new_id = Some(copy));
                    }
                }
            }
        }
        let carry = |request: Request| {
            let rename =
                |ids: Vec<LetterId>| ids.into_iter().filter_map(|id| new_ids[&(request.task, id)]).collect();
            let (task, letters) = (*readers.get(&request.task)?, request.letters.map(rename));
            Some(Request { id: fastrand::u64(..), generation: new.generation, task, letters, ..request })
        };
        let carried = Vec::from_iter(waiting.into_iter().filter_map(carry));
        if carried.is_empty() {
            return Ok(());
        }
        // The old requests stay, in case this generation never becomes current.
        let add = |requests: &mut Vec<Request>| {
            requests.retain(|request| request.generation == job.generation);
            requests.extend_from_slice(&carried);
        };
        replay::edit(self.store, &job.name, add).await
    }

    /// The ids of a task's letters from `from` on, which it moves past them.
    async fn letter_ids(&self, job: &JobId, task: TaskId, from: &mut LetterId) -> Result<Vec<LetterId>> {
        let mut ids = Vec::new();
        while let page @ [.., (last, _)] = &self.store.dead_letters(job, task, *from).await?[..] {
            *from = last.next();
            ids.extend(page.iter().map(|(id, _)| *id));
        }
        Ok(ids)
    }
}
