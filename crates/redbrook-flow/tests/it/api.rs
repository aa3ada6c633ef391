//! The steps of the typed API, and the mistakes that it refuses.

use std::time::Duration;

use redbrook_core::{DeadLetter, ErrorKind, Reason, Timestamp};
use redbrook_flow::aggregate::{avg, count, filtered, max, min, sum};
use redbrook_flow::{Collect, EventTime, Items, Job, MemoryStore, OnError, Stream, Tumbling};

use crate::harness::{self, NOW};
use crate::orders::{self, Order, order};

fn mistake(build: impl FnOnce(&Job)) -> String {
    let job = Job::new("test");
    build(&job);
    let error = job.check().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.to_string()
}

fn parse(job: &Job) -> Stream<i32> {
    job.read(Items::new(["1", "two", "3"].map(String::from))).try_map(|text| text.parse::<i32>()).id("parse")
}

#[test]
fn map_filter_and_flat_map_keep_the_order() {
    for seed in 0..10 {
        let ran = harness::run(seed, |job| {
            job.read(Items::new(1..=6)).filter(|n| n % 2 == 0).map(|n| n * 10).flat_map(|n| [n, n + 1])
        });
        assert_eq!(ran.rows, [20, 21, 40, 41, 60, 61]);
    }
}

#[test]
fn a_fallible_step_rejects_one_record_with_its_cause_and_place() {
    let ran = harness::run(1, parse);
    assert_eq!(ran.rows, [1, 3]);
    let [DeadLetter { reason: Reason::Rejected, cause, place, step, record, .. }] = &ran.dead_letters[..]
    else {
        panic!("{:?}", ran.dead_letters)
    };
    assert_eq!(
        [cause, place, step, record],
        ["invalid digit found in string", "items:0, record 2", "parse", "\"two\""]
    );
}

#[test]
fn every_fallible_form_rejects() {
    let ran = harness::run(2, |job| {
        job.read(Items::new(1..=6))
            .try_filter(|&n| if n == 1 { Err("one") } else { Ok(n != 2) })
            .try_update(|n| (*n != 3).then(|| *n *= 10).ok_or("three"))
            .try_flat_map(|&n| if n == 40 { Err("forty") } else { Ok([n, -n]) })
    });
    assert_eq!(ran.rows, [50, -50, 60, -60]);
    let mut causes: Vec<_> = ran.dead_letters.iter().map(|letter| letter.cause.as_str()).collect();
    causes.sort_unstable();
    assert_eq!((causes, ran.summary.total.rejected), (vec!["forty", "one", "three"], 3));
}

#[tokio::test]
async fn on_error_fail_stops_at_the_record() {
    let job = Job::new("test").on_error(OnError::Fail);
    parse(&job).write(Collect::new());
    let error = job.run(MemoryStore::new()).await.unwrap_err().to_string();
    assert!(error.contains("items:0, record 2: invalid digit"), "{error}");
}

#[tokio::test]
async fn a_rejects_sink_gets_the_dead_letters_of_every_stage() {
    let (store, rejects, rows) = (MemoryStore::new(), Collect::new(), Collect::new());
    let job = Job::new("test").rejects(rejects.clone());
    let input = [order(1, 30, i64::MAX), order(1, 31, 1), order(2, 1, 5), order(3, 32, 7)];
    orders::revenue(orders::timed(&job, Items::new(input))).write(rows.clone());
    let summary = job.run(store.clone()).await.unwrap();

    assert_eq!(rows.records(), [(3, 30, 1, 7)]);
    let letters = rejects.records();
    assert_eq!(letters.len(), 2);
    assert!(letters.iter().any(|letter| letter.reason == Reason::Late && letter.step == "window-1"));
    assert!(letters.iter().any(|letter| letter.cause.contains("overflows i64")));
    assert_eq!((summary.run.written, summary.run.late, summary.run.rejected), (1, 1, 1));
    assert_eq!(harness::dead_letters(store, "test").await, []);
}

#[tokio::test]
async fn a_panic_in_a_function_fails_the_job() {
    let job = Job::new("test");
    job.read(Items::new([1])).map(|n: i32| -> i32 { panic!("no use for {n}") }).write(Collect::new());
    assert!(job.run(MemoryStore::new()).await.unwrap_err().to_string().contains("no use for 1"));
}

#[test]
fn a_fork_that_joins_again_has_one_order() {
    for seed in 0..10 {
        let ran = harness::run(seed, |job| {
            let numbers = job.read(Items::new(1..=3));
            numbers.clone().union(numbers.map(|n| -n))
        });
        assert_eq!(ran.rows, [1, -1, 2, -2, 3, -3]);
    }
}

