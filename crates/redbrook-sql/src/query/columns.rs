//! The columns of one query, and the tables that it scans.

use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::emit::Table;
use super::scalar::{Column, Scalar};
use crate::schema::Schema;

/// Longer names would only fill a plan's lines.
const LONGEST_NAME: usize = 60;

pub(super) type ColumnSet = BTreeSet<Column>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct ScanId(usize);

#[derive(Default)]
pub(super) struct Columns {
    /// Each one's name, and the alias of the table that it is a field of.
    names: Vec<(SmolStr, Option<SmolStr>)>,
    scans: Vec<Scan>,
}

/// One mention of a table. A table may have any fields, so it gets a column for each as that is named.
pub(super) struct Scan {
    pub table: Table,
    pub schema: Arc<Schema>,
    /// Whether it has one row at most.
    pub is_single: bool,
    pub fields: Vec<(SmolStr, Column)>,
    /// Each whole record as an object, for `*`.
    pub whole: Column,
    alias: SmolStr,
}

impl Columns {
    pub(super) fn add(&mut self, name: &str) -> Column {
        self.add_named(name.chars().take(LONGEST_NAME).collect(), None)
    }

    /// A column that is named after what it holds.
    pub(super) fn add_for(&mut self, value: &Scalar) -> Column {
        self.add(&value.text(self))
    }

    fn add_named(&mut self, name: SmolStr, table: Option<SmolStr>) -> Column {
        self.names.push((name, table));
        Column(self.names.len() - 1)
    }

    pub(super) fn add_scan(
        &mut self,
        table: Table,
        alias: &str,
        schema: Arc<Schema>,
        is_single: bool,
    ) -> ScanId {
        let whole = self.add_named("*".into(), Some(alias.into()));
        self.scans.push(Scan { table, schema, is_single, fields: Vec::new(), whole, alias: alias.into() });
        ScanId(self.scans.len() - 1)
    }

    pub(super) fn scan(&self, scan: ScanId) -> &Scan {
        &self.scans[scan.0]
    }

    pub(super) fn field(&mut self, scan: ScanId, name: &str) -> Column {
        if let Some(&(_, column)) = self.scan(scan).fields.iter().find(|(own, _)| own == name) {
            return column;
        }
        let column = self.add_named(name.into(), Some(self.scan(scan).alias.clone()));
        self.scans[scan.0].fields.push((name.into(), column));
        column
    }

    /// The fields that its table is known to have.
    pub(super) fn known_fields(&mut self, scan: ScanId) -> Vec<(SmolStr, Column)> {
        let schema = Arc::clone(&self.scan(scan).schema);
        schema.names().map(|name| (name.clone(), self.field(scan, name))).collect()
    }

    pub(super) fn name(&self, column: Column) -> &SmolStr {
        &self.names[column.0].0
    }

    /// With its table's alias, where there are several tables.
    pub(super) fn label(&self, column: Column) -> SmolStr {
        match &self.names[column.0] {
            (name, Some(table)) if self.scans.len() > 1 => format_smolstr!("{table}.{name}"),
            (name, _) => name.clone(),
        }
    }
}
