//! Everything that goes to standard error, and the progress bar that stays below it.

use std::fmt::{self, Display};
use std::io::{self, Write as _};
use std::sync::LazyLock;

use indicatif::ProgressBar;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// Hidden until a run shows it.
pub(crate) static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Says something that may take several lines.
pub(crate) fn say(message: impl Display) {
    let text = escape_controls(&hide_passwords(&message.to_string()), &['\n', '\t']) + "\n";
    // There is nowhere to report that standard error is gone, and the job need not stop for it.
    BAR.suspend(|| drop(io::stderr().write_all(text.as_bytes())));
}

/// Says something that must stay on one line, whatever text from a record it holds.
pub(crate) fn say_line(message: impl Display) {
    say(escape_controls(&message.to_string(), &[]));
}

/// Shows the libraries' warnings as plain lines, and what the engine says of a job, such as that it goes on again.
pub(crate) fn show_logs() {
    let shown = Targets::new().with_default(Level::WARN).with_target("redbrook_flow", Level::INFO);
    let shown = shown.with_target("redbrook_services", Level::INFO);
    let shown = shown.with_target("redbrook_queue", Level::INFO);
    // It warns of each returned message, which is reported as an error anyway.
    let shown = shown.with_target("lapin::returned_messages", Level::ERROR);
    tracing_subscriber::registry().with(PlainLines.with_filter(shown)).init();
}

struct PlainLines;

impl<S: Subscriber> Layer<S> for PlainLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line::default();
        event.record(&mut line);
        let level = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        say_line(format_args!("{level}{}{}", line.message, line.details));
    }
}

#[derive(Default)]
struct Line {
    message: String,
    details: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.details += &format!(" ({name}: {value:?})"),
        }
    }
}

pub(crate) fn escape_controls(text: &str, kept: &[char]) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if c.is_control() && !kept.contains(&c) {
            escaped.extend(c.escape_debug());
        } else {
            escaped.push(c);
        }
        escaped
    })
}

/// The libraries never show a password, but a usage error quotes an argument and a job file's error quotes lines.
fn hide_passwords(text: &str) -> String {
    text.split_inclusive(char::is_whitespace).map(hide_password).collect()
}

fn hide_password(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let rest = rest.rsplit_once('@').map_or_else(|| rest.to_owned(), |(_, hosts)| format!("***@{hosts}"));
    match rest.split_once("password=") {
        Some((before, after)) => {
            format!("{scheme}://{before}password=***{}", &after[after.trim_end().len()..])
        }
        None => format!("{scheme}://{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passwords_are_hidden() {
        let pairs = [
            ("at 'redis://me:p@ss@host:1/2' or a@b", "at 'redis://***@host:1/2' or a@b"),
            (
                "redis+sentinel://host/x?sentinel_password=p\nnext",
                "redis+sentinel://host/x?sentinel_password=***\nnext",
            ),
            ("use redis://host", "use redis://host"),
        ];
        for (text, hidden) in pairs {
            assert_eq!(hide_passwords(text), hidden);
        }
    }
}
