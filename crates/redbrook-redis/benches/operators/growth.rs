//! The time for ten times the records.

use redbrook_flow::{Stream, Tumbling};

use crate::Outcome;
use crate::jobs::{AGGREGATES, Input, OPERATORS, ROUNDS, time};

pub(crate) async fn report(events: u32) -> Outcome<()> {
    println!("Ten times the records in each source: ms on the memory store, the best of {ROUNDS}.");
    println!("The ratio is taken after subtracting the time for no records. The target is at most 12.");
    heading("operator", events);
    for (name, operator) in OPERATORS {
        row(name, events, operator).await?;
    }
    // Aggregates are quick, so they need more records to stand out from the job's start.
    let events = events * 2;
    heading("aggregate, in one window", events);
    for (name, aggregation) in AGGREGATES {
        row(name, events, |input| aggregation(input.by_shop().window(Tumbling::days(1)))).await?;
    }
    Ok(())
}

fn heading(what: &str, events: u32) {
    println!("\n{what:<26}{:>9}{events:>9}{:>9}{:>9}", 0, events * 10, "ratio");
}

async fn row(name: &str, events: u32, build: impl Fn(&Input) -> Stream<()>) -> Outcome<()> {
    let times = [time(0, &build).await?, time(events, &build).await?, time(events * 10, &build).await?];
    let [none, few, many] = times.map(|time| time.as_secs_f64() * 1e3);
    println!("{name:<26}{none:>9.1}{few:>9.1}{many:>9.1}{:>9.1}", (many - none) / (few - none));
    Ok(())
}
