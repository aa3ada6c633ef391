use std::path::PathBuf;
use std::time::Duration;

use redbrook_core::source::Extent;
use redbrook_core::{DeadLetter, Mask};

use super::Clock;
use super::manifest::Manifest;
use crate::budget::MemoryBudget;
use crate::operators::contract::OnError;
use crate::state::log::Limits;

type Observer = Box<dyn Fn(&DeadLetter) + Send + Sync>;

/// Where a savepoint to restore is.
pub(crate) enum Origin {
    Named(String),
    File(PathBuf),
}

/// Everything about a job but its streams. [`Job`](crate::Job) documents each.
pub(crate) struct Settings {
    pub name: String,
    pub version: String,
    pub partitions: usize,
    pub source_order: bool,
    pub on_error: OnError,
    pub on_dead_letter: Option<Observer>,
    pub extent: Extent,
    pub reads_on: bool,
    pub reset: bool,
    pub upgrade: bool,
    pub restore: Option<Origin>,
    pub memory: MemoryBudget,
    pub lease: Duration,
    pub commit_interval: Duration,
    pub batch_size: usize,
    pub log_bytes: Option<usize>,
    pub stop_timeout: Duration,
    pub host: String,
    pub clock: Clock,
    pub revision: Option<u64>,
    pub paused: bool,
    pub mask: Mask,
}

impl Settings {
    /// When the tasks of this generation of the job compact their state.
    pub(crate) fn log_limits(&self, manifest: &Manifest) -> Limits {
        let keyed = manifest.stages.iter().filter(|stage| stage.splits.is_empty() && stage.kind != "sink");
        // A task keeps its log in memory until it is flushed.
        let share = self.memory.bytes() / 4 / keyed.map(|stage| stage.tasks).sum::<usize>().max(1);
        self.log_bytes.map_or_else(|| Limits::within(share), Limits::scaled_to)
    }

    pub(crate) fn new(name: String) -> Self {
        Self {
            name,
            version: String::new(),
            partitions: 8,
            source_order: true,
            on_error: OnError::default(),
            on_dead_letter: None,
            extent: Extent::default(),
            reads_on: false,
            reset: false,
            upgrade: false,
            restore: None,
            memory: MemoryBudget::default(),
            lease: Duration::from_secs(10),
            commit_interval: Duration::from_millis(100),
            batch_size: 1024,
            log_bytes: None,
            stop_timeout: Duration::from_secs(10),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            clock: Clock::default(),
            revision: None,
            paused: false,
            mask: Mask::default(),
        }
    }
}
