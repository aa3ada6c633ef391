//! The tree of a YAML document.

use std::fmt;
use std::ops::Range;

use redbrook_sql::problem::Problem;
use redbrook_sql::value::json;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::variables::{self, Variables};

pub(crate) const LARGEST_FILE: usize = 1 << 20;

/// A YAML value, and the bytes of the file that it came from.
#[derive(Debug)]
pub(crate) struct Node {
    pub(super) content: Content,
    pub(super) span: Range<usize>,
}

#[derive(Debug)]
pub(super) enum Content {
    /// With its spelling, which may be empty.
    Null(String),
    /// A number or a bool, as it was written: as an expression, `1.50` is not `1.5`.
    Literal(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// Where in a job file a value stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// It is the settings of a source or a sink that connects to a server.
    Connector,
    /// It is one of those that say how to connect, or a part of one.
    Connection,
    Other,
}

impl Place {
    pub(super) fn under(self, key: &str) -> Self {
        match (self, key) {
            (Self::Connection, _) => self,
            (Self::Connector, _) if variables::KEYS_FOR_SECRETS.contains(&key) => Self::Connection,
            (_, "stream" | "list" | "hash" | "kafka" | "rabbitmq" | "http" | "mqtt" | "elasticsearch") => {
                Self::Connector
            }
            (_, "sorted_set" | "postgres" | "postgres_cdc" | "mysql_cdc" | "sql_poll") => Self::Connector,
            _ => Self::Other,
        }
    }
}

impl Node {
    pub(crate) fn parse(text: &str, variables: Variables) -> Result<Self, Problem> {
        Self::parse_with(text, Some(variables))
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// With no variable filled in.
    pub(crate) fn parse_as_written(text: &str) -> Result<Self, Problem> {
        Self::parse_with(text, None)
    }

    fn parse_with(text: &str, variables: Option<Variables>) -> Result<Self, Problem> {
        if text.len() > LARGEST_FILE {
            let problem = Problem::new(format!("the job file is longer than {LARGEST_FILE} bytes"));
            return Err(problem.help("put long lists of records in a file of their own, and read that"));
        }
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
        };
        let parsed =
            serde_saphyr::from_str_with_options(text, options).map_err(|error| syntax(&error, text))?;
        Self::new(parsed, text, variables, Place::Other)
    }

    /// Variables are filled in values, and not in keys.
    fn new(
        parsed: Spanned<Parsed>,
        text: &str,
        variables: Option<Variables>,
        place: Place,
    ) -> Result<Self, Problem> {
        let span = bytes(parsed.defined, text);
        let content = match (parsed.value, variables) {
            (Parsed::Null, _) => Content::Null(text[span.clone()].into()),
            (Parsed::Literal, _) => Content::Literal(text[span.clone()].into()),
            (Parsed::Text(text), None) => Content::Text(text),
            (Parsed::Text(text), Some(variables)) => Content::Text(
                variables::fill(&text, variables, place == Place::Connection)
                    .map_err(|problem| problem.at(&span))?,
            ),
            (Parsed::List(items), _) => Content::List(
                items
                    .into_iter()
                    .map(|item| Self::new(item, text, variables, Place::Other))
                    .collect::<Result<_, _>>()?,
            ),
            (Parsed::Map(entries), _) => Content::Map(Self::entries_of(entries, text, variables, place)?),
        };
        Ok(Self { content, span })
    }

    fn entries_of(
        entries: Vec<(Spanned<Parsed>, Spanned<Parsed>)>,
        text: &str,
        variables: Option<Variables>,
        place: Place,
    ) -> Result<Vec<(Self, Self)>, Problem> {
        let entry = |(key, value)| {
            let key = Self::new(key, text, None, Place::Other)?;
            let place = place.under(key.scalar().unwrap_or(""));
            Ok((key, Self::new(value, text, variables, place)?))
        };
        entries.into_iter().map(entry).collect()
    }

