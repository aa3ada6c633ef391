use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use redbrook_core::{Cause, Decoder, Text};
use serde::de::DeserializeOwned;

use crate::Received;

/// What a handler may take as an argument.
///
/// | Type | Is |
/// |---|---|
/// | [`Received`] | The raw message, with its id, attempt and the rest |
/// | `Bytes` | The payload |
/// | `String` | The payload, which must be UTF-8 |
/// | [`Json<T>`] | The payload, which must be JSON for a `T` |
/// | `Option<A>` | `None` for a tombstone, which the three above refuse |
/// | `(A, B)` | Both, as for the elements of a batch |
pub trait FromMessage: Sized {
    /// An error sends the message to the dead letters.
    fn from_message(message: &Received) -> Result<Self, Cause>;
}

/// A payload that is read as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

fn payload(message: &Received) -> Result<&Bytes, Cause> {
    let missing = || "it is a tombstone; let the handler take an Option to receive these".into();
    message.message().payload.as_ref().ok_or_else(missing)
}

impl FromMessage for Received {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        Ok(message.clone())
    }
}

impl FromMessage for Bytes {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        payload(message).cloned()
    }
}

impl FromMessage for String {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        Text.decode(payload(message)?)
    }
}

impl<T: DeserializeOwned> FromMessage for Json<T> {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        redbrook_core::Json.decode(payload(message)?).map(Self)
    }
}

impl<A: FromMessage> FromMessage for Option<A> {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        (!message.is_tombstone()).then(|| A::from_message(message)).transpose()
    }
}

impl<A: FromMessage, B: FromMessage> FromMessage for (A, B) {
    fn from_message(message: &Received) -> Result<Self, Cause> {
        Ok((A::from_message(message)?, B::from_message(message)?))
    }
}
