//! How many records a sink is given at once.

use std::sync::Arc;

use parking_lot::Mutex;
use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::{Cause, Result, Sink};
use redbrook_flow::{Items, Job, MemoryStore};

use crate::paused::simulate;

const RECORDS: usize = 30_000;

struct Counting {
    max_records: usize,
    deliveries: Arc<Mutex<Vec<usize>>>,
}

impl Sink for Counting {
    type Item = ();

    fn name(&self) -> String {
        "counting".into()
    }

    fn max_delivery_records(&self) -> usize {
        self.max_records
    }

    fn encode(&self, (): &(), out: &mut Vec<u8>) -> Result<(), Cause> {
        out.push(0);
        Ok(())
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        self.deliveries.lock().push(delivery.records.len());
        Ok(Receipt::Taken)
    }
}

fn largest_delivery(max_records: usize) -> usize {
    let (job, deliveries) = (Job::new("test").batch_size(1_000), Arc::new(Mutex::new(Vec::new())));
    job.read(Items::new([(); RECORDS])).write(Counting { max_records, deliveries: deliveries.clone() });
    simulate(1, job.run(MemoryStore::new())).unwrap();
    let deliveries = deliveries.lock();
    assert_eq!(deliveries.iter().sum::<usize>(), RECORDS);
    deliveries.iter().copied().max().unwrap()
}

#[test]
fn a_task_commits_when_a_sink_has_as_many_records_as_it_wants() {
    assert_eq!(largest_delivery(2_000), 2_000);
    assert!(largest_delivery(usize::MAX) > 10_000);
}
