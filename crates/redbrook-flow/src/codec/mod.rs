//! The one encoding of what is shuffled and stored: MessagePack, with field names stated once.
//!
//! MessagePack never uses the byte `0xc1`. Here `0xc1 N v1 … vk` stands for the map from the `k` names of layout `N`
//! to those values. A batch, or a task's state, lists its [`Layouts`] once. So a struct costs two bytes beside its
//! values, and is still read by name, which lets it gain a field. Plain MessagePack is valid everywhere.

mod decoder;
mod encoder;
mod layout;
mod packed;
#[cfg(test)]
pub(crate) mod tests;
mod token;

use std::fmt;

pub(crate) use self::decoder::Decoder;
pub(crate) use self::encoder::Encoder;
pub(crate) use self::layout::Layouts;
pub use self::layout::{Layout, Names};
pub use self::packed::{Packed, Scalar};
pub(crate) use self::token::{Out, expand};

/// Introduces a value that is in a layout.
const IN_LAYOUT: u8 = 0xc1;

/// Why a value cannot be encoded or decoded. It is one word, to keep results small.
#[derive(Debug)]
pub struct CodecError(Box<Cause>);

#[derive(Debug)]
struct Cause(String);

pub(crate) type Result<T, E = CodecError> = std::result::Result<T, E>;

impl CodecError {
    #[cold]
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Cause(cause.to_string())))
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.0)
    }
}

impl std::error::Error for CodecError {}

impl serde::ser::Error for CodecError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::de::Error for CodecError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}
