//! What sinks get of weighted rows, when the halves of an update take different ways.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redbrook_core::source::Extent;
use redbrook_flow::process::Declarations;
use redbrook_flow::{Collect, Items, Job, MemoryStore, Stream, Update, Weighted};
use redbrook_testkit::FaultyStore;
use tokio::time::sleep;

use crate::harness::{self, simulate};

/// An order and its customer.
type Row = (u8, u32);
type Change = Weighted<Row>;
type Table = BTreeMap<u8, u32>;
type Step = fn(Stream<(u8, Change)>, &str) -> Stream<Update<Row>>;

const ORDERS: u8 = 12;

/// Takes each change through the task of its customer, as a join would.
fn by_customer(changes: Stream<Change>) -> Stream<(u8, Change)> {
    let changes = changes.key_by(|change| change.row.1).process(Declarations::new());
    changes.each(|change: &Change, cx| {
        cx.emit((change.row.0, change.clone()));
        Ok(())
    })
}

fn job(input: &Items<Vec<Change>>, step: Step, updates: &Collect<Update<Row>>) -> Job {
    let job = Job::new("test").partitions(4).lease(Duration::from_secs(2));
    step(by_customer(job.read(input.clone()).flat_map(|changes| changes)), "orders").write(updates.clone());
    job
}

/// Gives an order to another customer, or deletes it.
fn set(table: &mut Table, order: u8, customer: Option<u32>) -> Vec<Change> {
    let old = table.remove(&order).map(|old| Weighted::retracted((order, old)));
    table.extend(customer.map(|customer| (order, customer)));
    old.into_iter().chain(customer.map(|new| Weighted::added((order, new)))).collect()
}

/// The table that updates leave, and how many of them were deletions. Each must start from the row that is there.
fn follow(updates: &[Update<Row>]) -> (Table, usize) {
    let mut table = Table::new();
    for Update { before, after, copies } in updates {
        let (order, _) = before.or(*after).unwrap();
        assert_eq!((table.remove(&order), *copies), (before.map(|(_, customer)| customer), 1), "{updates:?}");
        table.extend(*after);
    }
    (table, updates.iter().filter(|update| update.after.is_none()).count())
}

/// Now and then it holds a task's batch back, while the other tasks go on.
fn uneven(store: &MemoryStore) -> FaultyStore {
    FaultyStore::new(store.clone(), |point| async move {
        if point.call == "post" && !point.after && fastrand::u8(..12) == 0 {
            sleep(Duration::from_millis(fastrand::u64(..700))).await;
        }
        Ok(())
    })
}

#[test]
fn a_row_that_moves_is_never_missing_through_delays_crashes_and_upgrades() {
    for seed in 0..12 {
        let step: Step = if seed % 2 == 0 { Stream::latest } else { Stream::updates };
        let (store, input, updates) = (MemoryStore::new(), Items::open(2), Collect::new());
        let (mut table, mut customers) = (Table::new(), 0..);
        simulate(seed, async {
            let mut running = job(&input, step, &updates).start(uneven(&store)).await.unwrap();
            let mut move_order = |order: u8| {
                input.extend(usize::from(order % 2), [set(&mut table, order, customers.next())]);
            };
            (0..ORDERS).for_each(&mut move_order);
            // Even a row that moves all the time comes to be shown.
            while follow(&updates.records()).0.len() < ORDERS.into() {
                move_order(0);
                sleep(Duration::from_millis(20)).await;
            }
            for round in 1..=60 {
                move_order(fastrand::u8(..ORDERS));
                sleep(Duration::from_millis(fastrand::u64(..120))).await;
                if round % 15 == 0 {
                    drop(running);
                    let next = job(&input, step, &updates).partitions(fastrand::usize(3..=4)).upgrade(true);
                    running = next.start(uneven(&store)).await.unwrap();
                }
            }
            input.extend(0, [set(&mut table, 0, None)]);
            sleep(Duration::from_secs(30)).await;
            assert_eq!(follow(&updates.records()), (table, 1), "seed {seed}");
        });
    }
}

#[test]
fn a_deletion_is_shown_before_a_run_has_caught_up_and_then_nothing_is_committed() {
    for seed in 0..8 {
        let (store, input, updates) = (MemoryStore::new(), Items::open(1), Collect::new());
        let mut table = Table::new();
        simulate(seed, async {
            for (order, customer) in [(1, Some(10)), (2, Some(20)), (1, None), (2, Some(21)), (2, None)] {
                input.extend(0, [set(&mut table, order, customer)]);
                job(&input, Stream::latest, &updates)
                    .extent(Extent::CatchUp)
                    .run(uneven(&store))
                    .await
                    .unwrap();
                assert_eq!(follow(&updates.records()).0, table, "seed {seed}");
            }
            let commits = Arc::new(AtomicUsize::new(0));
            let counted = Arc::clone(&commits);
            let store = FaultyStore::observing(store, move |_| _ = counted.fetch_add(1, Relaxed));
            let _running = job(&input, Stream::latest, &updates).start(store).await.unwrap();
            input.extend(0, [set(&mut table, 3, Some(30))]);
            sleep(Duration::from_secs(2)).await;
            assert!(commits.swap(0, Relaxed) > 0);
            sleep(Duration::from_secs(60)).await;
            assert_eq!((commits.load(Relaxed), follow(&updates.records())), (0, (table, 2)));
        });
    }
}

#[test]
fn of_rows_that_share_a_key_the_later_shows_and_the_other_returns() {
    let (input, updates) = (Items::open(1), Collect::new());
    simulate(0, async {
        let running = job(&input, Stream::latest, &updates).start(MemoryStore::new()).await.unwrap();
        let history =
            [(5, 1, 5), (3, 2, 3), (9, 1, 9), (9, -1, 3), (5, 1, 5), (3, -1, 5), (5, -2, 3), (3, -1, 0)];
        for (customer, weight, shown) in history {
            input.extend(0, [vec![Weighted { row: (1, customer), weight }]]);
            sleep(Duration::from_secs(2)).await;
            assert_eq!(follow(&updates.records()).0.get(&1).unwrap_or(&0), &shown);
        }
        assert!(running.status().tasks.iter().all(|task| task.state_fields == 0));
    });
}

#[test]
fn more_deletions_than_a_turn_holds_all_come_and_state_is_freed_at_the_end() {
    const ROWS: u32 = 2_500;
    for seed in 0..4 {
        let ran = harness::run(seed, |job| {
            let changes = |weight, rows| Vec::from_iter((0..rows).map(|row| (row, Weighted { row, weight })));
            let changes = job.read(Items::new([changes(1, 2 * ROWS), changes(-1, ROWS)]));
            changes.flat_map(|changes| changes).latest("rows")
        });
        let mut left = BTreeMap::new();
        for Update { before, after, .. } in ran.rows {
            left.insert(before.or(after), after);
        }
        assert!(left.into_values().flatten().eq(ROWS..2 * ROWS), "seed {seed}");
        assert_eq!(ran.state_fields, 0);
    }
}
