//! Watermarks and idle splits.

use std::time::Duration;

use redbrook_core::Timestamp;
use redbrook_core::source::Extent;
use redbrook_flow::aggregate::count;
use redbrook_flow::{Collect, EventTime, Items, Job, MemoryStore, Tumbling, Watermarks};
use tokio::time::{Instant, sleep};

use crate::harness::{self, NOW, simulate};
use crate::live::{Gated, revenue, until};
use crate::orders::{self, Order, order};

fn time_of() -> EventTime<Order> {
    EventTime::new(|order: &Order| Timestamp::from_secs(order.second))
}

#[test]
fn silent_splits_hold_the_watermark_until_they_are_idle() {
    simulate(1, async {
        let (input, rows, started) = (Items::open(4), Collect::new(), Instant::now());
        let job = revenue(&input, rows.clone()).start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        input.extend(2, [order(1, 0, 7), order(1, 100, 1)]);
        let status = until(&job, |status| status.run.read == 2).await;
        assert_eq!((status.held_by.as_deref(), status.watermark), (Some("items:0"), None));

        assert_eq!(rows.wait_for(1).await, [(1, 0, 1, 7)]);
        assert_eq!(started.elapsed().as_secs(), 60);
        let status = job.status();
        assert_eq!(
            (status.held_by.as_deref(), status.watermark),
            (Some("items:2"), Some(Timestamp::from_secs(95)))
        );
    });
}

#[test]
fn a_split_that_wakes_adopts_the_watermark_of_the_job() {
    simulate(1, async {
        let (store, input, rows) = (MemoryStore::new(), Items::open(2), Collect::new());
        let job = revenue(&input, rows.clone()).start(store.clone()).await.unwrap();
        input.extend(0, [order(1, 0, 7), order(1, 100, 1)]);
        rows.wait_for(1).await;
        input.extend(1, [order(1, 5, 50), order(1, 101, 2)]);
        until(&job, |status| status.run.read == 4).await;
        input.close();
        job.wait().await.unwrap();
        assert_eq!(rows.sorted(), [(1, 0, 1, 7), (1, 100, 2, 3)]);
        assert_eq!(orders::late_orders(&harness::dead_letters(store, "test").await), [order(1, 5, 50)]);
    });
}

#[test]
fn a_split_that_was_idle_is_not_overtaken_after_a_restart() {
    for seed in 0..10 {
        simulate(seed, async {
            let (store, input, rows) = (MemoryStore::new(), Items::open(2), Collect::new());
            let job = revenue(&input, rows.clone()).start(store.clone()).await.unwrap();
            until(&job, |status| status.tasks[..2].iter().all(|task| task.idle)).await;
            job.commit_now().await.unwrap();
            if seed % 2 == 0 {
                job.stop().await.unwrap();
            }
            drop(job);
            sleep(Duration::from_secs(20)).await;
            input.extend(seed as usize / 2 % 2, (0..50).map(|n| order(1, n * 100, 1)));
            input.extend(1 - seed as usize / 2 % 2, (0..50).map(|n| order(2, n, 1)));
            let job = revenue(&input, rows.clone())
                .commit_interval(Duration::ZERO)
                .batch_size(3)
                .extent(Extent::Drain);
            let total = job.run(store).await.unwrap().total;
            assert_eq!((total.read, total.late), (100, 0));
        });
    }
}

#[test]
fn nothing_goes_idle_behind_a_blocked_sink() {
    simulate(1, async {
        let all = orders::random(3, 2, 200);
        let (input, sink) = (Items::open(2), Gated::default());
        let blocked = sink.gate.write().await;
        let job = Job::new("test").clock_from(NOW).batch_size(5).commit_interval(Duration::ZERO);
        let orders = orders::timed(&job, input.clone());
        orders.clone().map(|_| (0, 0, 0, 0)).write(sink.clone());
        let rows = Collect::new();
        orders::revenue(orders).write(rows.clone());
        (0..2).for_each(|split| input.extend(split, all[split].clone()));
        let job = job.start(MemoryStore::new()).await.unwrap();

        sleep(Duration::from_secs(200)).await;
        assert!(job.status().run.read < 400 && job.status().tasks.iter().all(|task| !task.idle));
        drop(blocked);
        input.close();
        let (expected, late) = orders::expected(&all);
        assert_eq!((job.wait().await.unwrap().total.late, rows.sorted()), (late.len() as u64, expected));
    });
}

#[test]
fn after_silence_the_last_window_closes_only_if_time_follows_the_clock() {
    for advance in [true, false] {
        simulate(1, async {
            let (input, rows, now) = (Items::open(2), Collect::new(), NOW.as_secs());
            let job = Job::new("test").clock_from(NOW);
            let time = time_of().idle_after(Duration::from_secs(2)).advance_when_idle(advance);
            orders::revenue(job.read(input.clone()).event_time_with(time)).write(rows.clone());
            let _job = job.start(MemoryStore::new()).await.unwrap();
            input.extend(0, [order(1, now, 1), order(1, now + 1, 2), order(1, now + 2, 3)]);
            sleep(Duration::from_secs(9)).await;
            assert_eq!(rows.records(), []);
            sleep(Duration::from_secs(4)).await;
            assert_eq!(rows.records(), Vec::from_iter(advance.then_some((1, now, 3, 6))));
        });
    }
}

