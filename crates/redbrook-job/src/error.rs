//! The error for a job file that cannot be used.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use redbrook_core::Mask;
use redbrook_sql::problem::{Problem, places_of};

use crate::yaml::Credentials;

/// A longer line, such as that of a file written as compact JSON, would bury the report.
const LONGEST_SHOWN: usize = 500;

/// A job file that cannot be read, or that holds a mistake.
///
/// It displays as a report of several lines: the cause, the lines of the file around it, and the fix. It holds
/// none of the file's credentials.
#[derive(Debug)]
pub struct JobFileError(Box<Details>);

#[derive(Debug)]
struct Details {
    path: PathBuf,
    problem: Problem,
    /// The line and the column of the mistake, counted from 1.
    place: Option<(usize, usize)>,
    /// The file without its credentials, if they can be told, and the mistake's bytes in that.
    shown: Option<(String, Range<usize>)>,
}

impl JobFileError {
    pub(crate) fn new(problem: Problem, path: &Path, text: &str) -> Self {
        let hidden = |span| Credentials::in_file(text).map(|it| (it.hide(text), it.moved(&span)));
        Self::showing(problem, path, text, hidden)
    }

    /// For a query that stands in no file.
    pub(crate) fn in_query(problem: Problem, sql: &str) -> Self {
        Self::showing(problem, Path::new("query"), sql, |span| Some((sql.into(), span)))
    }

    fn showing(
        mut problem: Problem,
        path: &Path,
        text: &str,
        shown: impl FnOnce(Range<usize>) -> Option<(String, Range<usize>)>,
    ) -> Self {
        let word = problem.word.take();
        let span = problem.span.take().map(|span| narrow(span, word.as_deref(), problem.earlier, text));
        let place = span.as_ref().map(|span| &text[..span.start]).map(|before| {
            (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
        });
        Self(Box::new(Details { path: path.into(), problem, place, shown: span.and_then(shown) }))
    }

    pub(crate) fn masked(mut self, mask: &Mask) -> Self {
        let Problem { cause, help, .. } = &mut self.0.problem;
        (*cause, *help) = (mask.hide(&cause), help.as_ref().map(|help| mask.hide(help)));
        self
    }

    /// The job file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The line of the mistake, counted from 1, if it is in one place.
    pub fn line(&self) -> Option<usize> {
        self.0.place.map(|(line, _)| line)
    }

    /// What is wrong, in one line.
    pub fn cause(&self) -> &str {
        &self.0.problem.cause
    }

    /// How to mend it, where the cause does not already say.
    pub fn help(&self) -> Option<&str> {
        self.0.problem.help.as_deref()
    }
}

/// Where `word` stands within `span`, after so many `earlier` times, or else the span's first line.
fn narrow(span: Range<usize>, word: Option<&str>, earlier: usize, text: &str) -> Range<usize> {
    let within = &text[span.clone()];
    let found = word.and_then(|word| places_of(word, within).nth(earlier));
    let place = found.unwrap_or(0..within.lines().next().map_or(0, str::len));
    span.start + place.start..span.start + place.end
}

impl fmt::Display for JobFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, problem, place, shown } = &*self.0;
        let Some((line, column)) = *place else { return write!(f, "{}: {problem}", path.display()) };
        let fits = |text: &str| {
            text.lines().take(line + 1).skip(line.saturating_sub(2)).all(|shown| shown.len() <= LONGEST_SHOWN)
        };
        let Some((text, span)) = shown.clone().filter(|(text, _)| fits(text)) else {
            return write!(f, "{}:{line}:{column}: {problem}", path.display());
        };
        let mut diagnostic =
            MietteDiagnostic::new(&problem.cause).with_label(LabeledSpan::new_primary_with_span(None, span));
        diagnostic.help.clone_from(&problem.help);
        let source = NamedSource::new(path.display().to_string(), text);
        let report = miette::Report::new(diagnostic).with_source_code(source);
        let mut rendered = String::new();
        GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
            .with_wrap_lines(false)
            .render_report(&mut rendered, report.as_ref())?;
        f.write_str(rendered.trim_start().trim_start_matches("× ").trim_end())
    }
}

impl std::error::Error for JobFileError {}

impl From<JobFileError> for redbrook_core::Error {
    /// On one line, and without the file's text.
    fn from(error: JobFileError) -> Self {
        let file = error.path().file_name().unwrap_or_default().display();
        let line = error.line().map_or_else(String::new, |line| format!(":{line}"));
        Self::invalid(format!("{file}{line}: {}", error.0.problem))
    }
}

#[cfg(test)]
mod tests {
    use crate::JobFile;

    #[test]
    fn a_very_long_line_is_pointed_at_and_not_shown() {
        let text = format!("{{name: j, source: {{values: [{}]}}, sinsk: []}}", "{a: 1}, ".repeat(100));
        let report = JobFile::parse(&text, "job.yaml", |_| None).err().unwrap().to_string();
        let place = format!("job.yaml:1:{}: ", text.find("sinsk").unwrap() + 1);
        assert!(report.starts_with(&place) && report.contains("`sinks`") && report.len() < 200, "{report}");
    }
}
