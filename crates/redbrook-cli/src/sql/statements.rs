//! Cuts text into statements, at each `;` that is not in quotes or in a comment.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use crate::exit::Failure;

/// No longer query would be accepted.
const MOST_BYTES: usize = 1 << 20;
/// What opens text in which a `;` ends nothing, what closes it, and whether it is a comment.
const ENCLOSURES: [(&str, &str, bool); 5] =
    [("'", "'", false), ("\"", "\"", false), ("$$", "$$", false), ("--", "\n", true), ("/*", "*/", true)];

#[derive(Default)]
pub(super) struct Statements {
    complete: VecDeque<String>,
    unfinished: String,
    /// Whether that has more than spaces and comments.
    has_words: bool,
    /// What closes the quotes or the comment that it ends in.
    closer: Option<&'static str>,
    reads_input: bool,
}

impl Statements {
    /// Those of an argument, which must have one.
    pub(super) fn of(text: &str) -> Result<Self, Failure> {
        let mut statements = Self::default();
        statements.add(text)?;
        statements.end_statement();
        if statements.complete.is_empty() {
            return Err(Failure::usage("the query is empty; for a prompt, leave it out"));
        }
        Ok(statements)
    }

    pub(super) fn on_standard_input() -> Self {
        Self { reads_input: true, ..Self::default() }
    }

    /// The next one that is complete. The end of standard input completes its last.
    pub(super) async fn next(&mut self) -> Result<Option<String>, Failure> {
        while self.reads_input && self.complete.is_empty() {
            let line = tokio::task::spawn_blocking(read_line).await.map_err(Failure::failed)?;
            let line =
                line.map_err(|error| Failure::usage(format!("cannot read standard input: {error}")))?;
            self.add(line.trim_start_matches('\u{feff}'))?;
            if line.is_empty() {
                self.reads_input = false;
                self.end_statement();
            }
        }
        Ok(self.complete.pop_front())
    }

    /// Whether a statement or a comment has begun, and not ended.
    pub(super) fn is_unfinished(&self) -> bool {
        self.has_words || self.closer.is_some()
    }

    /// Takes whole lines.
    pub(super) fn add(&mut self, mut text: &str) -> Result<(), Failure> {
        while let Some(first) = text.chars().next() {
            let opened = ENCLOSURES.iter().find(|(opener, ..)| text.starts_with(opener));
            let length = match (self.closer, opened) {
                (Some(closer), _) if text.starts_with(closer) => self.closer.take().map_or(0, str::len),
                (Some(_), _) => first.len_utf8(),
                (None, Some(&(opener, closer, is_comment))) => {
                    (self.closer, self.has_words) = (Some(closer), self.has_words || !is_comment);
                    opener.len()
                }
                (None, None) if first == ';' => {
                    self.end_statement();
                    text = &text[1..];
                    continue;
                }
                (None, None) => {
                    self.has_words |= !first.is_whitespace();
                    first.len_utf8()
                }
            };
            self.unfinished += &text[..length];
            text = &text[length..];
            if self.unfinished.len() > MOST_BYTES {
                return Err(Failure::usage("a query is longer than 1 MiB; end each with `;`"));
            }
        }
        Ok(())
    }

    fn end_statement(&mut self) {
        let statement = std::mem::take(&mut self.unfinished);
        if std::mem::take(&mut self.has_words) {
            self.complete.push_back(statement.trim().into());
        }
    }
}

fn read_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(MOST_BYTES as u64 + 1).read_line(&mut line).map(|_| line)
}
