//! Prints rows as they come, in one of the formats.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use redbrook::Encoder;
use redbrook::edit::JsonRow;
use redbrook::format::CsvWriter;
use redbrook::job::Row;
use serde_json::value::RawValue;

use super::table::{self, Pages};
use crate::exit::Failure;
use crate::{output, terminal};

/// How many rows are laid out and written at once.
const PAGE_ROWS: usize = 1_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Table,
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

impl Format {
    pub(super) fn of_output() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Jsonl }
    }
}

/// A result's columns: those of the query or, if it cannot tell, those that the rows have had so far.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    are_known: bool,
}

impl Columns {
    pub(super) fn new(known: Option<&[String]>) -> Self {
        Self { names: known.unwrap_or_default().into(), are_known: known.is_some() }
    }

    pub(super) fn learn<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) -> Result<(), Failure> {
        for row in rows.take_while(|_| !self.are_known) {
            for (place, (name, _)) in row.parse::<JsonRow>()?.iter().enumerate() {
                let is_this = |own: &String| own == name;
                if !self.names.get(place).is_some_and(is_this) && !self.names.iter().any(is_this) {
                    self.names.push(name.into());
                }
            }
        }
        Ok(())
    }
}

pub(super) struct Printer {
    format: Format,
    columns: Columns,
    /// How many columns the header of CSV has, once it is written.
    header: Option<usize>,
    pages: Pages,
    rows: usize,
}

impl Printer {
    pub(super) fn new(format: Format, columns: Option<&[String]>) -> Self {
        Self { format, columns: Columns::new(columns), header: None, pages: Pages::default(), rows: 0 }
    }

    pub(super) async fn print(&mut self, rows: impl Iterator<Item = &Row> + Clone) -> Result<(), Failure> {
        if self.format != Format::Jsonl {
            self.columns.learn(rows.clone())?;
        }
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            self.print_page(&Vec::from_iter(rows.by_ref().take(PAGE_ROWS))).await?;
        }
        Ok(())
    }

    /// After the last row. A result with none still has its header.
    pub(super) async fn finish(&mut self) -> Result<(), Failure> {
        if self.rows == 0 && !self.columns.names.is_empty() {
            self.print_page(&[]).await?;
        }
        if self.format == Format::Table {
            write(format!("{}{}\n", self.pages.close(), table::count(self.rows))).await?;
        }
        Ok(())
    }

    /// Draws the last line of a table that was cut short, where a person reads it. A full pipe would hold this up.
    pub(super) fn close_table(&mut self) {
        if io::stdout().is_terminal() {
            // A terminal that is gone has no use for it.
            output::write(self.pages.close().as_bytes()).ok();
        }
    }

    async fn print_page(&mut self, rows: &[&Row]) -> Result<(), Failure> {
        self.rows += rows.len();
        let text = match self.format {
            Format::Table => self.pages.add(&self.columns.names, rows)?,
            Format::Jsonl => rows.iter().flat_map(|row| [row.json(), "\n"]).collect(),
            Format::Csv => self.csv(rows)?,
        };
        write(text).await
    }

    fn csv(&mut self, rows: &[&Row]) -> Result<String, Failure> {
        let (writer, mut text) = (CsvWriter::new(&self.columns.names), Vec::new());
        match self.header.replace(self.columns.names.len()).map(|written| self.columns.names.get(written)) {
            None => {
                writer.header(&mut text);
                text.push(b'\n');
            }
            Some(Some(name)) => {
                return Err(Failure::failed(format!(
                    "a later row has the field `{name}`, which the header lacks; list the columns in place of `*`"
                )));
            }
            Some(None) => {}
        }
        for row in rows {
            writer.encode(&row.parse::<&RawValue>()?, &mut text).map_err(Failure::failed)?;
            text.push(b'\n');
        }
        String::from_utf8(text).map_err(Failure::failed)
    }
}

/// On another thread, so that a full pipe does not keep a signal from being heard.
pub(super) async fn write(text: String) -> Result<(), Failure> {
    let text = if io::stdout().is_terminal() { terminal::escape_controls(&text, &['\n']) } else { text };
    tokio::task::spawn_blocking(move || output::write(text.as_bytes())).await.map_err(Failure::failed)?
}
