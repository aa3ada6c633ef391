//! The control plane: deploy jobs to [`Worker`]s and look after them, through a [`ControlPlane`].
//!
//! It has no server of its own. Each job's deployment is one document in the store, which changes by compare-and-set
//! together with its audit log. Workers follow those documents.

mod advice;
mod audit;
mod changes;
mod deployment;
mod host;
mod plane;
mod replication_slots;
mod report;
mod secrets;
mod supervisor;
mod worker;

pub use self::audit::{Action, AuditEntry, AuditOutcome, Request};
pub use self::changes::{Change, Changed};
pub use self::deployment::{Definition, Version};
pub use self::plane::ControlPlane;
pub use self::report::{JobReport, JobState, KeyState, WorkerJob, WorkerReport};
pub use self::secrets::Secrets;
pub use self::worker::{Worker, WorkerMonitor};
