//! A job whose source gains splits moves to a new generation that has a task for each, as in an upgrade, and needs no
//! permission for that. A [pool](redbrook_core::Source::is_pooled) takes them on as it runs, and needs none of this.
//!
//! The worker that notices builds the new generation. The others find theirs replaced, and follow.

use futures_util::future::select_all;
use redbrook_core::source::Extent;
use redbrook_core::{ErrorKind, Result};

use super::Generations;
use crate::graph::Role;
use crate::graph::plan::Plan;
use crate::operators::source::AnySource;
use crate::shared::Shared;
use crate::shared::manifest::{Manifest, Phase, StageManifest};
use crate::worker::savepoint::migration;

/// The sources that can gain splits, each with its stage.
fn growing(plan: &Plan) -> impl Iterator<Item = (usize, &dyn AnySource)> {
    plan.layout.stages.iter().enumerate().filter_map(|(index, stage)| match &plan.nodes[stage.head()].role {
        Role::Source(source) if source.discovery_interval().is_some() && !source.is_pooled() => {
            Some((index, &**source))
        }
        _ => None,
    })
}

/// Whether `after` is `before` with more splits for such sources, and no other change.
pub(super) fn is_growth(plan: &Plan, before: &Manifest, after: &Manifest) -> bool {
    let mut grown = before.clone();
    for (stage, _) in growing(plan) {
        if let (Some(was), Some(is)) = (grown.stages.get_mut(stage), after.stages.get(stage)) {
            extend(was, &is.splits);
        }
    }
    grown.stages != before.stages && grown.difference(after).is_none()
}

/// Adds those of `splits` that `stage` lacks, and says whether there were any.
fn extend(stage: &mut StageManifest, splits: &[String]) -> bool {
    let added: Vec<_> = splits.iter().filter(|split| !stage.splits.contains(split)).cloned().collect();
    stage.tasks += added.len();
    stage.splits.extend_from_slice(&added);
    !added.is_empty()
}

/// `wanted`, with such sources keeping the splits that are `known`, in their order. A file may have been removed, and a
/// server may not have heard of the newest partitions yet.
pub(super) fn keep_known(plan: &Plan, known: &Manifest, wanted: &Manifest) -> Manifest {
    let mut kept = wanted.clone();
    for (stage, _) in growing(plan) {
        if let (Some(was), Some(is)) = (known.stages.get(stage), kept.stages.get_mut(stage)) {
            let found = std::mem::replace(&mut is.splits, was.splits.clone());
            is.tasks = was.tasks;
            extend(is, &found);
        }
    }
    kept
}

/// A drained job is complete, and only the host of a job's local files can deliver what is owed to them.
pub(super) async fn is_possible(generations: &Generations<'_>, found: &Manifest) -> Result<bool> {
    let Generations { plan, settings, store } = *generations;
    if generations.has_files_elsewhere(found) {
        return Ok(false);
    }
    let job = found.job(&settings.name);
    for task in found.tasks().filter(|task| growing(plan).any(|(stage, _)| stage == task.stage as usize)) {
        if migration::progress(found, &store.head(&job, task).await?)?.split.ended {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Waits until a source has more splits, and gives the manifest with them.
pub(crate) async fn watch(shared: &Shared) -> Manifest {
    let watches = growing(&shared.plan).map(|(stage, source)| Box::pin(watch_one(shared, stage, source)));
    let watches: Vec<_> = watches.collect();
    if watches.is_empty() || shared.extent() != Extent::All {
        return std::future::pending().await;
    }
    select_all(watches).await.0
}

async fn watch_one(shared: &Shared, stage: usize, source: &dyn AnySource) -> Manifest {
    let mut wanted = shared.manifest.clone();
    loop {
        tokio::time::sleep(source.discovery_interval().unwrap_or_default()).await;
        let look = async {
            wanted.clone_from(&shared.manifest);
            let has_grown = extend(&mut wanted.stages[stage], &source.splits().await?);
            Result::<bool>::Ok(has_grown && is_possible(&shared.generations(), &shared.manifest).await?)
        };
        match look.await {
            Ok(true) => return wanted,
            Ok(false) => {}
            Err(error) => {
                let error = shared.settings.mask.hide(error);
                tracing::warn!("job {} cannot look for new splits now: {error}", shared.job.name);
            }
        }
    }
}

/// The generation to go on in, after a worker has left its own: one with the splits that it `found`, or that another did.
/// There is none if the job was upgraded, restored, reset or deleted meanwhile.
pub(crate) async fn next_generation(shared: &Shared, found: Option<Manifest>) -> Result<Option<Manifest>> {
    if growing(&shared.plan).next().is_none() {
        return Ok(None);
    }
    let mut found = found.map(Ok);
    loop {
        let stored = shared.persist(|| Manifest::read(&*shared.store, &shared.job.name)).await?;
        let wanted = match stored.map(|(_, stored)| stored).filter(|stored| stored.phase != Phase::Deleting) {
            Some(stored) if stored.generation == shared.job.generation => found.transpose()?,
            Some(stored) if is_growth(&shared.plan, &shared.manifest, &stored) => Some(stored),
            _ => None,
        };
        let Some(mut wanted) = wanted else { return Ok(None) };
        tracing::info!("job {} has new splits to read, and pauses to take them on", shared.job.name);
        wanted.phase = Phase::Creating;
        wanted.leftovers.clear();
        match shared.generations().grow(&wanted).await {
            // Another worker may have been quicker with another change. If not, the next round gives this error.
            Err(error) if error.kind() == ErrorKind::Invalid => found = Some(Err(error)),
            grown => return grown.map(Some),
        }
    }
}

impl Shared {
    pub(crate) fn generations(&self) -> Generations<'_> {
        Generations { plan: &self.plan, settings: &self.settings, store: &*self.store }
    }
}
