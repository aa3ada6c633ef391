//! The time for ten times the records.

use std::time::Duration;

use redbrook_flow::{Stream, Tumbling};
use redbrook_testkit::figures::{about, heading};

use crate::Outcome;
use crate::jobs::{AGGREGATES, Input, OPERATORS, time};

/// A shorter job ends before its first timed commits, and so never pays for storing its state.
const LONG_ENOUGH: Duration = Duration::from_millis(250);

pub(crate) async fn report(least: u32) -> Outcome<()> {
    heading("Operator | Records | Ms | For ten times as many | Ratio");
    for (name, operator) in OPERATORS {
        let mut events = least;
        while events < 16 * least && time(events, operator).await? < LONG_ENOUGH {
            events *= 2;
        }
        row(name, events, operator).await?;
    }
    for (name, aggregation) in AGGREGATES {
        let in_one_window = |input: &Input| aggregation(input.by_shop().window(Tumbling::days(1)));
        row(&format!("{name}, in one window"), 4 * least, in_one_window).await?;
    }
    Ok(())
}

/// The short runs stand on both sides of the long one, so that a machine whose speed drifts treats them alike.
async fn row(name: &str, events: u32, build: impl Fn(&Input) -> Stream<()>) -> Outcome<()> {
    let mut times = Vec::new();
    for factor in [1, 1, 1, 10, 1, 1, 1] {
        times.push(time(events * factor, &build).await?.as_secs_f64() * 1e3);
    }
    let many = times.remove(3);
    let few = times.iter().sum::<f64>() / times.len() as f64;
    println!("| {name} | {} | {} | {} | {:.1} |", about(events.into()), about(few), about(many), many / few);
    Ok(())
}
