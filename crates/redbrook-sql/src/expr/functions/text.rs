//! Text functions. Positions and lengths count characters, from 1.

use smallvec::SmallVec;
use smol_str::{SmolStr, SmolStrBuilder, StrExt};
use xxhash_rust::xxh3::xxh3_64;

use super::{Arguments, BOOL, Function, INT, TEXT, TEXTS, apply_strictly, count, lenient, list, strict};
use crate::expr::Want::{Any, Number, Text, TextOrList};
use crate::expr::size::{bounded_list, bounded_text, check_size};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    strict("length len char_length character_length", &[TextOrList], INT, |a| match a.value(0) {
        Value::List(items) => Ok(count(items.len())),
        _ => Ok(count(a.text(0)?.chars().count())),
    }),
    strict("octet_length strlen", &[Text], INT, |a| Ok(count(a.text(0)?.len()))),
    strict("lower lcase", &[Text], TEXT, |a| {
        let text = a.text(0)?;
        Ok(Value::String(if text.is_ascii() {
            text.to_ascii_lowercase_smolstr()
        } else {
            text.chars().map(lower).collect()
        }))
    }),
    strict("upper ucase", &[Text], TEXT, |a| Ok(Value::String(a.text(0)?.to_uppercase_smolstr()))),
    strict("initcap", &[Text], TEXT, initcap),
    strict("trim btrim", &[Text, Text], TEXT, |a| trim(a, true, true)).optional(1),
    strict("ltrim", &[Text, Text], TEXT, |a| trim(a, true, false)).optional(1),
    strict("rtrim", &[Text, Text], TEXT, |a| trim(a, false, true)).optional(1),
    strict("substr substring", &[Text, Number, Number], TEXT, substr).optional(1),
    strict("left", &[Text, Number], TEXT, |a| {
        let (text, n) = (a.text(0)?, a.int(1)?);
        Ok(slice(text, 0, if n < 0 { length(text) + n } else { n }))
    }),
    strict("right", &[Text, Number], TEXT, |a| {
        let (text, n) = (a.text(0)?, a.int(1)?);
        Ok(slice(text, if n < 0 { n.saturating_neg() } else { length(text) - n }, i64::MAX))
    }),
    strict("replace", &[Text, Text, Text], TEXT, replace),
    strict("translate", &[Text, Text, Text], TEXT, translate),
    strict("reverse", &[Text], TEXT, |a| Ok(Value::String(a.text(0)?.chars().rev().collect()))),
    strict("repeat", &[Text, Number], TEXT, |a| {
        let (text, times) = (a.text(0)?, usize::try_from(a.int(1)?).unwrap_or(0));
        check_size(text.len().saturating_mul(times))?;
        Ok(Value::string(text.repeat(times)))
    }),
    strict("lpad", &[Text, Number, Text], TEXT, |a| pad(a, true)).optional(1),
    strict("rpad", &[Text, Number, Text], TEXT, |a| pad(a, false)).optional(1),
    strict("strpos instr", &[Text, Text], INT, |a| {
        let text = a.text(0)?;
        Ok(Value::Int(text.find(a.text(1)?).map_or(0, |at| length(&text[..at]) + 1)))
    }),
    strict("starts_with prefix", &[Text, Text], BOOL, |a| {
        Ok(Value::Bool(a.text(0)?.starts_with(a.text(1)?)))
    }),
    strict("ends_with suffix", &[Text, Text], BOOL, |a| Ok(Value::Bool(a.text(0)?.ends_with(a.text(1)?)))),
    lenient("contains", &[TextOrList, Any], BOOL, |a| match a.0 {
        [Value::List(_), _] => list::contains(a),
        [Value::Null, _] | [_, Value::Null] => Ok(Value::Null),
        _ => Ok(Value::Bool(a.text(0)?.contains(a.text(1)?))),
    }),
    strict("split_part", &[Text, Text, Number], TEXT, split_part),
    lenient("string_split str_split split string_to_array", &[Text, Text], TEXTS, |a| match a.0 {
        [Value::Null, _] => Ok(Value::Null),
        [_, Value::Null] => Ok(Value::list([Value::string(a.text(0)?)])),
        _ => bounded_list(split(a.text(0)?, a.text(1)?).map(Value::string)),
    }),
    lenient("concat", &[Any], TEXT, |a| concat(a.0.iter().copied(), "")).variadic(),
    lenient("concat_ws", &[Text, Any], TEXT, |a| match a.value(0) {
        Value::Null => Ok(Value::Null),
        _ => concat(a.0[1..].iter().copied(), a.text(0)?),
    })
    .variadic(),
    strict("hash", &[Any], INT, |a| Ok(Value::Int((xxh3_64(a.value(0).to_text().as_bytes()) >> 1) as i64))),
    strict("ascii", &[Text], INT, |a| Ok(count(a.text(0)?.chars().next().map_or(0, |c| c as usize)))),
    strict("chr", &[Number], TEXT, |a| {
        let code = a.int(0)?;
        let c = u32::try_from(code).ok().and_then(char::from_u32);
        Ok(Value::String(SmolStr::from_iter([c.ok_or_else(|| format!("{code} is not a character's code"))?])))
    }),
];