#[test]
fn a_generator_of_watermarks_keeps_its_state_across_crashes() {
    /// Trusts every third record.
    struct EveryThird;

    impl Watermarks<Order> for EveryThird {
        type State = u32;

        fn after(&self, seen: &mut u32, _: &Order, time: Timestamp) -> Option<Timestamp> {
            *seen += 1;
            seen.is_multiple_of(3).then_some(time)
        }
    }

    let input = [0, 90, 20, 15, 25, 40, 35, 41].map(|second| order(1, second, 1));
    for seed in 0..20 {
        let time = || time_of().watermarks(EveryThird);
        let ran =
            harness::run(seed, |job| orders::revenue(job.read(Items::new(input)).event_time_with(time())));
        assert_eq!(orders::late_orders(&ran.dead_letters), [order(1, 15, 1), order(1, 35, 1)]);
    }
}

#[test]
fn late_records_can_be_a_stream() {
    let input = orders::random(5, 2, 60);
    let late = Collect::new();
    let ran = harness::run(5, |job| {
        let late = late.clone();
        orders::timed(job, Items::in_splits(input.clone()))
            .key_by(|order| order.shop)
            .window(Tumbling::seconds(10))
            .late_records(move |records| records.write(late))
            .aggregate(count())
    });
    assert_eq!((late.sorted(), ran.dead_letters), (orders::expected(&input).1, vec![]));
}

/// The seconds of the orders that are late, of these, with a day's `max_ahead`.
fn late_among(seconds: &[i64]) -> Vec<i64> {
    let late = |seed| {
        let input = || Items::new(seconds.iter().map(|&second| order(1, second, 1)));
        let ran = harness::run(seed, |job| orders::revenue(orders::timed(job, input())));
        let late = Vec::from_iter(orders::late_orders(&ran.dead_letters).iter().map(|order| order.second));
        assert_eq!(ran.rows.iter().map(|row| row.2 as usize).sum::<usize>() + late.len(), seconds.len());
        late
    };
    let first = late(0);
    (1..8).for_each(|seed| assert_eq!(late(seed), first, "seed {seed}"));
    first
}

const HOUR: i64 = 3_600;
const YEAR: i64 = 365 * 24 * HOUR;

#[test]
fn one_wrong_time_makes_no_other_record_late() {
    let now = NOW.as_secs();
    for (start, wrong) in [(0, YEAR), (0, now), (now - 2 * HOUR, now + 5 * HOUR), (now - 100, now + HOUR)] {
        for place in 0..=6 {
            let mut seconds = Vec::from_iter((0..6).map(|n| start + n * 15));
            seconds.insert(place, wrong);
            assert_eq!(late_among(&seconds), [0; 0], "{seconds:?}");
        }
    }
    assert_eq!(late_among(&[0, 10 * YEAR, YEAR, 20, 2 * YEAR, 40]), [0; 0]);
}

#[test]
fn a_leap_counts_once_the_next_record_confirms_it() {
    assert_eq!(late_among(&[0, YEAR, YEAR + 1, 20]), [20]);
    assert_eq!(late_among(&[0, YEAR, 2 * YEAR, 20, YEAR + 20]), [20]);
    assert_eq!(late_among(&[100, 20]), [20]);
}

#[test]
fn no_time_counts_for_more_than_the_clock() {
    let now = NOW.as_secs();
    assert_eq!(late_among(&[now - 200, now + HOUR, now + HOUR, now + 30, now - 100]), [now - 100]);
}

#[test]
fn runs_that_catch_up_go_on_without_a_split_that_has_long_been_silent() {
    simulate(1, async {
        let (store, input, rows) = (MemoryStore::new(), Items::open(2), Collect::new());
        let catch_up = async |after| {
            let job = revenue(&input, rows.clone()).clock_from(NOW + Duration::from_secs(after));
            job.extent(Extent::CatchUp).run(store.clone()).await.unwrap().total.late
        };
        input.extend(0, [order(1, 0, 7), order(1, 100, 1)]);
        catch_up(0).await;
        catch_up(50).await;
        assert_eq!(rows.records(), []);
        input.extend(0, [order(1, 101, 1)]);
        catch_up(70).await;
        assert_eq!(rows.records(), [(1, 0, 1, 7)]);

        // It holds the watermark again once it has records.
        input.extend(0, [order(1, 200, 1)]);
        input.extend(1, [order(1, 102, 1)]);
        assert_eq!((catch_up(1000).await, rows.records().len()), (0, 1));
        assert_eq!((catch_up(2000).await, rows.records()), (0, vec![(1, 0, 1, 7), (1, 100, 3, 3)]));
    });
}
