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

pub use cursor::Cursor;
pub(crate) use framer::Framer;
pub use token::Token;
pub use value::decode;
pub(crate) use value::{convert, to_value};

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

/// Appends a command made of `count` arguments.
pub(crate) fn write_command<'a>(wire: &mut Vec<u8>, count: usize, args: impl IntoIterator<Item = &'a [u8]>) {
    write_header(wire, b'*', count);
    for arg in args {
        write_header(wire, b'$', arg.len());
        wire.extend_from_slice(arg);
        wire.extend_from_slice(b"\r\n");
    }
}

fn write_header(wire: &mut Vec<u8>, marker: u8, length: usize) {
    wire.push(marker);
    wire.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    wire.extend_from_slice(b"\r\n");
}
