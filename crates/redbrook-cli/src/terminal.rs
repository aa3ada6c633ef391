//! Everything that goes to standard error, and the progress bar that stays below it.

use std::fmt::Display;
use std::io::{self, Write as _};
use std::sync::{LazyLock, OnceLock};

use indicatif::ProgressBar;
use redbrook::Mask;

use crate::logs;

/// Hidden until a run shows it.
pub(crate) static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);
static MASK: OnceLock<Mask> = OnceLock::new();

/// Keeps the secrets of the command's job, or of its worker, off the terminal.
pub(crate) fn hide_secrets_of(mask: &Mask) {
    MASK.get_or_init(|| mask.clone());
}

/// Says something that may take several lines.
pub(crate) fn say(message: impl Display) {
    if logs::are_json() {
        return logs::write_json(tracing::Level::INFO, message, Default::default());
    }
    write_line(&escape_controls(&without_secrets(message), &['\n', '\t']));
}

/// Says something that must stay on one line, whatever text from a record it holds.
pub(crate) fn say_line(message: impl Display) {
    say(escape_controls(&without_secrets(message), &[]));
}

/// For JSON that has been made safe to show.
pub(crate) fn write_line(text: &str) {
    // There is nowhere to report that standard error is gone, and the job need not stop for it.
    BAR.suspend(|| drop(io::stderr().write_all(format!("{text}\n").as_bytes())));
}

pub(crate) fn without_secrets(message: impl Display) -> String {
    hide_passwords(&MASK.get().map_or_else(|| message.to_string(), |mask| mask.hide(&message)))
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
