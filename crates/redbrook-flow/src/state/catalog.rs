use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use redbrook_core::Result;
use serde::{Deserialize, Serialize};

use super::{Changes, Field, Table, Values};

/// The splits of a [pooled](redbrook_core::Source::is_pooled) source, each under its index. They are the state of the
/// source's step, so a commit costs only those that have moved. Clones are one catalog.
#[derive(Clone, Default)]
pub(crate) struct Catalog(Arc<Mutex<Values<u32, SplitEntry>>>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SplitEntry {
    pub name: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<Bytes>,
    /// The number of readable records before the position.
    #[serde(skip_serializing_if = "is_default")]
    pub records: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// Whether it came after the first listing, and has no position yet.
    #[serde(skip_serializing_if = "is_default")]
    pub is_added: bool,
    /// The version that is read to its end.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<u64>,
    /// Its size as it was last listed, and how much of that is still to be read.
    pub size: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub unread: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Catalog {
    pub(crate) fn get(&self, index: u32) -> Option<SplitEntry> {
        self.0.lock().get(&index).cloned()
    }

    pub(crate) fn set(&self, index: u32, entry: Option<SplitEntry>) {
        let mut entries = self.0.lock();
        match entry {
            Some(entry) => entries.insert(index, entry),
            None => entries.remove(&index),
        };
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What `pick` takes from each entry, in no order.
    pub(crate) fn pick<T>(&self, mut pick: impl FnMut(u32, &SplitEntry) -> Option<T>) -> Vec<T> {
        self.0.lock().iter().filter_map(|(&index, entry)| pick(index, entry)).collect()
    }
}

impl Table for Catalog {
    fn unsaved(&self) -> usize {
        self.0.lock().table().unsaved()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.0.lock().table().save(changes)
    }

    fn fields(&self) -> usize {
        self.0.lock().table().fields()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        self.0.lock().table().restore(field)
    }

    fn restored(&mut self) -> Result<()> {
        self.0.lock().table().restored()
    }
}
