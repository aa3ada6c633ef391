use std::marker::PhantomData;
use std::sync::Arc;

use redbrook_core::Cause;
use tokio_util::task::AbortOnDropHandle;

use self::sealed::BlockingFn;
use super::{FromMessage, Handler, Input, IntoOutcome, IntoOutcomes, decode_batch, merge, undecodable};
use crate::{Outcome, Received};

/// A handler that blocks or computes. It takes and returns what an async one does, and runs on Tokio's pool of
/// blocking threads, as many at once as the consumer's concurrency.
///
/// A thread cannot be interrupted. After a timeout the message is retried while the old call goes on, so an ordered
/// consumer refuses a timeout on such a handler.
///
/// ```
/// # use redbrook_queue::blocking;
/// let handler = blocking(|path: String| std::fs::remove_file(path));
/// ```
pub fn blocking<F: BlockingFn<I, Shape>, I: Input, Shape>(function: F) -> Blocking<F, Shape> {
    Blocking(Arc::new(function), PhantomData)
}

/// See [`blocking`].
pub struct Blocking<F, Shape>(Arc<F>, PhantomData<fn() -> Shape>);

impl<F: BlockingFn<I, Shape>, I: Input, Shape> Handler<I, ()> for Blocking<F, Shape> {
    const INTERRUPTIBLE: bool = false;

    async fn call(&self, input: I) -> Result<I::Answer, Cause> {
        let function = Arc::clone(&self.0);
        // Or calls that time out while every thread is taken would pile up, and run long after their verdicts.
        match AbortOnDropHandle::new(tokio::task::spawn_blocking(move || function.call(input))).await {
            Ok(answer) => answer,
            Err(error) => std::panic::resume_unwind(error.try_into_panic()?),
        }
    }
}

mod sealed {
    use super::{Cause, Input};

    pub trait BlockingFn<I: Input, Shape>: Send + Sync + 'static {
        fn call(&self, input: I) -> Result<I::Answer, Cause>;
    }
}

impl<F, A: FromMessage, R: IntoOutcome> BlockingFn<Received, fn(A) -> R> for F
where
    F: Fn(A) -> R + Send + Sync + 'static,
{
    fn call(&self, message: Received) -> Result<Outcome, Cause> {
        A::from_message(&message).map_or_else(|cause| Ok(undecodable(cause)), |a| self(a).into_outcome())
    }
}

impl<F, A: FromMessage, B: FromMessage, R: IntoOutcome> BlockingFn<Received, fn(A, B) -> R> for F
where
    F: Fn(A, B) -> R + Send + Sync + 'static,
{
    fn call(&self, message: Received) -> Result<Outcome, Cause> {
        FromMessage::from_message(&message)
            .map_or_else(|cause| Ok(undecodable(cause)), |(a, b)| self(a, b).into_outcome())
    }
}

impl<F, A: FromMessage, R: IntoOutcomes> BlockingFn<Vec<Received>, fn(A) -> R> for F
where
    F: Fn(Vec<A>) -> R + Send + Sync + 'static,
{
    fn call(&self, batch: Vec<Received>) -> Result<Vec<Outcome>, Cause> {
        let (values, rejected) = decode_batch(&batch);
        let count = values.len();
        let answer = if count == 0 { Ok(Vec::new()) } else { self(values).into_outcomes(count) };
        merge(answer, count, rejected)
    }
}