    /// The text under a key of this mapping.
    pub(crate) fn text_under(&self, name: &str) -> Option<&str> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|(key, _)| key.scalar() == Some(name))?.1.scalar()
    }

    /// Shows `check` the name and the text of each setting of a source or a sink, and of each of its `properties`.
    pub(crate) fn check_connections(
        &self,
        check: &dyn Fn(&str, &str) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.check_from(Place::Other, check)
    }

    fn check_from(
        &self,
        place: Place,
        check: &dyn Fn(&str, &str) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        match &self.content {
            Content::List(items) => items.iter().try_for_each(|item| item.check_from(Place::Other, check)),
            Content::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                let name = key.scalar().unwrap_or("");
                if let (Place::Connector | Place::Connection, Some(text)) = (place, value.scalar()) {
                    check(name, text).map_err(|problem| problem.at(&value.span))?;
                }
                value.check_from(place.under(name), check)
            }),
            _ => Ok(()),
        }
    }

    /// Where text is wanted, `null` is text: the SQL expression, or one of a source's `nulls`.
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.content {
            Content::Literal(text) | Content::Text(text) => Some(text),
            Content::Null(text) if text.eq_ignore_ascii_case("null") => Some(text),
            _ => None,
        }
    }

    /// Removes each key, at any depth, that `unwanted` chooses by its parent's key and its own.
    pub(crate) fn remove_keys(&mut self, unwanted: &dyn Fn(Option<&str>, &str) -> bool) {
        self.remove_keys_under(None, unwanted);
    }

    fn remove_keys_under(&mut self, parent: Option<&str>, unwanted: &dyn Fn(Option<&str>, &str) -> bool) {
        match &mut self.content {
            Content::List(items) => {
                items.iter_mut().for_each(|item| item.remove_keys_under(parent, unwanted))
            }
            Content::Map(entries) => entries.retain_mut(|(key, value)| {
                let key = key.scalar().unwrap_or("");
                value.remove_keys_under(Some(key), unwanted);
                !unwanted(parent, key)
            }),
            _ => {}
        }
    }

    /// The same value as JSON, with each number's digits as they were written.
    pub(crate) fn to_json(&self) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        match &self.content {
            Content::Null(_) => "null".into(),
            Content::Literal(text) => {
                let text = text.to_lowercase();
                let as_float =
                    || text.parse().ok().and_then(serde_json::Number::from_f64).map(|n| n.to_string());
                if json::parse(&text).is_ok() { text } else { as_float().unwrap_or_else(|| quoted(&text)) }
            }
            Content::Text(text) => quoted(text),
            Content::List(items) => {
                format!("[{}]", items.iter().map(Self::to_json).collect::<Vec<_>>().join(","))
            }
            Content::Map(entries) => {
                let entry = |(key, value): &(Self, Self)| {
                    format!(
                        "{}:{}",
                        quoted(&key.scalar().map_or_else(|| key.to_json(), Into::into)),
                        value.to_json()
                    )
                };
                format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(","))
            }
        }
    }
}

fn bytes(location: Location, text: &str) -> Range<usize> {
    let span = location.span();
    let after = |from: usize, chars: u64| {
        text[from..].char_indices().nth(chars as usize).map_or(text.len(), |(bytes, _)| from + bytes)
    };
    let start = span
        .byte_offset()
        .map_or_else(|| after(0, span.offset()), |start| text.floor_char_boundary(start as usize));
    start..after(start, span.len())
}

fn syntax(error: &serde_saphyr::Error, text: &str) -> Problem {
    let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let problem = Problem::new(format!("not valid YAML: {cause}"));
    let Some(span) = error.location().map(|location| bytes(location, text)) else { return problem };
    let line_start = text[..span.start].rfind('\n').map_or(0, |end| end + 1);
    match text[line_start..].lines().next() {
        Some(line) if line.trim_start_matches(' ').starts_with('\t') => {
            problem.help("indent with spaces, not tabs")
        }
        _ if text.contains(":\u{a0}") => {
            problem.help("a `:` is followed by a no-break space; retype it as a plain one")
        }
        Some(line) if line.contains("${") => {
            problem.help("inside `{…}` and `[…]`, put a variable in quotes: \"${NAME}\"")
        }
        Some(line) if line.contains(": '") || line.contains(": \"") || line.matches(": ").count() > 1 => {
            problem.help(
                "put an expression in double quotes if it starts with a quote or a bracket, or holds `: `",
            )
        }
        _ => problem,
    }
    .at(&span)
}

enum Parsed {
    Null,
    Literal,
    Text(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<Parsed>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

macro_rules! literals {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Parsed, E> {
            Ok(Parsed::Literal)
        }
    )*};
}

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    literals!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}
