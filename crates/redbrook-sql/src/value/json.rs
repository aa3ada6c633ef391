//! Reading JSON in place.
//!
//! A general parser cannot hand over a number's digits, which exact decimals and integers beyond
//! 64 bits need, and spends most of its time on fields that a job never reads.

use std::borrow::Cow;

use super::{Decimal, Fault, Record, Value, excerpt};

const MAX_DEPTH: usize = 64;

/// Reads a whole JSON text.
pub fn parse(text: &str) -> Result<Value, Fault> {
    let mut scanner = Scanner::new(text);
    let value = scanner.value()?;
    scanner.finish()?;
    Ok(value)
}

/// The next value, with a number or a string not yet converted.
pub enum Token<'a> {
    Number(&'a str),
    String(Cow<'a, str>),
    Other(Value),
}

/// A JSON number as a value: an int, a decimal if it is whole and too large for that, or else a float.
#[inline]
pub fn number(digits: &str) -> Result<Value, Fault> {
    if let Ok(int) = digits.parse() {
        return Ok(Value::Int(int));
    }
    let value = if digits.contains(['.', 'e', 'E']) {
        digits.parse().ok().and_then(|float| Value::float(float).ok())
    } else {
        Decimal::parse(digits).map(Value::Decimal)
    };
    value.ok_or_else(|| format!("the number {} is too large", excerpt(digits)))
}

/// The text between two values of an object that has been read, such as `,"shop":`.
#[derive(Debug)]
pub struct Lead {
    bytes: Box<[u8]>,
    /// Its first 16 bytes, and which of them count, to compare in one go.
    word: u128,
    mask: u128,
}

impl Lead {
    pub fn new(text: &str) -> Self {
        let (word, mask) = text
            .bytes()
            .take(16)
            .rfold((0, 0), |(word, mask), byte| (word << 8 | u128::from(byte), mask << 8 | 0xff));
        Self { bytes: text.as_bytes().into(), word, mask }
    }
}

/// A position in a JSON text. Whatever it passes over has been checked.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// For a text whose members are read by [`pass`](Self::pass), so that they count as nested.
    pub fn within_object(text: &'a str) -> Self {
        Self { text, at: 0, depth: 1 }
    }

    /// How many bytes it has passed.
    pub fn position(&self) -> usize {
        self.at
    }

    /// Passes over `lead`, if that comes next.
    #[inline(always)]
    pub fn pass(&mut self, lead: &Lead) -> Option<()> {
        let is_next = match (self.rest().first_chunk(), lead.bytes.len()) {
            (Some(next), ..=16) => (u128::from_le_bytes(*next) ^ lead.word) & lead.mask == 0,
            _ => self.rest().starts_with(&lead.bytes),
        };
        is_next.then(|| self.at += lead.bytes.len())
    }

    /// Reads a number of 1 to 18 plain digits, if one comes next.
    #[inline(always)]
    pub fn small_int(&mut self) -> Option<i64> {
        let (rest, mut number, mut count) = (self.rest(), 0_i64, 0);
        while let Some(digit @ ..=9) = rest.get(count).map(|byte| byte.wrapping_sub(b'0')) {
            (number, count) = (number.wrapping_mul(10).wrapping_add(digit.into()), count + 1);
        }
        let is_plain = (count == 1 || ((2..=18).contains(&count) && rest[0] != b'0'))
            && !matches!(rest.get(count), Some(b'.' | b'e' | b'E'));
        is_plain.then(|| self.at += count).map(|()| number)
    }

    /// Reads an object. `field` is given each name, and must read or skip its value.
    #[inline(always)]
    pub fn object(
        &mut self,
        mut field: impl FnMut(&mut Self, &str) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.expect(b'{', "an object")?;
        self.members(b'}', "`,` or `}`", |scanner| {
            let name = scanner.string()?;
            scanner.expect(b':', "`:`")?;
            field(scanner, &name)
        })
    }

    #[inline(always)]
    pub fn token(&mut self) -> Result<Token<'a>, Fault> {
        match self.peek() {
            Some(b'"') => self.string().map(Token::String),
            Some(b'-' | b'0'..=b'9') => self.digits().map(Token::Number),
            _ => self.other().map(Token::Other),
        }
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value, Fault> {
        match self.token()? {
            Token::Number(digits) => number(digits),
            Token::String(text) => Ok(Value::string(text)),
            Token::Other(value) => Ok(value),
        }
    }

    /// Passes over a value without building it.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<(), Fault> {
        match self.peek() {
            Some(b'"') => self.quoted().map(drop),
            Some(b'-' | b'0'..=b'9') => self.digits().map(drop),
            _ => self.skip_other(),
        }
    }

    /// The same, and gives its text.
    pub fn skipped(&mut self) -> Result<&'a str, Fault> {
        self.peek();
        let start = self.at;
        self.skip().map(|()| &self.text[start..self.at])
    }

    /// Checks that nothing but white space is left.
    #[inline]
    pub fn finish(mut self) -> Result<(), Fault> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("the end")))
    }

    fn skip_other(&mut self) -> Result<(), Fault> {
        match self.peek() {
            Some(b'{') => self.object(|scanner, _| scanner.skip()),
            Some(b'[') => self.list(Self::skip),
            _ => self.literal().map(drop),
        }
    }

    fn other(&mut self) -> Result<Value, Fault> {
        match self.peek() {
            Some(b'{') => {
                let mut fields = Record::default();
                self.object(|scanner, name| scanner.value().map(|value| fields.push(name.into(), value)))?;
                fields.merge_repeated_names();
                Ok(Value::object(fields))
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.list(|scanner| scanner.value().map(|item| items.push(item)))?;
                Ok(Value::List(items.into()))
            }
            _ => self.literal(),
        }
    }

    fn list(&mut self, item: impl FnMut(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        self.expect(b'[', "a list")?;
        self.members(b']', "`,` or `]`", item)
    }

    #[inline(always)]
    fn members(
        &mut self,
        close: u8,
        wanted: &str,
        mut member: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if self.depth == MAX_DEPTH {
            return Err(format!("the JSON is nested more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let mut more = self.peek() != Some(close);
        while more {
            member(self)?;
            self.peek();
            more = self.eat(b",");
        }
        self.depth -= 1;
        self.expect(close, wanted)
    }

    fn literal(&mut self) -> Result<Value, Fault> {
        let (word, value) = match self.peek() {
            Some(b't') => ("true", Value::Bool(true)),
            Some(b'f') => ("false", Value::Bool(false)),
            _ => ("null", Value::Null),
        };
        if !self.text[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(value)
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<&'a str, Fault> {
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.run_of_digits()?;
        }
        if self.eat(b".") {
            self.run_of_digits()?;
        }
        if self.eat(b"eE") {
            self.eat(b"+-");
            self.run_of_digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    #[inline(always)]
    fn run_of_digits(&mut self) -> Result<(), Fault> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>, Fault> {
        match self.quoted()? {
            (start, false) => Ok(Cow::Borrowed(&self.text[start + 1..self.at - 1])),
            (start, true) => Ok(Cow::Owned(unescape(&self.text[start + 1..self.at - 1]))),
        }
    }

    /// Passes over a string. Gives the place of its opening quote, and whether it holds escapes.
    #[inline(always)]
    fn quoted(&mut self) -> Result<(usize, bool), Fault> {
        self.expect(b'"', "a string")?;
        let start = self.at - 1;
        self.at += plain_length(self.rest());
        if self.eat(b"\"") { Ok((start, false)) } else { self.rest_of_escaped().map(|()| (start, true)) }
    }

    fn rest_of_escaped(&mut self) -> Result<(), Fault> {
        while !self.eat(b"\"") {
            self.escape()?;
            self.at += plain_length(self.rest());
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<(), Fault> {
        self.at += match self.rest() {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
            [b'\\', ..] => return Err(self.expected("a valid escape")),
            _ => return Err(self.expected("the string's closing quote")),
        };
        Ok(())
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, wanted: &str) -> Result<(), Fault> {
        if self.peek() != Some(byte) {
            return Err(self.expected(wanted));
        }
        self.at += 1;
        Ok(())
    }

    /// Passes over the very next byte if it is one of `bytes`.
    #[inline(always)]
    fn eat<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let next = self.text.as_bytes().get(self.at);
        let found = bytes.iter().any(|byte| Some(byte) == next);
        if found {
            self.at += 1;
        }
        found
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[cold]
    fn expected(&self, wanted: &str) -> Fault {
        match &self.text[self.at..] {
            "" => format!("not valid JSON: expected {wanted}, but the text ends"),
            rest => {
                format!("not valid JSON: expected {wanted} at byte {}, found {}", self.at + 1, excerpt(rest))
            }
        }
    }
}

/// The text of a string whose escapes have been checked. Half of a surrogate pair, which is left where a program has
/// cut its text, becomes U+FFFD.
fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        text += &rest[..at];
        rest = &rest[at..];
        text.push(match rest.as_bytes()[1] {
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let units = std::iter::from_fn(|| {
                    let (digits, after) = rest.strip_prefix("\\u")?.split_at(4);
                    rest = after;
                    u16::from_str_radix(digits, 16).ok()
                });
                text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
                continue;
            }
            itself => itself.into(),
        });
        rest = &rest[2..];
    }
    text + rest
}

/// How many bytes come before the first quote, backslash or control character. Tests eight at a time.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, 0x20);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::strategies::{json_value, seeded};
    use super::*;

    fn skips(text: &str) -> bool {
        let mut scanner = Scanner::new(text);
        scanner.skip().and_then(|()| scanner.finish()).is_ok()
    }

    #[test]
    fn integers_never_pass_through_floats() {
        let text = "[9007199254740993,-9223372036854775808,18446744073709551615,1.0]";
        assert_eq!(parse(text).unwrap().to_string(), text);
        assert!(parse(&"9".repeat(39)).unwrap_err().contains("too large"));
        assert!(parse("1e999").unwrap_err().contains("too large"));
    }

    #[test]
    fn deep_nesting_is_a_fault() {
        let text = "[".repeat(100_000);
        assert!(parse(&text).unwrap_err().contains("nested"));
        assert!(!skips(&text));
    }

    #[test]
    fn faults_say_where_and_what() {
        assert_eq!(parse(r#"{"a" 1}"#).unwrap_err(), r#"not valid JSON: expected `:` at byte 6, found "1}""#);
        assert!(parse(r#"{"at": "2024-05"#).unwrap_err().ends_with("closing quote, but the text ends"));
    }

    #[test]
    fn half_a_surrogate_pair_is_a_replacement_character() {
        let text = r#"{"\udc00":"\ud83d\ude00 \ud83d\u0041 \ud83d\n\ude00\\ud83d\/\ud83d"}"#;
        assert_eq!(parse(text).unwrap().to_string(), r#"{"�":"😀 �A �\n�\\ud83d/�"}"#);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn reads_what_serde_json_writes(value in json_value()) {
            for text in [serde_json::to_string(&value).unwrap(), serde_json::to_string_pretty(&value).unwrap()] {
                prop_assert_eq!(&parse(&text).unwrap(), &value);
                prop_assert!(skips(&text));
            }
        }

        #[test]
        fn agrees_with_serde_json_on_damaged_text(
            value in json_value(),
            place: prop::sample::Index,
            patch in r#"[\[\]{}",:\\u0-9e.+\- \né]{0,2}"#,
            removed in 0..3usize,
        ) {
            let mut chars: Vec<char> = serde_json::to_string(&value).unwrap().chars().collect();
            let start = place.index(chars.len());
            chars.splice(start..chars.len().min(start + removed), patch.chars());
            let text = String::from_iter(chars);
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(skips(&text), valid, "{}", text);
            prop_assert!(valid || parse(&text).is_err());
        }
    }
}
