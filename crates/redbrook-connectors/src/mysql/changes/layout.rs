//! A table's columns as the log describes them before its rows, so each row has the columns of its time.

use std::io;
use std::sync::Arc;

use mysql_async::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, TableMapEvent};
use mysql_async::consts::ColumnType;
use mysql_common::io::ParseBuf;

use super::field::Field;
use super::types::{Charset, Types};
use crate::database::{Cell, Row};

pub(super) struct Layout {
    names: Arc<[Box<str>]>,
    fields: Vec<Field>,
}

fn lacking(what: &str) -> io::Error {
    io::Error::other(format!("it was logged without {what}, as when binlog_row_metadata was not FULL"))
}

impl Layout {
    pub(super) fn new(id: &Arc<str>, map: &TableMapEvent<'_>, types: &Types) -> io::Result<Self> {
        let metadata = OptionalMetaExtractor::new(map.iter_optional_meta())?;
        let names = metadata
            .iter_column_name()
            .map(|name| Ok(name?.name().into()))
            .collect::<io::Result<Arc<[Box<str>]>>>()?;
        if names.len() as u64 != map.columns_count() {
            return Err(lacking("the names of its columns"));
        }
        let (mut signedness, mut collations) = (metadata.iter_signedness(), metadata.iter_charset());
        let mut labels = Labels::of(map)?;
        let mut fields = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let kind =
                map.get_column_type(index).map_err(io::Error::other)?.ok_or_else(|| lacking("a type"))?;
            let has_charset = kind.is_character_type()
                || kind == ColumnType::MYSQL_TYPE_VECTOR
                || (kind == ColumnType::MYSQL_TYPE_GEOMETRY && types.is_mariadb);
            let collation = has_charset
                .then(|| collations.next().ok_or_else(|| lacking("a character set"))?)
                .transpose()?;
            fields.push(Field {
                kind,
                meta: map.get_column_metadata(index).unwrap_or_default().into(),
                is_unsigned: kind.is_numeric_type() && signedness.next() == Some(true),
                charset: collation.map_or(Charset::Binary, |collation| types.charset(collation)),
                labels: if kind.is_enum_or_set_type() { labels.next(kind, types)? } else { Vec::new() },
                disguise: types.disguise(id, name).map(Into::into),
            });
        }
        Ok(Self { names, fields })
    }

    /// Takes a row off `data`, which has the columns that are `present`. The inner error is about one of its values.
    pub(super) fn row<'a>(
        &'a self,
        present: &[bool],
        data: &mut ParseBuf<'a>,
    ) -> io::Result<Result<Row, String>> {
        let count = present.iter().filter(|is_present| **is_present).count();
        let nulls: &[u8] = data.parse(count.div_ceil(8))?;
        let mut are_null = (0..count).map(|at| nulls[at / 8] >> (at % 8) & 1 == 1);
        let (mut cells, mut fault) = (Vec::with_capacity(self.fields.len()), None);
        for ((field, name), is_present) in self.fields.iter().zip(&*self.names).zip(present) {
            cells.push(match is_present.then(|| are_null.next()).flatten() {
                // A session can choose to log less than the server's setting says.
                None => Cell::Unchanged,
                Some(true) => Cell::Null,
                Some(false) => field.read(data)?.unwrap_or_else(|cause| {
                    fault.get_or_insert(format!("column {name:?}: {cause}"));
                    Cell::Null
                }),
            });
        }
        Ok(fault.map_or_else(|| Ok(Row::new(self.names.clone(), cells)), Err))
    }
}

/// The labels of a table's enums and sets, in their columns' order. The driver mixes their character sets up.
#[derive(Default)]
struct Labels {
    enums: Vec<Vec<Vec<u8>>>,
    sets: Vec<Vec<Vec<u8>>>,
    default_collation: u16,
    /// By the column's number among enums and sets together.
    collations: Vec<(u64, u16)>,
    taken: u64,
}

impl Labels {
    fn of(map: &TableMapEvent<'_>) -> io::Result<Self> {
        let mut labels = Self::default();
        for field in map.iter_optional_meta() {
            match field? {
                OptionalMetadataField::EnumStrValue(enums) => {
                    for values in enums.iter_values() {
                        labels.enums.insert(
                            0,
                            values?.values().iter().map(|label| label.value_raw().into()).collect(),
                        );
                    }
                }
                OptionalMetadataField::SetStrValue(sets) => {
                    for values in sets.iter_values() {
                        labels.sets.insert(
                            0,
                            values?.values().iter().map(|label| label.value_raw().into()).collect(),
                        );
                    }
                }
                OptionalMetadataField::EnumAndSetDefaultCharset(charsets) => {
                    labels.default_collation = charsets.default_charset();
                    let others = charsets
                        .iter_non_default()
                        .map(|other| other.map(|it| (it.column_index(), it.charset())));
                    labels.collations = others.collect::<io::Result<_>>()?;
                }
                OptionalMetadataField::EnumAndSetColumnCharset(charsets) => {
                    labels.collations =
                        (0..).zip(charsets.iter_charsets().collect::<io::Result<Vec<_>>>()?).collect();
                }
                _ => {}
            }
        }
        Ok(labels)
    }

    fn next(&mut self, kind: ColumnType, types: &Types) -> io::Result<Vec<Box<str>>> {
        let own = self.collations.iter().find(|(number, _)| *number == self.taken);
        let charset = types.charset(own.map_or(self.default_collation, |(_, collation)| *collation));
        self.taken += 1;
        let raw = if kind.is_enum_type() { self.enums.pop() } else { self.sets.pop() };
        raw.ok_or_else(|| lacking("labels"))?
            .iter()
            .map(|label| charset.decode(label).map_err(io::Error::other))
            .collect()
    }
}