#[test]
fn two_branches_with_the_same_step_keep_separate_state() {
    let input = orders::random(3, 2, 40);
    let (rows, _) = orders::expected(&input);
    let mut twice = [rows.clone(), rows].concat();
    twice.sort_unstable();
    for seed in 0..20 {
        let mut ran = harness::run(seed, |job| {
            let orders = orders::timed(job, Items::in_splits(input.clone()));
            orders::revenue(orders.clone()).union(orders::revenue(orders))
        });
        ran.rows.sort_unstable();
        assert_eq!(ran.rows, twice);
    }
}

#[test]
fn a_union_of_sources_waits_for_the_slower() {
    let input = orders::random(4, 2, 40);
    for seed in 0..20 {
        let mut ran = harness::run(seed, |job| {
            let [first, second] = [0, 1].map(|split| orders::timed(job, Items::new(input[split].clone())));
            orders::revenue(first.union(second))
        });
        ran.rows.sort_unstable();
        assert_eq!(ran.rows, orders::expected(&input).0);
    }
}

#[test]
fn keys_with_separators_or_nothing_in_them_stay_apart() {
    let keys = [("a:b", "c"), ("a", "b:c"), ("", "{a}"), ("{a}", ""), ("", "")]
        .map(|(a, b)| (a.to_owned(), b.to_owned()));
    let mut ran = harness::run(5, |job| {
        job.read(Items::new(keys.clone()))
            .event_time(|_| Timestamp::from_secs(0), Duration::ZERO)
            .key_by(Clone::clone)
            .window(Tumbling::hours(1))
            .aggregate(count())
            .map(|window| (window.key, window.value))
    });
    let mut expected = keys.map(|key| (key, 1));
    expected.sort();
    ran.rows.sort();
    assert_eq!(ran.rows, expected);
}

#[test]
fn basic_aggregates_skip_what_is_missing() {
    let positive = |order: &Order| Some(order.cents).filter(|&cents| cents > 0);
    let input = [order(1, 0, 4), order(1, 1, -9), order(1, 2, 1), order(2, 3, 0)];
    let mut ran = harness::run(6, |job| {
        let cheap = filtered(sum(|order: &Order| order.cents), |order| order.cents < 2);
        orders::timed(job, Items::new(input))
            .key_by(|order| order.shop)
            .window(Tumbling::minutes(1))
            .aggregate((min(positive), max(positive), avg(positive), cheap))
            .map(|window| (window.key, window.value))
    });
    ran.rows.sort_by_key(|row| row.0);
    assert_eq!(ran.rows, [(1, (Some(1), Some(4), Some(2.5), -8)), (2, (None, None, None, 0))]);
}

#[test]
fn reduce_combines_records() {
    let ran = harness::run(7, |job| {
        orders::timed(job, Items::new([order(1, 0, 4), order(1, 1, 9), order(1, 2, 1)]))
            .key_by(|order| order.shop)
            .window(Tumbling::minutes(1))
            .reduce(|a, b| if a.cents > b.cents { a } else { b })
            .map(|window| window.value)
    });
    assert_eq!(ran.rows, [order(1, 1, 9)]);
}

#[test]
fn a_time_far_ahead_is_rejected_and_moves_nothing() {
    let now = NOW.as_secs();
    let input = [order(1, now, 1), order(1, now + 90_000, 50), order(1, now + 1, 2)];
    let ran = harness::run(8, |job| orders::revenue(orders::timed(job, Items::new(input))));
    assert_eq!(ran.rows, [(1, now, 2, 3)]);
    assert!(matches!(&ran.dead_letters[..], [letter] if letter.cause.contains("max_ahead")));
}

#[test]
fn mistakes_are_found_before_anything_runs() {
    let numbers = |job: &Job| job.read(Items::new([1_i64]));
    let timed = |job: &Job| numbers(job).event_time(|&n| Timestamp::from_secs(n), Duration::ZERO);
    let counted =
        |stream: Stream<i64>, size| stream.key_by(|_| ()).window(Tumbling::seconds(size)).aggregate(count());
    let cases = [
        (mistake(|_| {}), "reads nothing"),
        (mistake(|job| drop(numbers(job).map(|n| n))), "map-1 lead nowhere"),
        (mistake(|job| counted(numbers(job), 1).discard()), "needs event times"),
        (mistake(|job| counted(timed(job), 0).discard()), "size"),
        (mistake(|job| numbers(job).union(timed(job)).discard()), "only one side"),
        (mistake(|job| numbers(job).union(numbers(&Job::new("other"))).discard()), "another job"),
        (mistake(|job| numbers(job).id("a").map(|n| n).id("a").discard()), "two steps have the id a"),
        (mistake(|job| numbers(job).id("a{b}").discard()), "cannot be a step's id"),
        (mistake(|job| numbers(job).event_time_with(EventTime::of_message()).discard()), "no message times"),
    ];
    for (error, expected) in cases {
        assert!(error.contains(expected), "{error}");
    }
    for job in [Job::new("a:b"), Job::new("a").partitions(0), Job::new("a").lease(Duration::ZERO)] {
        numbers(&job).discard();
        assert_eq!(job.check().unwrap_err().kind(), ErrorKind::Invalid);
    }
}
