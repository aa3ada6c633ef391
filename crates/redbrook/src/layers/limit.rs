use std::collections::BTreeMap;
use std::marker::PhantomData;

use redbrook_core::{Cause, Result};
use redbrook_queue::{Handler, Input, Outcome, Received};
use redbrook_services::limit::Limiter;

use super::patiently;

/// Has each message wait for a permit before `handler` gets it, alone or in a batch.
///
/// All messages share the key `""`, unless [`by`](Limited::by) gives them others.
pub fn limited<H: Handler<I, Shape>, I: Input, Shape>(limiter: Limiter, handler: H) -> Limited<H, Shape> {
    Limited { limiter, key: Box::new(|_| String::new()), handler, shape: PhantomData }
}

/// See [`limited`].
#[must_use]
pub struct Limited<H, Shape> {
    limiter: Limiter,
    key: Box<dyn Fn(&Received) -> String + Send + Sync>,
    handler: H,
    shape: PhantomData<fn() -> Shape>,
}

impl<H, Shape> Limited<H, Shape> {
    /// Applies the limit to each key by itself, such as a tenant.
    pub fn by(self, key: impl Fn(&Received) -> String + Send + Sync + 'static) -> Self {
        Self { key: Box::new(key), ..self }
    }
}

/// Takes more permits than the limit gives at once in several goes.
async fn acquire(limiter: &Limiter, key: &str, mut permits: u32) -> Result<()> {
    while permits > 0 {
        let part = permits.min(limiter.capacity());
        patiently(|| limiter.acquire_many(key, part)).await?;
        permits -= part;
    }
    Ok(())
}

impl<H: Handler<Received, Shape>, Shape> Handler<Received, ()> for Limited<H, Shape> {
    const INTERRUPTIBLE: bool = H::INTERRUPTIBLE;

    async fn call(&self, message: Received) -> Result<Outcome, Cause> {
        acquire(&self.limiter, &(self.key)(&message), 1).await?;
        self.handler.call(message).await
    }
}

impl<H: Handler<Vec<Received>, Shape>, Shape> Handler<Vec<Received>, ()> for Limited<H, Shape> {
    const INTERRUPTIBLE: bool = H::INTERRUPTIBLE;

    async fn call(&self, batch: Vec<Received>) -> Result<Vec<Outcome>, Cause> {
        let mut permits = BTreeMap::<String, u32>::new();
        for message in &batch {
            *permits.entry((self.key)(message)).or_default() += 1;
        }
        for (key, permits) in permits {
            acquire(&self.limiter, &key, permits).await?;
        }
        self.handler.call(batch).await
    }
}
