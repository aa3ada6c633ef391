//! Rows as a table for people.

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, CellAlignment, ColumnConstraint, Table, Width};
use indicatif::HumanCount;
use redbrook::edit::{JsonField, JsonRow};
use redbrook::job::Row;

use crate::exit::Failure;
use crate::terminal;

/// A cell shows no more of its text.
const LONGEST_CELL: usize = 1_000;
/// A table that would need narrower columns to fit the screen is left as wide as it is.
const NARROWEST: u16 = 8;
/// The space on each side of a column's text.
const PADDING: u16 = 2;

/// The columns and the lines of the terminal that standard output is, if it is one.
pub(super) fn screen_size() -> Option<(u16, u16)> {
    rustyline::DefaultEditor::new().ok()?.dimensions()
}

pub(super) fn count(rows: usize) -> String {
    format!("{} {}", HumanCount(rows as u64), if rows == 1 { "row" } else { "rows" })
}

/// A table with one line for each row, whose cells are cut to fit.
pub(super) fn compact(columns: &[String], rows: &[&Row]) -> Result<String, Failure> {
    let mut table = table_of(columns, rows)?;
    table.row_iter_mut().for_each(|row| _ = row.max_height(1));
    let widths = table.column_max_content_widths();
    Ok(fit(&mut table, &widths).to_string())
}

/// A table that is printed before all of its rows are known. Its columns only widen, and it has a new header when they do.
#[derive(Default)]
pub(super) struct Pages {
    widths: Vec<u16>,
    /// The first lines and the last line of the table that is open.
    frame: Option<(Vec<String>, String)>,
}

impl Pages {
    pub(super) fn add(&mut self, columns: &[String], rows: &[&Row]) -> Result<String, Failure> {
        let mut table = table_of(columns, rows)?;
        let earlier = self.widths.iter().copied().chain(std::iter::repeat(0));
        self.widths =
            table.column_max_content_widths().into_iter().zip(earlier).map(|(a, b)| a.max(b)).collect();
        let mut header: Vec<_> = fit(&mut table, &self.widths).lines().map(|line| line + "\n").collect();
        let last = header.pop().unwrap_or_default();
        let body =
            header.split_off(header.iter().position(|line| line.starts_with('╞')).map_or(0, |at| at + 1));
        let start = match &self.frame {
            Some((open, _)) if *open == header => String::new(),
            _ => self.close() + &header.concat(),
        };
        self.frame = Some((header, last));
        Ok(start + &body.concat())
    }

    /// The last line, if it is still to be printed.
    pub(super) fn close(&mut self) -> String {
        self.frame.take().map(|(_, last)| last).unwrap_or_default()
    }
}

fn table_of(columns: &[String], rows: &[&Row]) -> Result<Table, Failure> {
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_truncation_indicator("…");
    table.set_header(columns.iter().map(|name| shown(name)));
    for row in rows {
        let fields = row.parse::<JsonRow>()?;
        table.add_row(columns.iter().map(|name| cell(fields.get(name))).collect::<Result<Vec<_>, _>>()?);
    }
    Ok(table)
}

fn cell(field: Option<JsonField<'_>>) -> Result<Cell, Failure> {
    let Some(field) = field else { return Ok(Cell::new("NULL")) };
    let is_number = field.json().starts_with(|c: char| c == '-' || c.is_ascii_digit());
    let cell = Cell::new_owned(shown(&field.text().map_err(Failure::failed)?));
    Ok(if is_number { cell.set_alignment(CellAlignment::Right) } else { cell })
}

fn shown(text: &str) -> String {
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => terminal::escape_controls(&text[..end], &[]) + "…",
        None => terminal::escape_controls(text, &[]),
    }
}

/// Gives the columns these widths, but for the widest, which are narrowed until the table fits the screen.
fn fit<'a>(table: &'a mut Table, widths: &[u16]) -> &'a mut Table {
    let screen = screen_size().map_or(usize::MAX, |(columns, _)| columns.into());
    let fits = |most: &u16| {
        widths.iter().map(|width| usize::from(width.min(most) + PADDING + 1)).sum::<usize>() < screen
    };
    let widest = widths.iter().copied().fold(NARROWEST, u16::max);
    let most = (NARROWEST..=widest).rev().find(fits).unwrap_or(widest);
    let constraint =
        |width: &u16| ColumnConstraint::Absolute(Width::Fixed((*width).clamp(1, most) + PADDING));
    table.set_constraints(widths.iter().map(constraint))
}
