//! The threads on which a job's own code runs: decoding, operators and encoding.
//!
//! One batch can take any time, and cannot be interrupted. On the caller's runtime, a few such batches would stop the
//! store's connections, and with them every lease and the heartbeat. So tasks are polled on other threads. Those have no
//! timers or sockets: whatever a task spawns, opens or waits for belongs to the caller's runtime.

use std::pin::Pin;
use std::task::{Context, Poll};

use redbrook_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub(crate) struct Compute {
    caller: Handle,
    /// A caller with a single thread has asked for no others, and may have paused its clock.
    threads: Option<Runtime>,
}

impl Compute {
    /// As many threads as the current runtime has, or as `tasks` and their readers can use.
    pub(crate) fn start(tasks: usize) -> Result<Self> {
        let caller = Handle::current();
        let threads = (caller.runtime_flavor() == RuntimeFlavor::MultiThread).then(|| {
            let count = caller.metrics().num_workers().min(2 * tasks.max(1));
            Builder::new_multi_thread().worker_threads(count).thread_name("redbrook-task").build()
        });
        let failed = |cause| Error::failed(format!("cannot start the threads of the job's tasks: {cause}"));
        Ok(Self { caller, threads: threads.transpose().map_err(failed)? })
    }

    pub(crate) fn spawn<F>(&self, work: F) -> AbortOnDropHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let work = work.in_current_span();
        AbortOnDropHandle::new(match &self.threads {
            Some(threads) => {
                threads.spawn(Within { runtime: self.caller.clone(), work: Some(Box::pin(work)) })
            }
            None => self.caller.spawn(work),
        })
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        // Waiting for them is not allowed in async code, and one of them may be stuck.
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A future that takes `runtime` for the current one, wherever it is polled or dropped.
struct Within<F> {
    runtime: Handle,
    work: Option<Pin<Box<F>>>,
}

impl<F: Future> Future for Within<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self { runtime, work } = self.get_mut();
        let _entered = runtime.enter();
        work.as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(context))
    }
}

impl<F> Drop for Within<F> {
    fn drop(&mut self) {
        let _entered = self.runtime.enter();
        self.work = None;
    }
}
