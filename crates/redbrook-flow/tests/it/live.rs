//! What the tests of a running job share.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::{Cause, Result, Sink};
use redbrook_flow::{Collect, Items, Job, JobHandle, JobStatus};
use tokio::sync::RwLock;

use crate::harness::NOW;
use crate::orders::{self, Order, Row};

/// The revenue job, on a clock that follows paused time.
pub(crate) fn revenue(input: &Items<Order>, rows: impl Sink<Item = Row>) -> Job {
    let job = Job::new("test").partitions(2).clock_from(NOW);
    orders::revenue(orders::timed(&job, input.clone())).write(rows);
    job
}

/// `harness::simulate` puts a limit on the wait.
pub(crate) async fn until(job: &JobHandle, is_met: impl Fn(&JobStatus) -> bool) -> JobStatus {
    loop {
        let status = job.status();
        if is_met(&status) {
            return status;
        }
        tokio::select! {
            biased;
            () = tokio::time::sleep(Duration::from_millis(50)) => {}
            ended = job.wait() => panic!("the job ended with {ended:?}, at {status:?}"),
        }
    }
}

/// A sink that blocks while its gate is locked for writing.
#[derive(Clone, Default)]
pub(crate) struct Gated {
    pub rows: Collect<Row>,
    pub gate: Arc<RwLock<()>>,
}

impl Sink for Gated {
    type Item = Row;

    fn name(&self) -> String {
        self.rows.name()
    }

    fn encode(&self, row: &Row, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.rows.encode(row, out)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let _open = self.gate.read().await;
        self.rows.deliver(delivery).await
    }
}
