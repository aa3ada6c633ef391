//! An aggregate that moves from one frame to the next, by adding rows and taking others back.

use std::ops::Range;

use redbrook_core::{Cause, Timestamp};
use redbrook_flow::Stamp;
use redbrook_flow::aggregate::{Parts, Retract};
use redbrook_flow::ordered::{Partition, follow};
use serde::{Deserialize, Serialize};

use super::{Argument, Item};
use crate::aggregate::{Contribution, Grouping, Totals};
use crate::value::{Fault, Key, Record, Value};

pub(super) struct Slider<A> {
    /// The call's place among a row's arguments.
    pub call: usize,
    pub grouping: Grouping,
    pub aggregate: A,
    pub retracts: bool,
}

/// The accumulator of some rows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Slide<A> {
    pub(super) rows: Range<usize>,
    accumulator: A,
}

impl<A: Retract<Contribution, Output = Totals>> Slider<A> {
    pub(super) fn argument(&self, record: &Record) -> Result<Argument, Fault> {
        self.grouping.contribution(record).map(Argument::Aggregate)
    }

    pub(super) fn result(
        &self,
        slide: &mut Option<Slide<A::Accumulator>>,
        rows: &Partition<'_, Item>,
        frame: Range<usize>,
    ) -> Result<Value, Cause> {
        slide.take_if(|slide| !self.is_worth_moving(&slide.rows, &frame));
        let Slide { rows: had, accumulator } = slide.get_or_insert_with(|| Slide {
            rows: frame.start..frame.start,
            accumulator: self.aggregate.start(),
        });
        for (weight, from, to) in [(1, &*had, &frame), (-1, &frame, &*had)] {
            for index in (to.start..from.start).chain(from.end..to.end) {
                self.add(accumulator, &rows[index], index, weight);
            }
        }
        *had = frame;
        let totals = self.aggregate.finish(accumulator)?;
        let mut row = self.grouping.row(&Key::from_iter::<[Value; 0]>([]), [], &totals)?;
        Ok(std::mem::take(row.slot_mut(0)))
    }

    /// If so, the rows that it must add are in the frame, and those that it must take back are its own.
    fn is_worth_moving(&self, rows: &Range<usize>, frame: &Range<usize>) -> bool {
        let steps = rows.start.abs_diff(frame.start) + rows.end.abs_diff(frame.end);
        (rows.start == frame.start && rows.end <= frame.end) || (self.retracts && steps < frame.len())
    }

    /// Keeps a slide true when a row comes to `index`, or leaves it.
    pub(super) fn note(
        &self,
        slide: &mut Option<Slide<A::Accumulator>>,
        index: usize,
        row: &Item,
        weight: i64,
    ) {
        slide.take_if(|slide| !self.retracts && index < slide.rows.end);
        if let Some(Slide { rows, accumulator }) = slide
            && follow(rows, index, weight)
        {
            self.add(accumulator, row, index, weight);
        }
    }

    fn add(&self, accumulator: &mut A::Accumulator, row: &Item, index: usize, weight: i64) {
        let Some(Argument::Aggregate(contribution)) = row.inputs.arguments.get(self.call) else { return };
        if self.retracts {
            self.aggregate.add_weighted(accumulator, contribution, weight, Stamp::new(Timestamp::MIN, 0, 0));
        } else {
            // Aggregates that go by the order of their rows find it in the stamps.
            self.aggregate.add(accumulator, contribution, Stamp::new(Timestamp::MIN, 0, index as u64));
        }
    }

    pub(super) fn parts(&self, slide: &mut Slide<A::Accumulator>) -> Parts<Slide<A::Accumulator>> {
        let Some(Parts { head, growth }) = self.aggregate.parts(&mut slide.accumulator) else {
            return Parts { head: slide.clone(), growth: None };
        };
        let part = |accumulator| Slide { rows: slide.rows.clone(), accumulator };
        Parts { head: part(head), growth: growth.map(part) }
    }

    pub(super) fn merge(&self, slide: &mut Option<Slide<A::Accumulator>>, other: &Slide<A::Accumulator>) {
        let start = || Slide { rows: other.rows.clone(), accumulator: self.aggregate.start() };
        self.aggregate.merge(&mut slide.get_or_insert_with(start).accumulator, &other.accumulator);
    }

    pub(super) fn is_worth_rewriting(&self, slide: &Slide<A::Accumulator>) -> bool {
        self.aggregate.is_worth_rewriting(&slide.accumulator)
    }
}
