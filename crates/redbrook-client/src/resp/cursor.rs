use super::token::{Element, Stop, Token, element};
use crate::{Error, Result};

/// Reads a reply in place, from front to back, without allocating.
///
/// Its methods hide the differences between RESP2 and RESP3 where they can, and pass over attributes. To keep
/// a string beyond the scan without a copy, use [`Bytes::slice_ref`](bytes::Bytes::slice_ref) on the reply.
///
/// ```
/// use redbrook_client::resp::Cursor;
///
/// let mut cursor = Cursor::new(b"*2\r\n$3\r\n1-0\r\n*2\r\n$4\r\ndata\r\n$2\r\n{}\r\n");
/// assert_eq!(cursor.array()?, 2);
/// assert_eq!(cursor.bytes()?, b"1-0");
/// assert_eq!(cursor.map()?, 1);
/// cursor.skip()?;
/// assert_eq!(cursor.bytes()?, b"{}");
/// assert!(cursor.rest().is_empty());
/// # Ok::<(), redbrook_client::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    /// Starts at the beginning of a reply, or of any element in one.
    #[inline]
    pub fn new(reply: &'a [u8]) -> Self {
        Self { rest: reply }
    }

    /// The bytes not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads the next token.
    #[inline]
    pub fn token(&mut self) -> Result<Token<'a>> {
        loop {
            match self.element()? {
                Element::Token(token) => return Ok(token),
                Element::Attributes(pairs) => self.skip_values(pairs.saturating_mul(2))?,
            }
        }
    }

    /// The next token, without moving.
    #[inline]
    pub fn peek(&self) -> Result<Token<'a>> {
        { *self }.token()
    }

    /// Reads a string of any kind.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        match self.token()? {
            Token::Bulk(bytes) | Token::Simple(bytes) | Token::Verbatim { text: bytes, .. } => Ok(bytes),
            other => Err(unexpected("a string", other)),
        }
    }

    /// Reads a string, or a null.
    #[inline]
    pub fn optional_bytes(&mut self) -> Result<Option<&'a [u8]>> {
        if self.peek()? == Token::Null { self.token().map(|_| None) } else { self.bytes().map(Some) }
    }

    /// Reads an integer.
    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        match self.token()? {
            Token::Integer(integer) => Ok(integer),
            other => Err(unexpected("an integer", other)),
        }
    }

    /// Enters an array, set or push and returns its length. A null counts as empty.
    #[inline]
    pub fn array(&mut self) -> Result<usize> {
        match self.token()? {
            Token::Array(length) | Token::Set(length) | Token::Push(length) => Ok(length),
            Token::Null => Ok(0),
            other => Err(unexpected("an array", other)),
        }
    }

    /// Enters a map, or a flat array of names and values, and returns the number of pairs. A null counts as empty.
    #[inline]
    pub fn map(&mut self) -> Result<usize> {
        match self.token()? {
            Token::Map(pairs) => Ok(pairs),
            Token::Array(length) if length % 2 == 0 => Ok(length / 2),
            Token::Null => Ok(0),
            other => Err(unexpected("a map", other)),
        }
    }

    /// Passes over the next value, with all that it contains.
    #[inline]
    pub fn skip(&mut self) -> Result<()> {
        self.skip_values(1)
    }

    pub(crate) fn skip_values(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            count = (count - 1).saturating_add(self.element()?.children());
        }
        Ok(())
    }

    #[inline]
    pub(super) fn element(&mut self) -> Result<Element<'a>> {
        let (element, rest) = element(self.rest).map_err(unreadable)?;
        self.rest = rest;
        Ok(element)
    }
}

#[cold]
fn unreadable(stop: Stop) -> Error {
    match stop {
        Stop::Malformed(problem) => Error::decode(format!("the reply is malformed: {problem}")),
        Stop::OpenLine | Stop::Needs(_) => Error::decode("the reply has fewer elements than expected"),
    }
}

#[cold]
fn unexpected(wanted: &str, found: Token<'_>) -> Error {
    let found = match found {
        Token::Error(text) => return Error::server(text),
        Token::Simple(_) | Token::Bulk(_) | Token::Verbatim { .. } | Token::BigNumber(_) => "a string".into(),
        other => format!("{other:?}"),
    };
    Error::decode(format!("expected {wanted} in the reply, found {found}"))
}
