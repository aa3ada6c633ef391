//! What can be a handler, what it can take, and what it can return.

mod answer;
mod blocking;
mod extract;
mod service;

use std::marker::PhantomData;

use redbrook_core::{Cause, Decoder};

pub use self::answer::{IntoOutcome, IntoOutcomes};
pub use self::blocking::{Blocking, blocking};
pub use self::extract::{FromMessage, Json};
pub use self::service::{FromService, from_service, into_service};
use crate::{Outcome, Received};

/// What a consumer runs. `I` is one message or a batch; `Shape` is inferred.
///
/// | Handler | For |
/// |---|---|
/// | `async \|a: A\| -> R`, `async \|a: A, b: B\| -> R` | One message. `A` and `B` are [`FromMessage`], and `R` is [`IntoOutcome`] |
/// | `async \|batch: Vec<A>\| -> R` | A batch. `R` is [`IntoOutcomes`] |
/// | [`blocking`] | The same without `async`, on a pool of threads |
/// | [`decoding`] | One message, through a [`Decoder`] |
/// | [`from_service`] | A Tower service, such as a handler inside layers |
///
/// Shared state is whatever the closure captures, and it may borrow. A message that cannot be decoded goes to the
/// dead letters at once, and the function is not called for it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "a handler looks like `async |order: Json<Order>| -> Result<(), MyError> {{ .. }}`, with the types of its arguments written out",
    note = "a function without `async` goes inside `blocking(..)`, and one that takes a `Vec` is for `run_batches`"
)]
pub trait Handler<I: Input, Shape> {
    /// Whether dropping a call ends its work.
    #[doc(hidden)]
    const INTERRUPTIBLE: bool = true;

    /// Handles `input`. What an error means is up to [`Consumer::on_error`](crate::Consumer::on_error).
    fn call(&self, input: I) -> impl Future<Output = Result<I::Answer, Cause>>;
}

/// What a [`Handler`] is called with: a [`Received`], or a `Vec` of them.
pub trait Input: sealed::Sealed + Send + 'static {
    /// An [`Outcome`], or a `Vec` with one for each message.
    type Answer: Send + 'static;
}

impl Input for Received {
    type Answer = Outcome;
}

impl Input for Vec<Received> {
    type Answer = Vec<Outcome>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Received {}
    impl Sealed for Vec<crate::Received> {}
}

impl<F: AsyncFn(A) -> R, A: FromMessage, R: IntoOutcome> Handler<Received, fn(A) -> R> for F {
    async fn call(&self, message: Received) -> Result<Outcome, Cause> {
        match A::from_message(&message) {
            Ok(a) => self(a).await.into_outcome(),
            Err(cause) => Ok(undecodable(cause)),
        }
    }
}

impl<F, A, B, R> Handler<Received, fn(A, B) -> R> for F
where
    F: AsyncFn(A, B) -> R,
    A: FromMessage,
    B: FromMessage,
    R: IntoOutcome,
{
    async fn call(&self, message: Received) -> Result<Outcome, Cause> {
        match <(A, B)>::from_message(&message) {
            Ok((a, b)) => self(a, b).await.into_outcome(),
            Err(cause) => Ok(undecodable(cause)),
        }
    }
}

impl<F: AsyncFn(Vec<A>) -> R, A: FromMessage, R: IntoOutcomes> Handler<Vec<Received>, fn(A) -> R> for F {
    async fn call(&self, batch: Vec<Received>) -> Result<Vec<Outcome>, Cause> {
        let (values, rejected) = decode_batch(&batch);
        let count = values.len();
        let answer = if count == 0 { Ok(Vec::new()) } else { self(values).await.into_outcomes(count) };
        merge(answer, count, rejected)
    }
}

/// A handler of what `decoder` makes of each payload. Its second argument is the message as it was received.
///
/// ```
/// # use redbrook_core::{Cause, Decoder};
/// # use redbrook_queue::{Received, decoding};
/// struct BigEndian;
///
/// impl Decoder<u32> for BigEndian {
///     fn decode(&self, bytes: &[u8]) -> Result<u32, Cause> {
///         Ok(u32::from_be_bytes(bytes.try_into()?))
///     }
/// }
///
/// let handler = decoding(BigEndian, async |number: u32, message: Received| {
///     println!("{} holds {number}", message.id());
/// });
/// ```
pub fn decoding<D: Decoder<T>, F: AsyncFn(T, Received) -> R, T, R: IntoOutcome>(
    decoder: D,
    function: F,
) -> Decoding<D, F, T, R> {
    Decoding { decoder, function, value: PhantomData }
}

/// See [`decoding`].
pub struct Decoding<D, F, T, R> {
    decoder: D,
    function: F,
    value: PhantomData<fn(T) -> R>,
}

impl<D: Decoder<T>, F: AsyncFn(T, Received) -> R, T, R: IntoOutcome> Handler<Received, ()>
    for Decoding<D, F, T, R>
{
    async fn call(&self, message: Received) -> Result<Outcome, Cause> {
        match self.decoder.decode(message.payload()) {
            Ok(value) => (self.function)(value, message).await.into_outcome(),
            Err(cause) => Ok(undecodable(cause)),
        }
    }
}

fn undecodable(cause: Cause) -> Outcome {
    Outcome::reject().because(format_args!("cannot decode the message: {cause}"))
}

/// The values, and the places and outcomes of the messages that gave none.
fn decode_batch<A: FromMessage>(batch: &[Received]) -> (Vec<A>, Vec<(usize, Outcome)>) {
    let (mut values, mut rejected) = (Vec::with_capacity(batch.len()), Vec::new());
    for (place, message) in batch.iter().enumerate() {
        match A::from_message(message) {
            Ok(value) => values.push(value),
            Err(cause) => rejected.push((place, undecodable(cause))),
        }
    }
    (values, rejected)
}

/// Puts `rejected` back among the outcomes of the `count` messages that were handled.
fn merge(
    answer: Result<Vec<Outcome>, Cause>,
    count: usize,
    rejected: Vec<(usize, Outcome)>,
) -> Result<Vec<Outcome>, Cause> {
    let mut outcomes = match answer {
        Ok(outcomes) => Outcome::fit(outcomes, count),
        Err(cause) if rejected.is_empty() => return Err(cause),
        Err(cause) => vec![Outcome::error(&*cause); count],
    };
    for (place, outcome) in rejected {
        outcomes.insert(place, outcome);
    }
    Ok(outcomes)
}
