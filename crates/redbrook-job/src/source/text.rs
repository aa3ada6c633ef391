//! The formats of `file` and `stdin`.

use std::num::NonZeroUsize;
use std::path::Path;

use redbrook_connectors::format::{self, CsvDecoder, Encoding, Header, Row};
use redbrook_core::Cause;
use serde::Deserialize;

use crate::decode::{Columns, DecimalMark, RecordReader, Schema};
use crate::problem::Problem;
use crate::shape::{Rest, Shape};
use crate::value::Record;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize)]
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
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csv,
    Tsv,
    #[serde(alias = "json")]
    Jsonl,
}

/// How the text is read.
pub(super) struct Text {
    format: Format,
    separator: Option<u8>,
    pub(super) encoding: Encoding,
    pub(super) max_record_size: Option<NonZeroUsize>,
}

impl Model {
    pub(super) fn compile(self, schema: &mut Schema) -> Result<Text, Problem> {
        let format = match (self.format, &self.path) {
            (Some(format), _) => format,
            (None, Some(path)) => path.check(|path| Format::of_path(path))?,
            (None, None) => Format::Jsonl,
        };
        let separator = match &self.separator {
            Some(separator) => Some(separator.check(|text| format.separator(text))?),
            None => (format == Format::Tsv).then_some(b'\t'),
        };
        let encoding = self.encoding.map(|name| name.check(|name| Ok(name.parse()?))).transpose()?;
        schema.nulls = self.nulls.0;
        schema.decimal = self.decimal;
        Ok(Text {
            format,
            separator,
            encoding: encoding.unwrap_or_default(),
            max_record_size: self.max_record_size,
        })
    }
}

impl Format {
    fn of_path(path: &str) -> Result<Self, Problem> {
        match Path::new(&path.to_lowercase()).extension().and_then(|extension| extension.to_str()) {
            // Spreadsheets put any of the separators under either ending.
            Some("csv" | "tsv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson" | "json") => Ok(Self::Jsonl),
            _ => Err(Problem::new(format!("the name `{path}` does not tell the file's format"))
                .help("set `format` to `csv`, `tsv` or `jsonl`")),
        }
    }

    fn separator(self, text: &str) -> Result<u8, Problem> {
        match text.as_bytes() {
            _ if self != Self::Csv => Err(Problem::new("`separator` is for `format: csv`")),
            [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(*byte),
            _ => Err(Problem::new("a separator is one ASCII character, and not a quote or a line end")
                .help("write a tab as \"\\t\", in double quotes")),
        }
    }
}

impl Text {
    pub(super) fn shape(&self) -> Shape {
        Shape::new(if self.format == Format::Jsonl { Rest::Json } else { Rest::Text })
    }

    pub(super) fn format(&self, reader: RecordReader) -> format::Format<Record> {
        match (self.format, self.separator) {
            (Format::Jsonl, _) => format::lines(reader),
            (_, Some(separator)) => format::csv_with(reader).separator(separator).into(),
            (_, None) => format::csv_with(reader).into(),
        }
    }
}

impl CsvDecoder<Record> for RecordReader {
    type Layout = Columns;

    fn columns(&self) -> Vec<String> {
        self.names().map(Into::into).collect()
    }

    fn layout(&self, header: &Header) -> Result<Columns, Cause> {
        Ok(self.under_header(header.names().iter().map(String::as_str), header.separator()))
    }

    #[inline]
    fn decode(&self, columns: &Columns, row: &Row<'_>) -> Result<Record, Cause> {
        Ok(self.row(columns, |index| row.get(index).unwrap_or(""))?)
    }
}
