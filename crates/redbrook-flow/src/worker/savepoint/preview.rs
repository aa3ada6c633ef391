//! What an upgrade would do with each part of a job's state.

use std::collections::{BTreeMap, BTreeSet};

use redbrook_core::Result;
use redbrook_core::store::Store;
use serde::{Deserialize, Serialize};

use super::mapping::{Mapping, Successor};
use super::migration;
use crate::shared::manifest::{Manifest, StepManifest};

/// One source's position or one step's state, in an [upgrade](crate::Job::preview_upgrade).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateFate {
    /// The step's id.
    pub step: String,
    /// For a source, the split whose position this is.
    pub split: Option<String>,
    /// What becomes of it.
    pub fate: Fate,
    /// The number of fields and held records that the step has in the store now.
    pub fields: u64,
}

/// What an upgrade does with some state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is carried over.
    Kept,
    /// It starts empty, or at the source's start.
    New,
    /// The new job has no place for it.
    Dropped,
}

/// The state of `event_time` is a split's watermark, which goes with its position.
fn is_shown(step: &StepManifest) -> bool {
    step.has_state && step.kind != "event_time"
}

pub(in crate::worker) async fn preview(
    store: &dyn Store,
    name: &str,
    old: Option<Manifest>,
    new: &Manifest,
) -> Result<Vec<StateFate>> {
    let mut fates = BTreeMap::<(Fate, String, Option<String>), u64>::new();
    let (mut kept_splits, mut kept_steps) = (BTreeSet::new(), BTreeSet::new());
    let mapping = old.map(|old| Mapping { old, new, is_finished: false });
    for (mapping, task) in
        mapping.iter().flat_map(|mapping| mapping.old.tasks().map(move |task| (mapping, task)))
    {
        let (successor, stage) = (mapping.successor(task)?, &mapping.old.stages[task.stage as usize]);
        let new_stage = match successor {
            Successor::None => None,
            Successor::Task(successor) => kept_splits.insert(successor).then_some(successor.stage),
            Successor::ByKey { stage, .. } => Some(stage),
        };
        let fate = |is_kept| if is_kept { Fate::Kept } else { Fate::Dropped };
        if let Some(split) = mapping.old.split(task) {
            fates.insert((fate(new_stage.is_some()), stage.head.clone(), Some(split.to_owned())), 0);
        }
        let progress = migration::progress(&mapping.old, &store.head(&mapping.old.job(name), task).await?)?;
        let steps = stage.steps.iter().map(|&step| &mapping.old.steps[step]).enumerate();
        for (place, step) in steps.filter(|(_, step)| is_shown(step)) {
            let is_kept = new_stage.is_some_and(|stage| mapping.place(task, place, stage).is_some());
            kept_steps.extend(is_kept.then_some(&step.id));
            let fields = progress.state.sizes.get(place).map_or(0, |size| size.shown());
            *fates.entry((fate(is_kept), step.id.clone(), None)).or_default() += fields;
        }
    }
    for task in new.tasks().filter(|task| !kept_splits.contains(task)) {
        let head = &new.stages[task.stage as usize].head;
        fates.extend(new.split(task).map(|split| ((Fate::New, head.clone(), Some(split.to_owned())), 0)));
    }
    let new_steps = new.steps.iter().filter(|step| is_shown(step) && !kept_steps.contains(&step.id));
    fates.extend(new_steps.map(|step| ((Fate::New, step.id.clone(), None), 0)));
    Ok(fates
        .into_iter()
        .map(|((fate, step, split), fields)| StateFate { step, split, fate, fields })
        .collect())
}
