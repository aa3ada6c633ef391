//! A crash between each two steps of the protocol, and a reply lost after each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::source::Split;
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{Cause, Error, Result, Sink, Source};
use redbrook_flow::{Collect, FolderStore, Items, Job, MemoryStore};
use redbrook_testkit::FaultyStore;

use crate::harness::{self, Crash};
use crate::orders::{self, Order, Row};

/// A source or a sink with failpoints around its steps of the protocol.
struct Crashing<T>(T, Crash);

impl Source for Crashing<Items<Order>> {
    type Item = Order;
    type Position = usize;
    type Reader = <Items<Order> as Source>::Reader;

    fn name(&self) -> String {
        self.0.name()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        self.0.splits().await
    }

    async fn open(&self, split: Split<usize>) -> Result<Self::Reader> {
        self.0.open(split).await
    }

    async fn confirm(&self, _: Split<usize>) -> Result<()> {
        self.1.point().await;
        Ok(())
    }
}

impl Sink for Crashing<Collect<Row>> {
    type Item = Row;

    fn name(&self) -> String {
        self.0.name()
    }

    fn encode(&self, row: &Row, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.0.encode(row, out)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        self.1.point().await;
        let receipt = self.0.deliver(delivery).await;
        self.1.point().await;
        receipt
    }
}

fn job(input: &[Vec<Order>], rows: &Collect<Row>, crash: &Crash) -> Job {
    let job = Job::new("test").partitions(2).batch_size(6).commit_interval(Duration::ZERO).snapshot_every(60);
    let source = Crashing(Items::in_splits(input.to_vec()), crash.clone());
    orders::revenue(orders::timed(&job, source)).write(Crashing(rows.clone(), crash.clone()));
    job
}

async fn assert_exact(input: &[Vec<Order>], rows: &Collect<Row>, store: Arc<dyn Store>, when: &str) {
    let late = orders::late_orders(&harness::dead_letters(store, "test").await);
    assert_eq!((rows.sorted(), late), orders::expected(input), "{when}");
}

/// Says whether the job got as far as the crash.
async fn crash_and_recover(point: usize, store: Arc<dyn Store>) -> bool {
    let (input, rows, crash) = (orders::random(7, 2, 24), Collect::new(), Crash::after(point));
    let every_call = crash.on_every_call(store.clone());
    let lease = Duration::from_millis(100);
    let crashed = tokio::select! {
        biased;
        () = crash.happened() => true,
        summary = job(&input, &rows, &crash).lease(lease).run(every_call) => summary.map(|_| false).unwrap(),
    };
    job(&input, &rows, &Crash::after(usize::MAX)).run(store.clone()).await.unwrap();
    assert_exact(&input, &rows, store, &format!("after a crash at failpoint {point}")).await;
    crashed
}

#[test]
fn a_crash_at_each_failpoint_changes_nothing() {
    let crashes =
        |&point: &usize| harness::simulate(1, crash_and_recover(point, MemoryStore::new().into_store()));
    let points = (0..).take_while(crashes).count();
    assert!(points > 150, "the job passed only {points} failpoints");
}

#[tokio::test]
async fn a_crash_on_the_folder_store_changes_nothing() {
    for point in (0..150).step_by(13) {
        let folder = tempfile::tempdir().unwrap();
        assert!(crash_and_recover(point, FolderStore::open(folder.path()).await.unwrap().into_store()).await);
    }
}

#[test]
fn a_lost_reply_to_each_call_changes_nothing() {
    for call in ["commit", "post", "forget", "acquire", "heartbeat", "head", "outbox", "next", "read_blobs"] {
        let (input, rows, store) =
            (orders::random(8, 2, 40), Collect::new(), MemoryStore::new().into_store());
        let replies = Arc::new(AtomicUsize::new(0));
        let counted = replies.clone();
        let lossy = FaultyStore::new(store.clone(), move |point| {
            let is_lost = point.call == call
                && point.after
                && counted.fetch_add(1, Ordering::Relaxed).is_multiple_of(2);
            async move { if is_lost { Err(Error::unavailable("the reply was lost")) } else { Ok(()) } }
        });
        harness::simulate(1, async {
            job(&input, &rows, &Crash::after(usize::MAX)).run(lossy).await.unwrap();
            assert_exact(&input, &rows, store, &format!("with every other reply to {call} lost")).await;
        });
        assert!(replies.load(Ordering::Relaxed) > 1, "{call} was not repeated");
    }
}
