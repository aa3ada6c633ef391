//! The way into Tower's layers, and the way back.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use redbrook_core::Cause;
use tokio::sync::Mutex;
use tower_service::Service;

use super::{Handler, Input};

/// A handler as a Tower service, for layers to wrap. They see each message as it was received, and its outcome or the
/// handler's error.
///
/// ```
/// # use std::time::Duration;
/// # use redbrook_queue::{from_service, into_service};
/// # #[tokio::main] async fn main() {
/// let handler = from_service(
///     tower::ServiceBuilder::new()
///         .rate_limit(100, Duration::from_secs(1))
///         .service(into_service(async |text: String| println!("{text}"))),
/// );
/// # }
/// ```
pub fn into_service<I: Input, Shape>(
    handler: impl Handler<I, Shape>,
) -> impl Service<I, Response = I::Answer, Error = Cause, Future = impl Future<Output = Result<I::Answer, Cause>>>
+ Clone {
    let handler = Arc::new(handler);
    AlwaysReady(move |input| {
        let handler = Arc::clone(&handler);
        async move { handler.call(input).await }
    })
}

#[derive(Clone)]
struct AlwaysReady<F>(F);

impl<F: Fn(I) -> Call, I, Call: Future<Output = Result<T, Cause>>, T> Service<I> for AlwaysReady<F> {
    type Response = T;
    type Error = Cause;
    type Future = Call;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: I) -> Call {
        (self.0)(input)
    }
}

/// A Tower service as a handler. See [`into_service`].
///
/// Calls wait in turn until the service is ready, and that wait counts towards the consumer's timeout. A timeout drops
/// the call but cannot stop a [blocking](crate::blocking) handler inside it, so do not combine those with an order.
pub fn from_service<S: Service<I, Response = I::Answer, Error: Into<Cause>>, I: Input>(
    service: S,
) -> FromService<S> {
    // One service for all calls, since a layer such as a rate limit cannot be cloned.
    FromService(Mutex::new(service))
}

/// See [`from_service`].
pub struct FromService<S>(Mutex<S>);

impl<S: Service<I, Response = I::Answer, Error: Into<Cause>>, I: Input> Handler<I, ()> for FromService<S> {
    async fn call(&self, input: I) -> Result<I::Answer, Cause> {
        let call = {
            let mut service = self.0.lock().await;
            poll_fn(|context| service.poll_ready(context).map_err(Into::into)).await?;
            service.call(input)
        };
        call.await.map_err(Into::into)
    }
}
