//! A hop of 60 panes against a tumble of one of them, which has about as many rows.

use std::time::Duration;

use redbrook_flow::{Hopping, Tumbling};
use redbrook_testkit::figures::{heading, median};

use crate::Outcome;
use crate::jobs::{AGGREGATES, Input, Size, time};

const ROUNDS: usize = 5;
const PANE: Duration = Duration::from_secs(1);

pub(crate) async fn report(events: u32) -> Outcome<()> {
    heading("Aggregate | A hop's time over a tumble's, with 100 records of a key in a pane | With 1,000");
    for (name, aggregation) in AGGREGATES {
        print!("| {name} |");
        for keyed in [|input: &Input| input.by_shop(), |input: &Input| input.under_one_key()] {
            let mut ratios = Vec::new();
            for _ in 0..ROUNDS {
                let tumble =
                    time(Size::of(events), |input| aggregation(keyed(input).window(Tumbling::of(PANE))))
                        .await?;
                let hop = time(Size::of(events), |input| {
                    aggregation(keyed(input).window(Hopping::of(60 * PANE, PANE)))
                })
                .await?;
                ratios.push(hop.div_duration_f64(tumble));
            }
            print!(" {:.1} |", median(ratios));
        }
        println!();
    }
    Ok(())
}