/// `||`: joins two lists, or anything else as text.
pub(in crate::expr) fn join(operands: Vec<Typed>) -> Result<Typed, Problem> {
    let ty = match operands.iter().map(|operand| &operand.ty).collect::<Vec<_>>()[..] {
        [Type::List(_), Type::List(_)] => Type::list(Type::Any),
        [Type::List(_) | Type::Any | Type::Json, Type::List(_) | Type::Any | Type::Json] => Type::Any,
        _ => Type::String,
    };
    apply_strictly(operands, ty, |a| match a.0 {
        [Value::List(_), Value::List(_)] => list::concat(a.0.iter().copied()),
        parts => concat(parts.iter().copied(), ""),
    })
}

/// Joins the values that are not null.
pub(super) fn concat<'a>(
    parts: impl IntoIterator<Item = &'a Value>,
    separator: &str,
) -> Result<Value, Fault> {
    let (mut joined, mut bytes) = (SmolStrBuilder::new(), 0);
    for (index, part) in parts.into_iter().filter(|part| !part.is_null()).enumerate() {
        let (separator, text) = (if index == 0 { "" } else { separator }, part.to_text());
        bytes += separator.len() + text.len();
        check_size(bytes)?;
        joined.push_str(separator);
        joined.push_str(&text);
    }
    Ok(Value::String(joined.finish()))
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from `start` up to `end`, counted from 0. What lies outside the text is left out.
pub(super) fn slice(text: &str, start: i64, end: i64) -> Value {
    let byte = |chars: i64| text.char_indices().nth(chars.max(0) as usize).map_or(text.len(), |(at, _)| at);
    Value::string(&text[byte(start)..byte(end.max(start))])
}

fn substr(a: Arguments) -> Result<Value, Fault> {
    let (text, from) = (a.text(0)?, a.int(1)?);
    let start = if from < 0 { length(text) + from } else { from - 1 };
    match a.or(2, |a, index| a.int(index).map(Some), None)? {
        Some(..0) => Err("the length of a substring cannot be negative".into()),
        count => Ok(slice(text, start, count.map_or(i64::MAX, |count| start.saturating_add(count)))),
    }
}

fn trim(a: Arguments, start: bool, end: bool) -> Result<Value, Fault> {
    let mut characters: SmallVec<[char; 16]> = a.or(1, Arguments::text, " ")?.chars().collect();
    characters.sort_unstable();
    let is_trimmed = |c: char| characters.binary_search(&c).is_ok();
    let text = a.text(0)?.trim_start_matches(|c| start && is_trimmed(c));
    Ok(Value::string(text.trim_end_matches(|c| end && is_trimmed(c))))
}

/// A character that is listed twice goes by its first place, and one with no counterpart is dropped.
fn translate(a: Arguments) -> Result<Value, Fault> {
    let mut to = a.text(2)?.chars();
    let mut pairs: SmallVec<[_; 16]> = a.text(1)?.chars().map(|from| (from, to.next())).collect();
    pairs.sort_by_key(|(from, _)| *from);
    pairs.dedup_by_key(|(from, _)| *from);
    let translate = |c| pairs.binary_search_by_key(&c, |(from, _)| *from).map_or(Some(c), |at| pairs[at].1);
    bounded_text(String::from_iter(a.text(0)?.chars().filter_map(translate)))
}

/// One character for one: `İ` gives a plain `i`.
fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn initcap(a: Arguments) -> Result<Value, Fault> {
    let mut in_word = false;
    let convert = |c: char| match (std::mem::replace(&mut in_word, c.is_alphanumeric()), c.to_uppercase()) {
        (true, _) => lower(c),
        (false, mut upper) => upper.next().filter(|_| upper.next().is_none()).unwrap_or(c),
    };
    Ok(Value::String(a.text(0)?.chars().map(convert).collect()))
}

fn replace(a: Arguments) -> Result<Value, Fault> {
    let (text, from, to) = (a.text(0)?, a.text(1)?, a.text(2)?);
    let matches = match from.as_bytes() {
        [] => 0,
        [byte] => text.bytes().filter(|own| own == byte).count(),
        _ => text.matches(from).count(),
    };
    if matches == 0 {
        return Ok(a.value(0).clone());
    }
    let bytes = matches.saturating_mul(to.len()).saturating_add(text.len() - matches * from.len());
    check_size(bytes)?;
    let [byte] = from.as_bytes() else { return Ok(Value::String(text.replace_smolstr(from, to))) };
    let mut replaced = SmallVec::<[u8; 256]>::with_capacity(bytes);
    for (index, part) in text.as_bytes().split(|own| own == byte).enumerate() {
        if index > 0 && !to.is_empty() {
            replaced.extend_from_slice(to.as_bytes());
        }
        replaced.extend_from_slice(part);
    }
    utf8(&replaced)
}

/// For text that was cut at ASCII characters, and so is still valid.
#[inline]
fn utf8(bytes: &[u8]) -> Result<Value, Fault> {
    str::from_utf8(bytes).map(Value::string).map_err(|error| error.to_string())
}

fn pad(a: Arguments, before: bool) -> Result<Value, Fault> {
    let (text, width, filler) = (a.text(0)?, a.int(1)?, a.or(2, Arguments::text, " ")?);
    let Ok(missing @ 1..) = usize::try_from(width.saturating_sub(length(text))) else {
        return Ok(slice(text, 0, width));
    };
    check_size(missing)?;
    let padding = filler.chars().cycle().take(missing);
    let padded: SmolStr =
        if before { padding.chain(text.chars()).collect() } else { text.chars().chain(padding).collect() };
    check_size(padded.len()).map(|()| Value::String(padded))
}

/// An empty separator splits into characters.
fn split<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()))
}

fn split_part(a: Arguments) -> Result<Value, Fault> {
    let (text, separator, n) = (a.text(0)?, a.text(1)?, a.int(2)?);
    // A search for one byte needs no setting up.
    if let ([byte], Ok(n @ 1..)) = (separator.as_bytes(), usize::try_from(n)) {
        return utf8(text.as_bytes().split(|own| own == byte).nth(n - 1).unwrap_or_default());
    }
    let index = if n < 0 { split(text, separator).count() as i64 + n } else { n - 1 };
    let part = usize::try_from(index).ok().and_then(|index| split(text, separator).nth(index));
    Ok(Value::string(part.unwrap_or("")))
}
