use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// How busy an instance is. A figure that is not a finite number is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Load {
    /// The share of its processors in use, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<f64>,
    /// How long it takes to answer, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// Any other figures, such as memory or open connections.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<String, f64>,
}

impl Load {
    /// Sets the share of the processors in use, which is held between 0 and 1.
    #[must_use]
    pub fn cpu(self, share: f64) -> Self {
        Self { cpu: Some(share.clamp(0.0, 1.0)), ..self }
    }

    /// Sets how long the instance takes to answer.
    #[must_use]
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency_ms: Some(latency.as_secs_f64() * 1000.0), ..self }
    }

    /// Sets a figure of your own.
    #[must_use]
    pub fn figure(mut self, name: impl Into<String>, value: f64) -> Self {
        self.figures.insert(name.into(), value);
        self
    }

    /// A collector for [`InstanceBuilder::load`](super::InstanceBuilder::load) that gives this process's use of the
    /// processors available to it, since the call before.
    pub fn of_process() -> impl FnMut() -> Self + Send + 'static {
        let mut earlier: Option<(Instant, ProcessTime)> = None;
        move || {
            let (Ok(used), Ok(cores)) = (ProcessTime::try_now(), thread::available_parallelism()) else {
                return Self::default();
            };
            earlier.replace((Instant::now(), used)).map_or_else(Self::default, |(then, used_then)| {
                let share =
                    used.duration_since(used_then).div_duration_f64(then.elapsed()) / cores.get() as f64;
                // In whole percent, since every view fetches a load that has changed.
                Self::default().cpu((share * 100.0).round() / 100.0)
            })
        }
    }

    /// JSON has no place for the others.
    fn finite(mut self) -> Self {
        self.cpu = self.cpu.filter(|figure| figure.is_finite());
        self.latency_ms = self.latency_ms.filter(|figure| figure.is_finite());
        self.figures.retain(|_, figure| figure.is_finite());
        self
    }
}

pub(super) type Collect = Box<dyn FnMut() -> Load + Send>;

/// Calls a user's collector on a thread of its own, so that one which hangs holds up neither the heartbeats nor the
/// runtime's shutdown.
pub(super) struct Collector {
    latest: watch::Receiver<Option<(Instant, Load)>>,
    _stop_on_drop: mpsc::Sender<()>,
}

impl Collector {
    pub(super) fn start(mut collect: Collect, every: Duration) -> Result<Self> {
        let (publish, latest) = watch::channel(None);
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            loop {
                match catch_unwind(AssertUnwindSafe(&mut collect)) {
                    Ok(load) => drop(publish.send_replace(Some((Instant::now(), load.finite())))),
                    Err(_) => tracing::warn!("the load collector panicked; heartbeats go on without it"),
                }
                if stopped.recv_timeout(every) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        thread::Builder::new().name("redbrook-load".into()).spawn(work).map_err(|error| {
            Error::failed(format!("cannot start a thread for the load collector: {error}"))
        })?;
        Ok(Self { latest, _stop_on_drop: stop })
    }

    /// The last figures, unless they are too old to steer by.
    pub(super) fn latest(&self, max_age: Duration) -> Option<Load> {
        let latest = self.latest.borrow();
        latest.as_ref().filter(|(at, _)| at.elapsed() <= max_age).map(|(_, load)| load.clone())
    }
}
