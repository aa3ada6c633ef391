//! The formats of `file` and `stdin`.

use std::num::NonZeroUsize;
use std::path::Path;

use redbrook_connectors::format::{self, CsvDecoder, Encoding, Header, Row};
use redbrook_core::Cause;
use redbrook_sql::decode::{Columns, DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema};
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::payload::Payload;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    pub(super) path: Option<Spanned<String>>,
    format: Option<Format>,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
    separator: Option<Spanned<String>>,
    encoding: Option<Spanned<String>>,
    max_record_size: Option<NonZeroUsize>,
    field: Option<Spanned<SmolStr>>,
    pub(super) follow: Option<Spanned<bool>>,
    pub(super) allow_gaps: Option<Spanned<bool>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csv,
    Tsv,
    Jsonl,
    /// An array, or JSON Lines.
    Json,
    #[serde(alias = "text")]
    Lines,
}

/// How the text is read.
pub(super) struct Text {
    format: Format,
    separator: Option<u8>,
    /// How a line is read, in the format `lines`.
    line: Payload,
    pub(super) encoding: Encoding,
    pub(super) max_record_size: Option<NonZeroUsize>,
}

impl Model {
    pub(super) fn compile(self, decoding: &mut Decoding) -> Result<Text, Problem> {
        let format = match (self.format, &self.path) {
            (Some(format), _) => format,
            (None, Some(path)) => path.check(|path| Format::of_path(path))?,
            (None, None) => Format::Jsonl,
        };
        let separator = match &self.separator {
            Some(text) if format != Format::Csv => {
                return Err(text.problem("`separator` is for `format: csv`"));
            }
            Some(text) => Some(text.check(|text| separator(text))?),
            None => (format == Format::Tsv).then_some(b'\t'),
        };
        let encoding = self.encoding.map(|name| name.check(|name| Ok(name.parse()?))).transpose()?;
        if let Some(field) = self.field.as_ref().filter(|_| format != Format::Lines) {
            return Err(field
                .problem("`field` names the field that holds a line")
                .help("add `format: lines`, or remove `field`"));
        }
        decoding.nulls = self.nulls.0;
        decoding.decimal = self.decimal;
        Ok(Text {
            format,
            separator,
            line: Payload::Text(self.field.map_or("line".into(), Spanned::into_inner)),
            encoding: encoding.unwrap_or_default(),
            max_record_size: self.max_record_size,
        })
    }
}

impl Format {
    fn of_path(path: &str) -> Result<Self, Problem> {
        match Path::new(path.to_lowercase().trim_end_matches(".gz"))
            .extension()
            .and_then(|extension| extension.to_str())
        {
            // Spreadsheets put any of the separators under either ending.
            Some("csv" | "tsv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson") => Ok(Self::Jsonl),
            Some("json") => Ok(Self::Json),
            _ => Err(Problem::new(format!("the name `{path}` does not tell the file's format"))
                .help("set `format` to `csv`, `tsv`, `jsonl`, `json` or `lines`")),
        }
    }
}

pub(crate) fn separator(text: &str) -> Result<u8, Problem> {
    match text.as_bytes() {
        [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
        _ => Err(Problem::new("a separator is one ASCII character, and not a quote or a line end")
            .help("write a tab as \"\\t\", in double quotes")),
    }
}

impl Text {
    pub(super) fn schema(&self) -> Schema {
        match self.format {
            Format::Csv | Format::Tsv => Schema::new(Rest::Text),
            Format::Jsonl | Format::Json => Schema::new(Rest::Json),
            Format::Lines => self.line.schema(),
        }
    }

    pub(super) fn format(&self, reader: RecordReader) -> format::Format<Record> {
        match (self.format, self.separator) {
            (Format::Jsonl, _) => format::lines(reader),
            (Format::Json, _) => format::json_with(reader),
            (Format::Lines, _) => format::lines(self.line.decoder(reader)),
            (_, Some(separator)) => format::csv_with(Rows(reader)).separator(separator).into(),
            (_, None) => format::csv_with(Rows(reader)).into(),
        }
    }
}

/// Reads the rows of a CSV file as records.
struct Rows(RecordReader);

impl CsvDecoder<Record> for Rows {
    type Layout = Columns;

    fn columns(&self) -> Vec<String> {
        self.0.names().map(Into::into).collect()
    }

    fn layout(&self, header: &Header) -> Result<Columns, Cause> {
        Ok(self.0.under_header(header.names().iter().map(String::as_str), header.separator()))
    }

    #[inline]
    fn decode(&self, columns: &Columns, row: &Row<'_>) -> Result<Record, Cause> {
        Ok(self.0.row(columns, |index| row.get(index).unwrap_or(""))?)
    }
}
