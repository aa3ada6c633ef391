//! How messages and lists are printed.

use std::fmt::Display;

use base64::Engine;
use clap::Args;
use redbrook::queue::Message;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::exit::Failure;
use crate::{output, terminal};

#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON, and lists as JSON Lines
    #[arg(long, help_heading = None::<&str>)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `value`, or else `cells` as a line.
    pub(crate) fn print(self, value: &impl Serialize, cells: &[&dyn Display]) -> Result<(), Failure> {
        output::print(&if self.json { output::json(value)? } else { line(cells) })
    }

    /// Prints `items` as JSON Lines, or else as a table.
    pub(crate) fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        heading: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<(), Failure> {
        if self.json {
            return items.iter().try_for_each(|item| output::print(&output::json(item)?));
        }
        output::print(&table(heading, items.iter().map(row)))
    }

    /// Prints how many things were `done`.
    pub(crate) fn count(self, done: &str, count: u64) -> Result<(), Failure> {
        self.print(&json!({ done: count }), &[&format_args!("{count} {done}")])
    }
}

/// Cells between tabs. No text in them can end a cell or the line, or steer a terminal.
pub(crate) fn line(cells: &[&dyn Display]) -> String {
    let cells = cells.iter().map(|cell| terminal::escape_controls(&cell.to_string(), &[]));
    cells.collect::<Vec<_>>().join("\t")
}

/// Rows with their columns lined up, under the first.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let escaped = rows.into_iter().map(|row| row.map(|cell| terminal::escape_controls(&cell, &[])));
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(escaped).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A value as a cell.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Bytes as a cell.
pub(crate) fn text(bytes: Option<&impl AsRef<[u8]>>) -> String {
    bytes.map_or("-".into(), |bytes| String::from_utf8_lossy(bytes.as_ref()).into_owned())
}

/// The fields `key`, `headers` and `payload`.
pub(crate) fn contents(message: &Message) -> Map<String, Value> {
    let header = |(name, value): &(String, redbrook::queue::Bytes)| {
        let mut header = Map::from_iter([("name".into(), name.as_str().into())]);
        insert_bytes(&mut header, "value", Some(value));
        Value::Object(header)
    };
    let mut fields = Map::new();
    insert_bytes(&mut fields, "key", message.key.as_deref());
    fields.insert("headers".into(), message.headers.iter().map(header).collect());
    insert_bytes(&mut fields, "payload", message.payload.as_deref());
    fields
}

/// As text, with the exact bytes beside it where they are not UTF-8.
fn insert_bytes(fields: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    fields.insert(name.into(), bytes.map(String::from_utf8_lossy).into());
    if let Some(bytes) = bytes.filter(|bytes| str::from_utf8(bytes).is_err()) {
        fields.insert(format!("{name}_base64"), base64::prelude::BASE64_STANDARD.encode(bytes).into());
    }
}
