//! The name of every key.
//!
//! Redbrook's own keys read `PREFIX:{TAG}:KIND`. A prefix holds no brace and a tag no closing one, so a name can be
//! taken apart in only one way, and the tag alone decides the cluster slot.

mod queue;

use std::fmt::{self, Write};
use std::sync::LazyLock;

use redbrook_client::key_slot;
use redbrook_core::{Error, JobId, Result, TaskId};

pub(crate) use self::queue::{GroupKeys, PartitionKeys};

pub(crate) const SLOTS: u16 = 16_384;

/// For each slot, the lowest number that is a hash tag for it. All are below 110,000.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; SLOTS.into()];
    (0..110_000u32).rev().for_each(|number| tags[usize::from(key_slot(number.to_string()))] = number);
    tags
});

/// The keys under one prefix.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a>(pub(crate) &'a str);

impl Keys<'_> {
    pub(crate) fn check(self) -> Result<()> {
        if self.0.is_empty() || self.0.contains(['{', '}']) {
            return Err(Error::invalid(format!(
                "the key prefix {:?} is empty or holds a brace, which would decide the keys' cluster slot; use one \
                 such as \"rb\"",
                self.0
            )));
        }
        Ok(())
    }

    /// Whether a key has the form of these.
    pub(crate) fn has(self, key: &str) -> bool {
        key.strip_prefix(self.0).is_some_and(|rest| rest.starts_with(":{"))
    }

    pub(crate) fn manifest(self, job: &str) -> String {
        format!("{}:{{{}}}:manifest", self.0, Escaped(job))
    }

    /// The set of the names that have a manifest.
    pub(crate) fn names(self) -> String {
        format!("{}:{{manifests}}:names", self.0)
    }

    pub(crate) fn reports(self, topic: &str) -> String {
        format!("{}:{{{}}}:notices", self.0, Escaped(topic))
    }

    pub(crate) fn workers(self, job: &JobId) -> String {
        format!("{}:{{{}}}:workers", self.0, Generation(job))
    }

    pub(crate) fn replicas(self, job: &JobId) -> String {
        format!("{}:{{{}}}:replicas", self.0, Generation(job))
    }

    pub(crate) fn bookings(self, job: &JobId, step: &str) -> String {
        format!("{}:{{{}}}:booked:{step}", self.0, Generation(job))
    }

    pub(crate) fn task(self, job: &JobId, task: TaskId) -> TaskKeys {
        TaskKeys(format!("{}:{{{}:{task}}}", self.0, Generation(job)))
    }

    /// Where a job's tasks keep the markers of their deliveries to a key of the user's, in that key's slot.
    pub(crate) fn markers(self, job: &JobId, destination: &Destination) -> String {
        format!("{}:{{{}}}:markers:{}:{}", self.0, destination.tag, Generation(job), destination.key)
    }

    /// The same for deliveries to any key of a slot.
    pub(crate) fn slot_markers(self, job: &JobId, slot: u16) -> String {
        format!("{}:{{{}}}:slot-markers:{}", self.0, SLOT_TAGS[usize::from(slot)], Generation(job))
    }

    /// The items that a job has taken from a list and not yet committed. They outlive a reset and an upgrade.
    pub(crate) fn staging(self, job: &JobId, list: &Destination) -> String {
        format!("{}:{{{}}}:staging:{}:{}", self.0, list.tag, Escaped(&job.name), list.key)
    }

    /// The consumer group that shows a job's lag. The prefix keeps it apart from the user's own groups.
    pub(crate) fn group(self, job: &JobId) -> String {
        format!("{}:{}", self.0, job.name)
    }
}

/// The keys of one task, which share a slot.
pub(crate) struct TaskKeys(String);

impl TaskKeys {
    /// The keys that exist as long as the task does, in the order in which `task.lua` expects them.
    pub(crate) fn fixed(&self) -> [String; 4] {
        [format!("{}:head", self.0), self.outbox(), self.inbox(), self.dead_letters()]
    }

    pub(crate) fn outbox(&self) -> String {
        format!("{}:outbox", self.0)
    }

    pub(crate) fn inbox(&self) -> String {
        format!("{}:inbox", self.0)
    }

    pub(crate) fn dead_letters(&self) -> String {
        format!("{}:dead", self.0)
    }

    pub(crate) fn blobs(&self) -> String {
        format!("{}:blobs", self.0)
    }

    /// Only in format 1.
    pub(crate) fn state(&self, step: &str) -> String {
        format!("{}:state:{step}", self.0)
    }
}

/// The streams of a topic: the key itself, or `key:0` to `key:N-1`.
pub(crate) fn partitions(key: &str, count: Option<usize>) -> Vec<String> {
    match count {
        Some(count) => (0..count).map(|index| format!("{key}:{index}")).collect(),
        None => vec![key.to_owned()],
    }
}

/// A key of the user's, and a hash tag that puts other keys in its slot.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) key: String,
    tag: String,
}

impl Destination {
    pub(crate) fn new(key: String) -> Self {
        let slot = key_slot(&key);
        let own_tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
        let tag = own_tag
            .into_iter()
            .chain([key.as_str()])
            .map(str::to_owned)
            // A key such as `a}b` cannot stand between braces.
            .find(|tag| !tag.is_empty() && !tag.contains('}') && key_slot(format!("{{{tag}}}")) == slot)
            .unwrap_or_else(|| SLOT_TAGS[usize::from(slot)].to_string());
        Self { key, tag }
    }
}

struct Generation<'a>(&'a JobId);

impl fmt::Display for Generation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", Escaped(&self.0.name), self.0.generation)
    }
}

/// A name in which whatever could be taken for part of a key's structure is written as `%XX`.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            ':' | '{' | '}' | '%' => write!(f, "%{:02X}", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    pub(super) const ODD: [&str; 13] =
        ["a", "", ":", "a:b", "a%3Ab", "{", "}", "{}", "{a}", "a{b}c", "a}b{c}", "{}{a}", "{{a}}"];

    fn job(name: &str) -> JobId {
        JobId { name: name.into(), generation: 7 }
    }

    #[test]
    fn markers_are_in_the_slot_of_any_key() {
        for key in ODD {
            let markers = Keys("rb").markers(&job("j"), &Destination::new(key.into()));
            assert_eq!(key_slot(&markers), key_slot(key), "{markers}");
        }
    }

    #[test]
    fn every_slot_has_its_markers() {
        assert!((0..SLOTS).all(|slot| key_slot(Keys("rb").slot_markers(&job("j"), slot)) == slot));
    }

    #[test]
    fn a_task_has_one_slot_and_no_two_keys_collide() {
        let mut seen = HashSet::new();
        let destinations = ODD.map(|key| Destination::new(key.into()));
        for (keys, job) in [Keys("rb"), Keys("rb:a")].into_iter().flat_map(|k| ODD.map(|name| (k, job(name))))
        {
            let task = keys.task(&job, TaskId { stage: 1, index: 2 });
            let of_task: Vec<_> = task.fixed().into_iter().chain(ODD.map(|step| task.state(step))).collect();
            assert!(of_task.iter().all(|key| key_slot(key) == key_slot(&of_task[0])), "{of_task:?}");
            let of_job = [keys.manifest(&job.name), keys.workers(&job), keys.replicas(&job)];
            let markers = destinations.iter().map(|destination| keys.markers(&job, destination));
            for key in of_task.into_iter().chain(of_job).chain(markers) {
                assert!(seen.insert(key.clone()), "{key} has two meanings");
            }
        }
    }
}
