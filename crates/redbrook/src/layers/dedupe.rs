use std::marker::PhantomData;

use redbrook_core::Cause;
use redbrook_queue::{Handler, Outcome, Received};
use redbrook_services::dedupe::{Claim, Deduper};

use super::patiently;

/// Acknowledges a message without calling `handler` if it has acknowledged one with the same `id` before.
///
/// An id is marked only on success, so a retry, a redelivery after a crash and a replayed dead letter all reach the
/// handler. So does every message for which `id` gives `None`.
pub fn deduped<H: Handler<Received, Shape>, Shape>(
    deduper: Deduper,
    id: impl Fn(&Received) -> Option<String> + Send + Sync + 'static,
    handler: H,
) -> Deduped<H, Shape> {
    Deduped { deduper, id: Box::new(id), handler, shape: PhantomData }
}

type Identify = dyn Fn(&Received) -> Option<String> + Send + Sync;

/// See [`deduped`].
#[must_use]
pub struct Deduped<H, Shape> {
    deduper: Deduper,
    id: Box<Identify>,
    handler: H,
    shape: PhantomData<fn() -> Shape>,
}

impl<H: Handler<Received, Shape>, Shape> Handler<Received, ()> for Deduped<H, Shape> {
    const INTERRUPTIBLE: bool = H::INTERRUPTIBLE;

    async fn call(&self, message: Received) -> Result<Outcome, Cause> {
        let Some(id) = (self.id)(&message) else { return self.handler.call(message).await };
        let deduper = &self.deduper;
        let Some(claim) = patiently(|| deduper.claim(&id)).await? else {
            tracing::debug!(topic = message.topic(), id = message.id(), "a duplicate of {id:?} is skipped");
            return Ok(Outcome::ack());
        };
        let outcome = self.handler.call(message).await?;
        Ok(if outcome.is_later() { conclude_later(claim, outcome) } else { conclude(claim, outcome).await })
    }
}

async fn conclude(claim: Claim, outcome: Outcome) -> Outcome {
    if outcome.is_ack() {
        claim.mark().await;
    }
    outcome
}

/// Waiting in the call would keep the place that the handler has given up for the next message.
fn conclude_later(claim: Claim, outcome: Outcome) -> Outcome {
    let (later, mut settler) = Outcome::later();
    tokio::spawn(async move {
        tokio::select! {
                   outcome = outcome.settled() => {
        settler.settle(conclude(claim, outcome).await);
        }
                   () = settler.abandoned() => {}
               }
    });
    later
}
