//! A hop of 60 panes against a tumble of one of them, which has about as many rows.

use std::time::Duration;

use redbrook_flow::{Hopping, Tumbling};

use crate::Outcome;
use crate::jobs::{AGGREGATES, Input, ROUNDS, time};

const PANE: Duration = Duration::from_secs(1);

pub(crate) async fn report(events: u32) -> Outcome<()> {
    println!("\nA hop of 60 panes against a tumble of one: ms for {events} records, the best of {ROUNDS}.");
    println!("Rows are made, but written empty. The target is at most 3.\n");
    println!("{:<26}{:>27}{:>27}", "a key's records in a pane", 100, 1_000);
    println!("{:<26}{}", "aggregate", "   tumble      hop    ratio".repeat(2));
    for (name, aggregation) in AGGREGATES {
        print!("{name:<26}");
        for keyed in [|input: &Input| input.by_shop(), |input: &Input| input.under_one_key()] {
            let tumble = time(events, |input| aggregation(keyed(input).window(Tumbling::of(PANE)))).await?;
            let hop =
                time(events, |input| aggregation(keyed(input).window(Hopping::of(60 * PANE, PANE)))).await?;
            let [tumble, hop] = [tumble, hop].map(|time| time.as_secs_f64() * 1e3);
            print!("{tumble:>9.1}{hop:>9.1}{:>9.1}", hop / tumble);
        }
        println!();
    }
    Ok(())
}
