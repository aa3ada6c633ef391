use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contract::Step;
use super::mark::Mark;
use crate::database::session::{Listed, Table, TableName};

/// How far a [`Changes`](super::Changes) has come.
///
/// The changes before it add up to exactly this: the tables that are whole, and the rows of one more up to a key, as
/// they were at one place in the log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangesPosition {
    pub(super) mark: Option<Mark>,
    /// The last change that was taken of the transaction after the mark.
    pub(super) within: Step,
    /// Every table of which anything has been given.
    pub(super) tables: Arc<BTreeMap<TableName, Followed>>,
    pub(super) cursor: Option<Cursor>,
    /// Whether the run's reader has ended here.
    pub(super) is_last: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Followed {
    pub(super) id: Arc<str>,
    pub(super) is_whole: bool,
}

/// How far the table that is being copied has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub(super) name: TableName,
    pub(super) key: Vec<String>,
    pub(super) last: Vec<String>,
}

impl ChangesPosition {
    pub(super) fn has_whole(&self, table: &Listed) -> bool {
        self.tables.get(&table.name).is_some_and(|known| known.is_whole && known.id == table.id)
    }

    /// The key after which the copy of `table` goes on, if it can.
    pub(super) fn last_key_of(&self, table: &Table) -> Option<&[String]> {
        let Listed { name, id } = &table.listed;
        let is_same =
            self.tables.get(name).is_some_and(|known| known.id == *id) && table.can_order_by(&table.key);
        let cursor =
            self.cursor.as_ref().filter(|cursor| is_same && cursor.name == *name && cursor.key == table.key);
        cursor.map(|cursor| &cursor.last[..])
    }

    pub(super) fn set(&mut self, table: &Listed, is_whole: bool) {
        let tables = Arc::make_mut(&mut self.tables);
        // It has been renamed, and its changes now belong to the new name.
        tables.values_mut().filter(|known| known.id == table.id).for_each(|known| known.is_whole = false);
        tables.insert(table.name.clone(), Followed { id: table.id.clone(), is_whole });
    }

    pub(super) fn move_to(&mut self, mark: Mark) {
        (self.mark, self.within) = (Some(mark), Step::default());
    }

    /// After a gap, each table is cleared and copied again.
    pub(super) fn start_over(&mut self) {
        Arc::make_mut(&mut self.tables).values_mut().for_each(|known| known.is_whole = false);
        (self.mark, self.within, self.cursor) = (None, Step::default(), None);
    }
}
