//! A mistake in a job file or an expression, before it is tied to the text.

use std::fmt;
use std::ops::Range;

use redbrook_core::mask::hide_credentials;
use serde::de::{self, Expected, Unexpected};

/// What is wrong, where, and how to mend it.
#[derive(Debug)]
pub struct Problem {
    pub cause: String,
    pub help: Option<String>,
    /// The bytes of the job file that are at fault.
    pub span: Option<Range<usize>>,
    /// The word within `span` to point at, such as a field's name in an expression.
    pub word: Option<String>,
    /// How often that word comes there before the one that is meant.
    pub earlier: usize,
}

impl Problem {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: None, span: None, word: None, earlier: 0 }
    }

    /// A `name` that is not among the `valid` ones. `what` says what kind of name it is.
    pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        const MOST_LISTED: usize = 30;
        let valid: Vec<_> = valid.into_iter().collect();
        let help = match nearest(name, &valid) {
            Some(nearest) => Some(format!("did you mean `{nearest}`?")),
            None if valid.is_empty() => Some(format!("no {what} is valid here")),
            None => (valid.len() <= MOST_LISTED).then(|| format!("expected {}", one_of(&valid))),
        };
        Self { help, ..Self::new(format!("unknown {what} `{}`", hide_credentials(name))).about(name) }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Places the problem, unless something nearer to the cause already has.
    pub fn at(self, span: &Range<usize>) -> Self {
        Self { span: self.span.or_else(|| Some(span.clone())), ..self }
    }

    /// Names the word at fault, unless something nearer to the cause already has.
    pub fn about(self, word: &str) -> Self {
        Self { word: self.word.or_else(|| Some(word.into())), ..self }
    }
}

/// The places where `word` stands in `text`, other than as a part of a longer one.
pub fn places_of<'a>(word: &'a str, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let places = text.match_indices(word).map(|(start, word)| start..start + word.len());
    places.filter(move |place| {
        let goes_on_before = word.starts_with(in_word) && text[..place.start].ends_with(in_word);
        let goes_on_after = word.ends_with(in_word) && text[place.end..].starts_with(in_word);
        !(place.is_empty() || goes_on_before || goes_on_after)
    })
}

fn nearest<'a>(name: &str, valid: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distances = valid.iter().map(|valid| (strsim::osa_distance(&name, &valid.to_lowercase()), *valid));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    let length = name.chars().count();
    (distance <= length.max(nearest.chars().count()).div_ceil(3) && distance < length).then_some(nearest)
}

/// Lists names as "`a`, `b` or `c`".
pub fn one_of(names: &[&str]) -> String {
    match names {
        [] => "nothing".into(),
        [only] => format!("`{only}`"),
        [others @ .., last] => format!("`{}` or `{last}`", others.join("`, `")),
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self::new(cause)
    }
}

impl From<redbrook_core::Error> for Problem {
    fn from(error: redbrook_core::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => "nothing".into(),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "a mapping".into(),
            Unexpected::Str(text) => format!("`{}`", hide_credentials(text)),
            other => other.to_string(),
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("key", key, valid.iter().copied())
    }

    fn unknown_variant(value: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("value", value, valid.iter().copied())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key `{key}` is missing"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_a_near_name_and_otherwise_lists_them() {
        let unknown = |name| Problem::unknown("key", name, ["tumble", "by", "aggregate"]).to_string();
        assert_eq!(unknown("tumbel"), "unknown key `tumbel`; did you mean `tumble`?");
        assert_eq!(unknown("BY"), "unknown key `BY`; did you mean `by`?");
        assert_eq!(unknown("size"), "unknown key `size`; expected `tumble`, `by` or `aggregate`");
    }
}
