//! The parts of an application, which start in one order and stop in the reverse.

use std::collections::HashMap;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redbrook_core::{Error, Result};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// In the order of starting. Each may use those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Listeners,
    Tasks,
    Jobs,
    Consumers,
    Http,
    Registration,
}

/// Tells a [task](super::App::task) that it is its turn to stop.
#[derive(Clone, Debug)]
pub struct Stop(pub(super) CancellationToken);

impl Stop {
    /// Waits until the task should end.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Whether the task should end.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

type Work = BoxFuture<'static, Result<()>>;

/// A part that has not started.
pub(super) struct Part {
    pub(super) step: Step,
    name: String,
    stop: Stop,
    start: BoxFuture<'static, Result<Work>>,
}

impl Part {
    /// The future that `start` makes is awaited before the next part starts, and gives the work that goes on.
    pub(super) fn new<S, W>(step: Step, name: String, start: impl FnOnce(Stop) -> S) -> Self
    where
        S: Future<Output = Result<W>> + Send + 'static,
        W: Future<Output = Result<()>> + Send + 'static,
    {
        let stop = Stop(CancellationToken::new());
        let start = start(stop.clone()).map(|work| work.map(FutureExt::boxed)).boxed();
        Self { step, name, stop, start }
    }
}

/// The parts that run. Dropping it ends them as a crash would.
#[derive(Default)]
pub(super) struct Running {
    tasks: JoinSet<Result<()>>,
    parts: HashMap<Id, Started>,
    /// The first, which is likely the cause of any others. All are logged.
    failure: Option<Error>,
}

struct Started {
    step: Step,
    name: String,
    stop: Stop,
    task: AbortHandle,
}

impl Running {
    /// Returns whether it started.
    pub(super) async fn start(&mut self, Part { step, name, stop, start }: Part) -> bool {
        match start.await {
            Ok(work) => {
                let task = self.tasks.spawn(work);
                self.parts.insert(task.id(), Started { step, name, stop, task });
            }
            Err(error) => self.fail(error.at(name)),
        }
        self.failure.is_none()
    }

    /// Waits until a part fails. One that ends well, as a job with a finite source does, is no reason to stop.
    pub(super) async fn until_failure(&mut self) {
        while self.failure.is_none() {
            if !self.reap().await {
                return pending().await;
            }
        }
    }

    /// Stops the parts of one step together. Those that take longer than `limit` are dropped.
    pub(super) async fn stop(&mut self, step: Step, limit: Duration) {
        self.parts.values().filter(|part| part.step == step).for_each(|part| part.stop.0.cancel());
        let stopped =
            async { while self.parts.values().any(|part| part.step == step) && self.reap().await {} };
        if timeout(limit, stopped).await.is_err() {
            for (_, part) in self.parts.extract_if(|_, part| part.step == step).collect::<Vec<_>>() {
                part.task.abort();
                self.fail(Error::failed(format!(
                    "{} did not stop within {limit:?}, and was cut short; see the setting shutdown.timeout",
                    part.name
                )));
            }
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        tracing::error!("{error}");
        self.failure.get_or_insert(error);
    }

    pub(super) fn outcome(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Waits for any part to end. Returns false if none runs.
    async fn reap(&mut self) -> bool {
        let (id, outcome) = match self.tasks.join_next_with_id().await {
            None => return false,
            Some(Ok(ended)) => ended,
            Some(Err(panic)) => (panic.id(), Err(Error::failed(panic))),
        };
        if let (Some(part), Err(error)) = (self.parts.remove(&id), outcome) {
            self.fail(error.at(part.name));
        }
        true
    }
}
