//! Reads state out of a store, where format 1 has it field by field.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::store::{Field, Format1, Store};
use redbrook_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::tables::Conversion;
use crate::shared::manifest::Manifest;
use crate::shared::progress::Progress;
use crate::state::log::InStore;
use crate::worker::savepoint::PartSink;

fn door(store: &dyn Store) -> Result<&dyn Format1> {
    store.format1().ok_or_else(|| {
        Error::invalid(format!(
            "{} cannot read the state of format 1; export a savepoint with the release that wrote it, and restore that",
            store.name()
        ))
    })
}

/// Gives `sink` a task's state.
pub(in crate::worker::savepoint) async fn copy_state(
    at: InStore<'_>,
    manifest: &Manifest,
    progress: &Progress,
    sink: &mut dyn PartSink,
) -> Result<()> {
    for (place, size) in progress.state.sizes.iter().enumerate().filter(|(_, size)| size.fields > 0) {
        let step = &manifest.step(at.task, place)?.id;
        let (mut pages, mut conversion) = (Pages::of(&at, step), Conversion::new(manifest, at.task, place)?);
        let copy = async {
            let mut seen = foldhash::HashSet::default();
            while let Some(mut fields) = pages.next().await? {
                fields.retain(|(name, _)| seen.insert(xxh3_128(name)));
                conversion.put(fields, sink).await?;
            }
            if seen.len() as u64 != size.fields {
                return Err(Error::damaged(format!(
                    "it has {} fields, and {} were committed; something other than the job has changed the store, so \
                     restore a savepoint or reset the job",
                    seen.len(),
                    size.fields
                )));
            }
            drop(seen);
            conversion.finish(sink).await
        };
        copy.await.map_err(|error| error.at(format!("the state of step {step} in task {}", at.task)))?;
    }
    Ok(())
}

/// The value of one field of a step.
pub(in crate::worker) async fn field(at: InStore<'_>, step: &str, name: Bytes) -> Result<Option<Bytes>> {
    door(at.store)?.field(at.job, at.task, step, name).await
}

/// Up to `most` of the fields that a step has for an encoded key, as they are stored.
pub(in crate::worker) async fn fields_of_key(
    at: InStore<'_>,
    step: &str,
    key: &[u8],
    most: usize,
) -> Result<Vec<Field>> {
    let (mut pages, mut found) = (Pages::of(&at, step), BTreeMap::new());
    while found.len() < most
        && let Some(fields) = pages.next().await?
    {
        let own =
            fields.into_iter().filter(|(name, _)| name.get(2..).is_some_and(|rest| rest.starts_with(key)));
        found.extend(own.take(most - found.len()));
    }
    Ok(found.into_iter().collect())
}

/// A step's fields, each at least once.
struct Pages<'a> {
    at: &'a InStore<'a>,
    step: &'a str,
    /// `None` after the last page.
    cursor: Option<Option<Bytes>>,
}

impl<'a> Pages<'a> {
    fn of(at: &'a InStore<'a>, step: &'a str) -> Self {
        Self { at, step, cursor: Some(None) }
    }

    async fn next(&mut self) -> Result<Option<Vec<Field>>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let page = door(self.at.store)?.fields(self.at.job, self.at.task, self.step, cursor).await?;
        self.cursor = page.cursor.map(Some);
        Ok(Some(page.items))
    }
}
