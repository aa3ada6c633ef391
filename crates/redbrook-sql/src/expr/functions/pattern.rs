//! `like` and regular expressions. Matching takes time linear in the text, whatever the pattern.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};

use super::matcher::Matcher;
use super::{Arguments, Function, apply_strictly, compiled};
use crate::expr::Want::{Number, Text};
use crate::expr::size::{bounded_list, bounded_text, check_size};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value, excerpt};

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("like_escape", &[Text, Text, Text], |arguments| match Ends::of(&arguments) {
        Some(ends) => apply_strictly(arguments, Type::Bool, move |a| Ok(Value::Bool(ends.fit(a.text(0)?)))),
        None => matcher(arguments, 2, |p, e| like(p, e, "s"), Type::Bool, is_match),
    })
    .optional(1),
    compiled("ilike_escape", &[Text, Text, Text], |a| {
        matcher(a, 2, |p, e| like(p, e, "si"), Type::Bool, is_match)
    })
    .optional(1),
    compiled("regexp_matches regexp_like", &[Text, Text, Text], |a| {
        matcher(a, 2, regex, Type::Bool, is_match)
    })
    .optional(1),
    compiled("regexp_full_match", &[Text, Text, Text], |a| matcher(a, 2, anchored, Type::Bool, is_match))
        .optional(1),
    compiled("regexp_extract", &[Text, Text, Number, Text], |a| matcher(a, 3, regex, Type::String, extract))
        .optional(2),
    compiled("regexp_extract_all", &[Text, Text, Number, Text], |a| {
        matcher(a, 3, regex, texts(), extract_all)
    })
    .optional(2),
    compiled("regexp_replace", &[Text, Text, Text, Text], |a| matcher(a, 3, regex, Type::String, replace))
        .optional(1),
    compiled("regexp_split_to_array string_split_regex", &[Text, Text, Text], |a| {
        matcher(a, 2, regex, texts(), split)
    })
    .optional(1),
];

fn texts() -> Type {
    Type::list(Type::String)
}

/// Compiles a call whose second argument is a pattern, with options at `options_at`. A constant
/// pattern is built once.
fn matcher(
    arguments: Vec<Typed>,
    options_at: usize,
    build: fn(&str, Option<&str>) -> Result<Regex, Fault>,
    ty: Type,
    call: fn(&mut Matcher, Arguments) -> Result<Value, Fault>,
) -> Result<Typed, Problem> {
    let options = arguments.get(options_at).map(Typed::text_constant);
    if let (Some(pattern), None | Some(Some(_))) = (arguments[1].text_constant(), options) {
        let regex = build(pattern, options.flatten()).map_err(|fault| Problem::new(fault).about(pattern))?;
        let regex = Arc::new(regex);
        return apply_strictly(arguments, ty, move |a| {
            Matcher::with_copy(&regex, |matcher| call(matcher, a))
        });
    }
    apply_strictly(arguments, ty, move |a| {
        let options = a.or(options_at, |a, index| a.text(index).map(Some), None)?;
        call(&mut Matcher::new(build(a.text(1)?, options)?), a)
    })
}

fn regex(pattern: &str, flags: Option<&str>) -> Result<Regex, Fault> {
    let mut builder = RegexBuilder::new(pattern);
    for flag in flags.unwrap_or("").chars() {
        match flag {
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            's' => builder.dot_matches_new_line(true),
            'm' => builder.multi_line(true),
            'g' => &mut builder,
            _ => return Err(format!("unknown flag {flag:?}; the flags are `i`, `c`, `s`, `m` and `g`")),
        };
    }
    builder.build().map_err(|error| {
        let report = error.to_string();
        let cause = report.rsplit("error: ").next().unwrap_or(&report);
        format!("{} is not a valid regular expression: {cause}", excerpt(pattern))
    })
}

fn anchored(pattern: &str, flags: Option<&str>) -> Result<Regex, Fault> {
    // Alone first, since the added brackets could balance a pattern such as `a)(b`.
    regex(pattern, flags).and_then(|_| regex(&format!(r"\A(?:{pattern})\z"), flags))
}

/// A constant `like` pattern with one `%` and no other wildcard.
struct Ends {
    start: String,
    end: String,
}

impl Ends {
    fn of(arguments: &[Typed]) -> Option<Self> {
        let [_, pattern] = arguments else { return None };
        let (start, end) = pattern.text_constant()?.split_once('%')?;
        let is_plain = |text: &str| !text.contains(['%', '_', '\\']);
        (is_plain(start) && is_plain(end)).then(|| Self { start: start.into(), end: end.into() })
    }

    fn fit(&self, text: &str) -> bool {
        text.strip_prefix(&self.start).is_some_and(|rest| rest.ends_with(&self.end))
    }
}

