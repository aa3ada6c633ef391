//! The time for ten times the records.

use std::time::Duration;

use redbrook_flow::{Stream, Tumbling};
use redbrook_testkit::figures::{about, heading, median};

use crate::Outcome;
use crate::jobs::{AGGREGATES, Input, OPERATORS, Size, time};

/// A shorter job ends before its first timed commits, and so never pays for storing its state.
const LONG_ENOUGH: Duration = Duration::from_millis(250);
/// Of each user, in a short run. The first turn only fills the state, and for a join of tables gives next to no rows.
const TURNS: u32 = 10;
const ROUNDS: usize = 5;
/// On each side of a long run. Together they take as long as it does, so a machine whose speed drifts treats both alike.
const SHORT_RUNS: u32 = 5;

pub(crate) async fn report(least: u32, prefix: &str) -> Outcome<()> {
    let mut names = OPERATORS.iter().map(|(name, _)| name).chain(AGGREGATES.iter().map(|(name, _)| name));
    if !names.any(|name| name.starts_with(prefix)) {
        return Err(
            format!("no operator's name starts with {prefix:?}; docs/performance.md lists them").into()
        );
    }
    heading(
        "Operator | Records | Ms | Ten times the records take this many times as long | The same, with ten times the keys too",
    );
    for (name, operator) in OPERATORS.iter().filter(|(name, _)| name.starts_with(prefix)) {
        let mut events = least;
        while events < 16 * least && time(Size::in_turns(events, TURNS), operator).await? < LONG_ENOUGH {
            events *= 2;
        }
        row(name, events, operator).await?;
    }
    for (name, aggregation) in AGGREGATES.iter().filter(|(name, _)| name.starts_with(prefix)) {
        let in_one_window = |input: &Input| aggregation(input.by_shop().window(Tumbling::days(1)));
        row(&format!("{name}, in one window"), 4 * least, in_one_window).await?;
    }
    Ok(())
}

async fn row(name: &str, events: u32, build: impl Fn(&Input) -> Stream<()>) -> Outcome<()> {
    let same_keys = [Size::in_turns(events, TURNS), Size::in_turns(10 * events, 10 * TURNS)];
    let (millis, ratio) = compare(same_keys, ROUNDS, &build).await?;
    let (_, with_new_keys) = compare([Size::of(events), Size::of(10 * events)], 1, &build).await?;
    println!("| {name} | {} | {} | {ratio:.1} | {with_new_keys:.1} |", about(events.into()), about(millis));
    Ok(())
}

/// The median milliseconds of the short run, and how many times that the long one takes.
async fn compare(
    [short, long]: [Size; 2],
    rounds: usize,
    build: impl Fn(&Input) -> Stream<()>,
) -> Outcome<(f64, f64)> {
    let millis = async |size| Outcome::Ok(time(size, &build).await?.as_secs_f64() * 1e3);
    let usual = async || {
        let mut total = 0.0;
        for _ in 0..SHORT_RUNS {
            total += millis(short).await?;
        }
        Outcome::Ok(total / f64::from(SHORT_RUNS))
    };
    let (mut times, mut ratios) = (vec![usual().await?], Vec::new());
    for round in 0..rounds {
        let between = millis(long).await?;
        times.push(usual().await?);
        ratios.push(between / times[round].midpoint(times[round + 1]));
    }
    Ok((median(times), median(ratios)))
}
