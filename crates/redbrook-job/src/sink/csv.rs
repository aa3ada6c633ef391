//! The columns of a sink that writes CSV or TSV.

use std::collections::HashSet;

use redbrook_connectors::format::CsvWriter;
use redbrook_core::Encoder;
use redbrook_flow::Stream;
use redbrook_flow::process::Declarations;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Packer, Record};
use smol_str::SmolStr;

use super::Input;
use super::changing::event_fields;
use crate::yaml::Spanned;

const DEAD_LETTER: [&str; 7] = ["reason", "cause", "place", "step", "record", "record_base64", "at"];

#[derive(Clone)]
pub(super) struct Csv {
    separator: u8,
    escapes_formulas: bool,
    /// `None` if only the first record can tell.
    columns: Option<Vec<SmolStr>>,
    /// For change events, which have columns of their own: the fields of their rows, or none for all.
    row_fields: Option<Vec<SmolStr>>,
}

impl Csv {
    pub(super) fn compile(
        separator: u8,
        escapes_formulas: bool,
        listed: Vec<Spanned<SmolStr>>,
        Input { schema, changing, .. }: Input<'_>,
    ) -> Result<Self, Problem> {
        let is_listed = !listed.is_empty();
        let mut columns = match (&listed[..], schema) {
            ([], None) => Some(DEAD_LETTER.map(SmolStr::new).into()),
            ([first, ..], None) => return Err(first.problem("`rejects` have columns of their own")),
            ([], Some(schema)) => schema.all_names(),
            (_, Some(schema)) => {
                listed.iter().try_for_each(|name| name.check(|name| schema.field(name).map(drop)))?;
                Some(listed.into_iter().map(Spanned::into_inner).collect())
            }
        };
        let row_fields = changing.map(|_| {
            let mut names = columns.replace(event_fields()).filter(|_| is_listed).unwrap_or_default();
            let mut seen = HashSet::new();
            names.retain(|name| seen.insert(name.clone()));
            names
        });
        Ok(Self { separator, escapes_formulas, columns, row_fields })
    }

    pub(super) fn packer(&self) -> Packer {
        self.row_fields.as_ref().filter(|names| !names.is_empty()).map_or_else(Packer::whole, Packer::of)
    }

    pub(super) fn required(&self) -> FieldSet {
        FieldSet::whole().with(self.row_fields.as_ref().or(self.columns.as_ref()).into_iter().flatten())
    }

    /// The writer, if the columns are known.
    pub(super) fn writer(&self) -> Option<CsvWriter> {
        self.columns.as_deref().map(|columns| self.writer_of(columns))
    }

    fn writer_of(&self, columns: &[SmolStr]) -> CsvWriter {
        CsvWriter::new(columns.iter().map(SmolStr::as_str))
            .separator(self.separator)
            .escape_formulas(self.escapes_formulas)
    }

    /// Says whether a text starts with a header that this could have written, of whichever columns. The writer quotes each
    /// cell that has a quote, a comma, a semicolon or a tab, but not one that has a `|`.
    pub(super) fn header_test(&self) -> impl Fn(&[u8]) -> bool + Send + Sync + use<> {
        let separator = self.separator;
        move |text| {
            let unquoted = text.split(|&byte| byte == b'"').step_by(2).flatten().copied();
            let header: Vec<u8> = unquoted.take_while(|&byte| byte != b'\n').collect();
            let others: &[u8] = if header.contains(&separator) { b",;\t" } else { b",;\t|" };
            !text.starts_with(b"{\"")
                && header.iter().all(|byte| *byte == separator || !others.contains(byte))
        }
    }

    /// The row of each record, the first with the header above it. That it has been written is state, under a name that
    /// `place` decides.
    pub(super) fn rows(&self, records: Stream<Record>, place: &str) -> Stream<String> {
        let (csv, mut declare) = (self.clone(), Declarations::new());
        let header = declare.value::<Vec<SmolStr>>("header");
        let rows = records.key_by(|_| 0u8).process(declare).each(move |record: &Record, cx| {
            let (written, mut out) = (header.get(cx), Vec::new());
            let own = || record.iter().map(|(name, _)| name.clone()).collect();
            let columns = written.clone().or_else(|| csv.columns.clone()).unwrap_or_else(own);
            let is_lost = |(name, _): &(&SmolStr, _)| {
                csv.columns.as_ref().is_none_or(|all| all.contains(name)) && !columns.contains(name)
            };
            if let Some((name, _)) = record.iter().find(is_lost) {
                return Err(format!(
                    "it has the field `{name}`, which the header lacks; list every column under `columns`"
                )
                .into());
            }
            let writer = csv.writer_of(&columns);
            if written.is_none() {
                writer.header(&mut out);
                out.push(b'\n');
            }
            writer.encode(record, &mut out)?;
            cx.emit(String::from_utf8(out)?);
            if written.is_none() {
                header.set(cx, &columns);
            }
            Ok(())
        });
        rows.id(format!("csv-{:08x}", xxhash_rust::xxh3::xxh3_64(place.as_bytes()) as u32)).mirrors_sink()
    }
}
