//! The sink that hands a query's rows to the program. A program that does not take them holds the query up.
//!
//! A change is encoded as its weight and its sort values in MessagePack, which keeps their types, and then the row's JSON.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use redbrook_core::sink::{Delivery, Receipt, Records, Sink};
use redbrook_core::{Cause, Encoder, Error, Guarantee, JobId, Marker, Result, TaskId};
use redbrook_flow::Weighted;
use redbrook_sql::lower::Rows;
use redbrook_sql::query::SortField;
use redbrook_sql::value::{JsonObject, Record, Value};
use smallvec::SmallVec;
use tokio::sync::mpsc;

use super::Row;

#[derive(Clone)]
pub(super) struct Handover {
    order: Arc<[SortField]>,
    deliveries: mpsc::Sender<Records>,
    /// A process that was suspended past its lease delivers again.
    markers: Arc<Mutex<HashMap<(JobId, TaskId), Marker>>>,
}

impl Handover {
    pub(super) fn new(order: Arc<[SortField]>) -> (Self, mpsc::Receiver<Records>) {
        let (deliveries, receiver) = mpsc::channel(1);
        (Self { order, deliveries, markers: Arc::default() }, receiver)
    }

    pub(super) fn take(&self, rows: Rows) {
        match rows {
            Rows::Appends(records) => records.map(Weighted::added).write(self.clone()),
            Rows::Changes(changes) => changes.write(self.clone()),
        }
    }
}

impl Sink for Handover {
    type Item = Weighted<Record>;

    fn name(&self) -> String {
        "result".into()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, Weighted { row, weight }: &Weighted<Record>, out: &mut Vec<u8>) -> Result<(), Cause> {
        let values: SmallVec<[_; 4]> = self.order.iter().map(|by| row.get(&by.field)).collect();
        rmp_serde::encode::write(out, &(weight, values))?;
        if self.order.is_empty() {
            return JsonObject.encode(row, out);
        }
        let own = row.iter().filter(|(name, _)| self.order.iter().all(|by| by.field != **name));
        JsonObject.encode(&own.map(|(name, value)| (name.clone(), value.clone())).collect(), out)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        // Once the program has seen enough, the rest is dropped.
        let room = self.deliveries.reserve().await.ok();
        let mut markers = self.markers.lock().unwrap_or_else(PoisonError::into_inner);
        let held = markers.entry((delivery.job.clone(), delivery.task)).or_default();
        if *held != delivery.previous {
            return Ok(Receipt::Holds(*held));
        }
        *held = delivery.marker;
        if let Some(room) = room {
            room.send(delivery.records.clone());
        }
        Ok(Receipt::Taken)
    }
}

pub(super) fn decode(mut encoded: &[u8], order: &[SortField]) -> Result<Weighted<Row>> {
    let (weight, values): (i64, Vec<Value>) = rmp_serde::from_read(&mut encoded).map_err(Error::damaged)?;
    let json = str::from_utf8(encoded).map_err(Error::damaged)?;
    Ok(Weighted { row: Row::new(json, values.into_iter().zip(order)), weight })
}
