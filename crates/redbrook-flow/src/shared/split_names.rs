//! The names of splits by their numbers in stamps, for the places of dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;

use redbrook_core::{Result, TaskId};

use super::Shared;
use super::state_reader::StateReader;
use crate::data;
use crate::operators::contract::SplitName;
use crate::state::{Catalog, SplitEntry, field_name};

const MOST_FETCHED: usize = 4_096;

#[derive(Default)]
pub(crate) struct SplitNames {
    /// The catalogs of the pools that run on this worker.
    pub pools: BTreeMap<TaskId, Catalog>,
    /// What the store had for others.
    fetched: BTreeMap<u32, Arc<str>>,
    reader: Arc<StateReader>,
}

impl Shared {
    pub(super) fn name_of_split(&self, number: u32) -> Option<SplitName> {
        let (task, index) = self.manifest.reader_of(number)?;
        let own_name = self.split(task)?;
        let Some(index) = index else { return Some(SplitName::Known(own_name.into())) };
        let names = self.names.lock();
        let entry = names.pools.get(&task).and_then(|pool| pool.get(index));
        Some(match entry.map(|entry| entry.name).or_else(|| names.fetched.get(&number).cloned()) {
            Some(name) => SplitName::Known(name),
            None => SplitName::Elsewhere(format!("{own_name}, split {}", index + 1)),
        })
    }

    /// Reads the name of a pool's split from the store. One that the pool has forgotten keeps its `stand_in`.
    pub(crate) async fn fetch_split_name(&self, number: u32, stand_in: &str) -> Result<Arc<str>> {
        let Some((task, Some(index))) = self.manifest.reader_of(number) else { return Ok(stand_in.into()) };
        let (reader, field) = (self.names.lock().reader.clone(), field_name(0, &index, &())?);
        let entry = self.persist(|| reader.field(&*self.store, &self.job, task, 0, &field)).await?;
        let entry = entry.as_deref().map(data::decode::<SplitEntry>).transpose()?;
        let name = entry.map_or_else(|| stand_in.into(), |entry| entry.name);
        let fetched = &mut self.names.lock().fetched;
        if fetched.len() >= MOST_FETCHED {
            fetched.clear();
        }
        fetched.insert(number, name.clone());
        Ok(name)
    }
}