fn like(pattern: &str, escape: Option<&str>, flags: &str) -> Result<Regex, Fault> {
    let mut escapes = escape.unwrap_or("\\").chars();
    let (escape, None) = (escapes.next(), escapes.next()) else {
        return Err("the escape of `like` must be one character".into());
    };
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let (mut translated, mut chars) = (String::from(r"\A"), pattern.chars());
    while let Some(c) = chars.next() {
        translated += &match c {
            _ if Some(c) == escape => {
                literal(chars.next().ok_or("a `like` pattern cannot end with its escape")?)
            }
            '%' => ".*".into(),
            '_' => ".".into(),
            // SQL compares in lower case, where `İ` is `i`. Unicode's case folding keeps them apart.
            'i' | 'I' | 'İ' if flags.contains('i') => "[iİ]".into(),
            _ => literal(c),
        };
    }
    // Without the anchors that a `%` makes needless, the search can skip ahead to the pattern's text.
    translated += r"\z";
    let open_ended = translated.strip_suffix(r".*\z").unwrap_or(&translated);
    regex(open_ended.strip_prefix(r"\A.*").unwrap_or(open_ended), Some(flags))
}

fn is_match(Matcher { regex, .. }: &mut Matcher, a: Arguments) -> Result<Value, Fault> {
    Ok(Value::Bool(regex.is_match(a.text(0)?)))
}

fn group(regex: &Regex, number: i64) -> Result<usize, Fault> {
    let group = usize::try_from(number).ok().filter(|group| *group < regex.captures_len());
    group.ok_or_else(|| format!("the pattern has no group {number}"))
}

fn extract(Matcher { regex, groups }: &mut Matcher, a: Arguments) -> Result<Value, Fault> {
    let group = group(regex, a.or(2, Arguments::int, 0)?)?;
    let text = a.text(0)?;
    let found = match group {
        0 => regex.find(text).map(|found| (found.start(), found.end())),
        _ => regex.captures_read(groups, text).and_then(|_| groups.get(group)),
    };
    Ok(Value::string(found.map_or("", |(start, end)| &text[start..end])))
}

fn extract_all(Matcher { regex, groups }: &mut Matcher, a: Arguments) -> Result<Value, Fault> {
    let group = group(regex, a.or(2, Arguments::int, 0)?)?;
    let (text, mut from) = (a.text(0)?, Some(0));
    // `captures_iter` would pass over an empty match that follows another match.
    bounded_list(std::iter::from_fn(|| {
        let found = regex.captures_read_at(groups, text, from?)?;
        let (end, is_empty) = (found.end(), found.is_empty());
        from = if is_empty { text[end..].chars().next().map(|c| end + c.len_utf8()) } else { Some(end) };
        Some(groups.get(group).map_or(Value::Null, |(start, end)| Value::string(&text[start..end])))
    }))
}

/// An empty match at either end of the text splits nothing off.
fn split(Matcher { regex, .. }: &mut Matcher, a: Arguments) -> Result<Value, Fault> {
    let (text, mut from) = (a.text(0)?, 0);
    let cuts =
        regex.find_iter(text).map(|found| found.range()).filter(|cut| cut.end > 0 && cut.start < text.len());
    let cuts = cuts.chain(std::iter::once(text.len()..text.len()));
    bounded_list(cuts.map(|cut| Value::string(&text[std::mem::replace(&mut from, cut.end)..cut.start])))
}

/// Replaces the first match, or with the flag `g` all of them. `\1` stands for the first group.
fn replace(Matcher { regex, .. }: &mut Matcher, a: Arguments) -> Result<Value, Fault> {
    let (text, replacement) = (a.text(0)?, a.text(2)?);
    let limit = if a.or(3, Arguments::text, "")?.contains('g') { usize::MAX } else { 1 };
    let (mut result, mut copied) = (String::new(), 0);
    for (before, captures) in regex.captures_iter(text).take(limit).enumerate() {
        // A reference to an empty group adds nothing, and takes time all the same.
        check_size(before * (replacement.len() / 2))?;
        let found = captures.get_match();
        result += &text[copied..found.start()];
        copied = found.end();
        let mut chars = replacement.chars().peekable();
        while let Some(c) = chars.next() {
            match chars
                .next_if(|next| c == '\\' && (next.is_ascii_digit() || *next == '\\'))
                .and_then(|c| c.to_digit(10))
            {
                Some(number) => {
                    result += captures.get(group(regex, number.into())?).map_or("", |group| group.as_str())
                }
                None => result.push(c),
            }
            check_size(result.len())?;
        }
    }
    bounded_text(result + &text[copied..])
}
