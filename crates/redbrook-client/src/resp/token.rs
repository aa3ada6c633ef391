/// One element of a reply: a whole scalar, or the header of an aggregate, whose elements follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Token<'a> {
    /// Null, in any of its three spellings.
    Null,
    /// A status, such as `OK`.
    Simple(&'a [u8]),
    /// A binary-safe string.
    Bulk(&'a [u8]),
    /// Text with its format, such as `txt`.
    Verbatim {
        /// Three letters that name the format.
        format: &'a [u8],
        /// The text.
        text: &'a [u8],
    },
    /// An error, beginning with its code.
    Error(&'a [u8]),
    /// An integer.
    Integer(i64),
    /// The digits of an integer of any size.
    BigNumber(&'a [u8]),
    /// A floating-point number.
    Double(f64),
    /// True or false.
    Boolean(bool),
    /// An array of this many elements.
    Array(usize),
    /// A set of this many elements.
    Set(usize),
    /// A map of this many pairs.
    Map(usize),
    /// An out-of-band message of this many elements.
    Push(usize),
}

/// A token, or the header of the attributes that may precede one.
#[derive(Clone, Copy)]
pub(super) enum Element<'a> {
    Token(Token<'a>),
    Attributes(usize),
}

impl Element<'_> {
    /// How many of the values that follow belong to this one.
    #[inline]
    pub(super) fn children(self) -> usize {
        match self {
            Self::Token(Token::Array(length) | Token::Set(length) | Token::Push(length)) => length,
            Self::Token(Token::Map(pairs)) => pairs.saturating_mul(2),
            Self::Attributes(pairs) => pairs.saturating_mul(2).saturating_add(1),
            Self::Token(_) => 0,
        }
    }
}

/// Why the input holds no element.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    /// The first line has no end yet.
    OpenLine,
    /// A string is unfinished: the element takes this many bytes.
    Needs(usize),
    Malformed(&'static str),
}

/// Reads the element at the start of `input`, and returns it with what follows.
#[inline]
pub(super) fn element(input: &[u8]) -> Result<(Element<'_>, &[u8]), Stop> {
    let (&marker, body) = input.split_first().ok_or(Stop::OpenLine)?;
    // Nearly all of a large reply is strings and arrays, whose short lengths need no search for the line's end.
    let (length, rest) = match (marker, short_length(body)) {
        (b'$' | b'*', Some(found)) => found,
        _ => return uncommon_element(marker, input),
    };
    if marker == b'*' {
        return Ok((Element::Token(Token::Array(length)), rest));
    }
    let (string, rest) = string(input, rest, length)?;
    Ok((Element::Token(Token::Bulk(string)), rest))
}

#[inline]
fn short_length(body: &[u8]) -> Option<(usize, &[u8])> {
    let mut length = 0;
    for (index, &byte) in body.iter().enumerate().take(9) {
        if !byte.is_ascii_digit() {
            return Some((length, body[index..].strip_prefix(b"\r\n").filter(|_| index > 0)?));
        }
        length = length * 10 + usize::from(byte - b'0');
    }
    None
}

/// Takes `length` bytes and a line end from `rest`, which is the part of `input` after the string's header.
#[inline]
fn string<'a>(input: &[u8], rest: &'a [u8], length: usize) -> Result<(&'a [u8], &'a [u8]), Stop> {
    match rest.split_at_checked(length) {
        Some((string, [b'\r', b'\n', rest @ ..])) => Ok((string, rest)),
        Some((_, [_, _, ..])) => Err(Stop::Malformed("a string is longer than its stated length")),
        _ => Err(Stop::Needs(length.saturating_add(input.len() - rest.len() + 2))),
    }
}

fn uncommon_element(marker: u8, input: &[u8]) -> Result<(Element<'_>, &[u8]), Stop> {
    if !b"+-:(,#_$!=*~%>|".contains(&marker) {
        return Err(Stop::Malformed("an element starts with a byte that is no RESP type"));
    }
    let end = memchr::memchr(b'\n', input).ok_or(Stop::OpenLine)?;
    let line = input[1..end].strip_suffix(b"\r").ok_or(Stop::Malformed("a line ends without CRLF"))?;
    let mut rest = &input[end + 1..];
    let length = || parse(line, "a length is not a whole number");
    let token = match (marker, line) {
        (b'+', _) => Token::Simple(line),
        (b'-', _) => Token::Error(line),
        (b':', _) => Token::Integer(parse(line, "an integer is not a 64-bit number")?),
        (b',', _) => Token::Double(parse(line, "a double is not a number")?),
        (b'(', _) if is_integer(line) => Token::BigNumber(line),
        (b'#', b"t" | b"f") => Token::Boolean(line == b"t"),
        (b'_', b"") | (b'$' | b'*', b"-1") => Token::Null,
        (b'*', _) => Token::Array(length()?),
        (b'~', _) => Token::Set(length()?),
        (b'%', _) => Token::Map(length()?),
        (b'>', _) => Token::Push(length()?),
        (b'|', _) => return Ok((Element::Attributes(length()?), rest)),
        (b'$' | b'!' | b'=', _) => {
            let body;
            (body, rest) = string(input, rest, length()?)?;
            match (marker, body.split_at_checked(3)) {
                (b'$', _) => Token::Bulk(body),
                (b'!', _) => Token::Error(body),
                (_, Some((format, [b':', text @ ..]))) => Token::Verbatim { format, text },
                _ => return Err(Stop::Malformed("a verbatim string has no format")),
            }
        }
        _ => return Err(Stop::Malformed("a null, boolean or big number is misspelt")),
    };
    Ok((Element::Token(token), rest))
}

fn parse<T: std::str::FromStr>(line: &[u8], problem: &'static str) -> Result<T, Stop> {
    str::from_utf8(line).ok().and_then(|text| text.parse().ok()).ok_or(Stop::Malformed(problem))
}

fn is_integer(line: &[u8]) -> bool {
    let digits = line.strip_prefix(b"-").or(line.strip_prefix(b"+")).unwrap_or(line);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}
