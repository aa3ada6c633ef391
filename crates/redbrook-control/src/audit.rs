//! Who did what to a job, and how it came out.

use std::fmt;

use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

/// Something that is done to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the method of `ControlPlane` with that name")]
pub enum Action {
    Submit,
    Pause,
    Resume,
    Stop,
    Upgrade,
    Rollback,
    Rescale,
    Delete,
    Replay,
    DeleteDeadLetters,
    /// A worker ran it. Only failures are logged, and one that repeats only once.
    Run,
}

/// What an [authorisation hook](crate::ControlPlane::authorize) is asked about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Who asks.
    pub actor: &'a str,
    /// For what.
    pub action: Action,
    /// The job's name.
    pub job: &'a str,
}

/// A line of a job's audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When, by the clock of whoever wrote it.
    pub at: Timestamp,
    /// Who.
    pub actor: String,
    /// What.
    pub action: Action,
    /// How it came out.
    pub outcome: AuditOutcome,
    /// What came of it, or why nothing did.
    pub detail: String,
}

/// How an action came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditOutcome {
    /// It was done.
    Done,
    /// The authorisation hook did not allow it.
    Refused,
    /// It could not be done.
    Failed,
}

impl AuditEntry {
    pub(crate) fn new(actor: &str, action: Action, outcome: AuditOutcome, detail: impl fmt::Display) -> Self {
        const LONGEST_DETAIL: usize = 2_000;
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(LONGEST_DETAIL));
        Self { at: Timestamp::now(), actor: actor.into(), action, outcome, detail }
    }
}

/// Each prints as it serialises.
macro_rules! display_as_serialised {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialised!(Action, AuditOutcome, crate::JobState);
