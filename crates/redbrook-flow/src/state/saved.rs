//! Stands in for the store in the tests of tables.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::store::Commit;

use super::log::StoredState;
use super::log::entry::{self, Section};
use super::log::segment::Listing;
use super::{Changes, Field, Table};

/// What one table has saved.
#[derive(Default)]
pub(crate) struct Saved {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    segments: BTreeMap<String, Bytes>,
    stored: StoredState,
}

impl Saved {
    /// It checks the table's count of its fields, and that it removes only what is stored.
    pub(crate) fn save(&mut self, table: &mut dyn Table) {
        let (mut changes, mut commit) = (Changes::after(&self.stored, 0), Commit::default());
        changes.save(0, 0, table).unwrap();
        changes.move_segments_to(&mut commit);
        self.segments.extend(commit.added.into_iter().map(|blob| (blob.name, blob.bytes)));
        commit.removed.iter().for_each(|name| assert!(self.segments.remove(name).is_some()));
        entry::for_each(&changes.encoded, |entry| match entry.value() {
            Some(value) => drop(self.entries.insert(entry.name().into(), value.into())),
            None => assert!(self.entries.remove(entry.name()).is_some()),
        })
        .unwrap();
        changes.update(&mut self.stored);
        let size = self.stored.sizes[0];
        assert_eq!((self.entries.len() as u64, self.segments.len() as u64), (size.entries(), size.segments));
    }

    pub(crate) fn restore(&self, table: &mut dyn Table) {
        for (name, value) in &self.entries {
            match Section::split(name).unwrap() {
                (Section { is_segments: false, .. }, name) => {
                    table.restore(&Field::parse(name, value, &self.stored.layouts).unwrap())
                }
                (_, name) => {
                    let Listing { id, trimmed, .. } = Listing::parse(0, name, value).unwrap();
                    table.restore_segment(id, self.segments[&id.blob_name()].clone(), trimmed)
                }
            }
            .unwrap();
        }
        table.restored().unwrap();
    }
}
