//! A problem with a query, and its place there.

use std::ops::Range;

use sqlparser::ast::Ident;
use sqlparser::tokenizer::Location;

use crate::problem::{Problem, places_of};

pub(super) type Result<T, E = Mistake> = std::result::Result<T, E>;

pub(super) struct Mistake(Box<(Problem, Location)>);

impl Mistake {
    /// Its `span` is then the problem's word, if that comes at or after the place, or else what is at the place.
    pub(super) fn placed_in(self, sql: &str) -> Problem {
        let (mut problem, Location { line, column }) = *self.0;
        let lines = sql.split_inclusive('\n').take(line.saturating_sub(1) as usize);
        let line_start: usize = lines.map(str::len).sum();
        let before = sql[line_start..].chars().take(column.saturating_sub(1) as usize);
        let start = line_start + before.map(char::len_utf8).sum::<usize>();
        let word = problem.word.take().and_then(|word| find_word(sql, start, &word));
        Problem { span: Some(word.unwrap_or_else(|| token_at(sql, start))), ..problem }
    }
}

impl Problem {
    pub(super) fn near(self, place: Location) -> Mistake {
        Mistake(Box::new((self, place)))
    }

    pub(super) fn on(self, name: &Ident) -> Mistake {
        Self { word: None, ..self }.near(name.span.start)
    }
}

/// `word` is the keyword to point at, from `place` on.
pub(super) fn unsupported(what: &str, word: &str, place: Location) -> Mistake {
    Problem::new(format!("{what} is not supported")).about(word).near(place)
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn find_word(sql: &str, from: usize, word: &str) -> Option<Range<usize>> {
    let (rest, word) = (sql[from..].to_ascii_lowercase(), word.to_ascii_lowercase());
    places_of(&word, &rest).next().map(|place| from + place.start..from + place.end)
}

fn token_at(sql: &str, start: usize) -> Range<usize> {
    // What is missing at the end is shown at the last word.
    let last_word = sql.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
    let start = if sql[start..].trim().is_empty() { last_word } else { start };
    let rest = sql[start..].trim_start();
    let length = match rest.chars().next() {
        Some(quote @ ('\'' | '"')) => rest[1..].find(quote).map_or(1, |end| end + 2),
        Some(first) if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
        first => first.map_or(0, char::len_utf8),
    };
    sql.len() - rest.len()..sql.len() - rest.len() + length
}
