use std::collections::HashMap;
use std::sync::Arc;

use redbrook_core::sink::{Delivery, Receipt, Sink};
use redbrook_core::{Cause, Guarantee, JobId, Marker, Result, TaskId};

use crate::data::{self, Data};
use crate::watched::Watched;

/// A sink that keeps its records in memory, each exactly once. Clones share them.
pub struct Collect<T>(Arc<Watched<Collected<T>>>);

struct Collected<T> {
    records: Vec<T>,
    markers: HashMap<(JobId, TaskId, String), Marker>,
}

impl<T: Clone> Collect<T> {
    /// An empty one.
    pub fn new() -> Self {
        Self(Arc::new(Watched::new(Collected { records: Vec::new(), markers: HashMap::new() })))
    }

    /// The records so far, in the order of their delivery.
    pub fn records(&self) -> Vec<T> {
        self.0.lock().records.clone()
    }

    /// The records so far, sorted: tasks deliver side by side, so their order differs from run to run.
    pub fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut records = self.records();
        records.sort();
        records
    }

    /// Waits until there are at least `count` records, and gives all that there are.
    pub async fn wait_for(&self, count: usize) -> Vec<T> {
        self.0.until(|collected| collected.records.len() >= count).await;
        self.records()
    }
}

impl<T: Clone> Default for Collect<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Collect<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Data> Sink for Collect<T> {
    type Item = T;

    fn name(&self) -> String {
        "collect".into()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        Ok(data::append_versioned(record, out)?)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let records: Vec<T> = delivery.records.iter().map(data::decode).collect::<Result<_>>()?;
        let mut receipt = Receipt::Taken;
        self.0.change(|collected| {
            let held = collected
                .markers
                .entry((delivery.job.clone(), delivery.task, delivery.step.clone()))
                .or_default();
            if *held == delivery.previous {
                *held = delivery.marker;
                collected.records.extend(records);
            } else {
                receipt = Receipt::Holds(*held);
            }
        });
        Ok(receipt)
    }
}
