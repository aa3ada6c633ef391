//! Whether two manifests are of the same job.
//!
//! Releases add, fuse and remove the steps that keep nothing, so those do not make a job another. What counts is its
//! sources, sinks, shuffles and steps with state, which of them feed which, their partitions, and its version.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::{Manifest, StepManifest};
use crate::graph::NodeId;

/// For each input of a step, the steps that count and feed it, by id and port.
type Feeders<'a> = Vec<BTreeSet<(&'a str, usize)>>;

impl Manifest {
    /// The first way in which another manifest's job differs, if it does.
    pub(crate) fn difference(&self, wanted: &Self) -> Option<String> {
        let (old, new) = (self.essentials(), wanted.essentials());
        let mut pairs = old.iter().filter_map(|(id, was)| Some((was, new.get(id)?)));
        let edited = pairs.clone().find(|((was, _), (is, _))| was.kind == is.kind && was.detail != is.detail);
        if let Some(((was, _), (is, _))) = edited {
            return Some(format!("step {} was {was} and is now {is}", is.id));
        }
        // With no version, the list of its author's steps is all that can show an edit.
        let is_unversioned = self.version.is_empty() && wanted.version.is_empty();
        if !old.keys().eq(new.keys())
            || pairs.any(|((was, was_fed), (is, is_fed))| was.kind != is.kind || was_fed != is_fed)
            || (is_unversioned && self.authors_steps() != wanted.authors_steps())
        {
            return Some("steps were added, removed or renamed".to_owned());
        }
        for was in &self.stages {
            let Some(is) = wanted.stages.iter().find(|is| is.head == was.head) else {
                return Some(format!("a shuffle before step {} was removed", was.head));
            };
            // Whether a source's splits have tasks of their own is a matter of layout.
            if was.is_pooled != is.is_pooled {
                continue;
            } else if was.splits != is.splits {
                return Some(format!(
                    "{} had the splits {:?} and now has {:?}",
                    is.head, was.splits, is.splits
                ));
            } else if was.tasks != is.tasks {
                return Some(format!("partitions was {} and is now {}", was.tasks, is.tasks));
            }
        }
        if self.version != wanted.version {
            return Some("its definition was edited".to_owned());
        }
        let (was, is) = self.revision.zip(wanted.revision).filter(|(was, is)| was != is)?;
        Some(format!("version {was} is deployed, and this is version {is}"))
    }

    /// Whether the tasks of `wanted` can run on what this one's have stored, which names steps by their places.
    pub(crate) fn is_laid_out_as(&self, wanted: &Self) -> bool {
        let mut stages = self.stages.iter().zip(&wanted.stages);
        (self.format, &self.steps) == (wanted.format, &wanted.steps)
            && stages.all(|(was, is)| (&was.steps, was.is_pooled) == (&is.steps, is.is_pooled))
    }

    /// The steps that count, by id.
    fn essentials(&self) -> BTreeMap<&str, (&StepManifest, Feeders<'_>)> {
        let heads: BTreeSet<NodeId> =
            self.stages.iter().filter_map(|stage| stage.steps.first().copied()).collect();
        let mut essentials = BTreeMap::new();
        // For each step that does not count, those behind it that do.
        let mut behind = BTreeMap::<NodeId, BTreeSet<_>>::new();
        for (node, step) in self.steps.iter().enumerate() {
            let feeders = |&(from, port): &(NodeId, usize)| match behind.get(&from) {
                Some(feeders) => feeders.clone(),
                None => self.steps.get(from).map(|from| (from.id.as_str(), port)).into_iter().collect(),
            };
            let inputs: Feeders = step.inputs.iter().map(feeders).collect();
            if step.has_state || step.kind == "sink" || heads.contains(&node) {
                essentials.insert(step.id.as_str(), (step, inputs));
            } else {
                behind.insert(node, inputs.into_iter().flatten().collect());
            }
        }
        essentials
    }

    /// The kind and the settings of each step, by id. One that only prepares records for the next shares its id.
    fn authors_steps(&self) -> BTreeMap<&str, (&str, &str)> {
        let mut steps = BTreeMap::new();
        steps.extend(self.steps.iter().map(|step| (&*step.id, (&*step.kind, &*step.detail))));
        steps
    }
}
