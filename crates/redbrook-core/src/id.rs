use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Error;

/// One generation of a job: its name, and a random number drawn when its state was made.
///
/// A job that is reset keeps its name and gets a new number, so nothing that the old one left behind can be
/// taken for the new one's. The number stands for one plan, too: a worker with another plan never learns it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    /// Letters, digits, `.`, `_` and `-`.
    pub name: Arc<str>,
    /// Random.
    pub generation: u64,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", self.name, self.generation)
    }
}

/// A task of a job: one split of a source stage, or one partition of a keyed stage. It prints as `stage.index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// The stage's number in the job's plan.
    pub stage: u32,
    /// The split's or the partition's number in the stage.
    pub index: u32,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.stage, self.index)
    }
}

/// Names one commit of a task. A destination keeps the marker of the last delivery that it took from each task.
///
/// It prints and parses as `epoch-nonce`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marker {
    /// Counts the task's commits from 1.
    pub epoch: u64,
    /// Random. A store that lost a commit gives its epoch to another one; this tells the two apart.
    pub nonce: u32,
}

impl Marker {
    /// What a destination holds before its first delivery.
    pub const NONE: Self = Self { epoch: 0, nonce: 0 };
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.nonce)
    }
}

impl FromStr for Marker {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.split_once('-')
            .and_then(|(epoch, nonce)| Some(Self { epoch: epoch.parse().ok()?, nonce: nonce.parse().ok()? }))
            .ok_or_else(|| Error::damaged(format!("{text:?} is not a delivery marker such as 12-345")))
    }
}
