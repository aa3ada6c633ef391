//! A sink that keeps its rows and its markers on a shard, and writes both in one step.

use std::collections::BTreeMap;
use std::sync::Arc;

use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::{Cause, JobId, Marker, Result, Sink, TaskId};
use redbrook_testkit::Failpoint;

use crate::orders::Row;
use crate::rules::Rule;
use crate::world::Link;

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub rows: Vec<Row>,
    markers: BTreeMap<(JobId, TaskId), Marker>,
}

/// One worker's way to the ledger.
pub(crate) struct LedgerSink(pub Arc<Link>);

impl Sink for LedgerSink {
    type Item = Row;

    fn name(&self) -> String {
        "ledger".into()
    }

    fn encode(&self, row: &Row, out: &mut Vec<u8>) -> Result<(), Cause> {
        Ok(serde_json::to_writer(out, row)?)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let world = &self.0.world;
        let append = |ledger: &mut Ledger| {
            let held = ledger.markers.entry((delivery.job.clone(), delivery.task)).or_default();
            if *held != delivery.previous && world.rules.keeps(Rule::SinkMarker) {
                return Ok(Receipt::Holds(*held));
            }
            *held = delivery.marker;
            ledger
                .rows
                .extend(delivery.records.iter().map(|row| serde_json::from_slice::<Row>(row).unwrap()));
            Ok(Receipt::Taken)
        };
        self.0.pass(Failpoint { call: "deliver", after: false }).await?;
        let receipt = world.ledger.write(world.rules.keeps(Rule::WaitAfterSinkDelivery), append).await;
        self.0.pass(Failpoint { call: "deliver", after: true }).await?;
        receipt
    }
}
