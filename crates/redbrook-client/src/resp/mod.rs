//! Replies as the server sent them, in RESP2 or RESP3.
//!
//! [`Client::call_raw`](crate::Client::call_raw) returns a reply's bytes. Scan them in place with a [`Cursor`],
//! or turn them into a Rust value with [`decode`].

mod cursor;
mod framer;
#[cfg(test)]
mod tests;
mod token;
mod value;
mod wire;

pub use cursor::Cursor;
pub(crate) use framer::Framer;
pub use token::Token;
pub use value::decode;
pub(crate) use value::{convert, to_value};
pub(crate) use wire::Wire;

use crate::Error;

/// The server's error, if that is what the reply is.
pub(crate) fn error_in(reply: &[u8]) -> Option<Error> {
    match Cursor::new(reply).token() {
        Ok(Token::Error(text)) => Some(Error::server(text)),
        _ => None,
    }
}

pub(crate) fn is_push(frame: &[u8]) -> bool {
    matches!(frame.first(), Some(b'>' | b'|')) && matches!(Cursor::new(frame).token(), Ok(Token::Push(_)))
}
