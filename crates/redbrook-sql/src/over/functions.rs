//! The calls of one `over`, in the terms of its operators.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::Cause;
use redbrook_flow::aggregate::{Parts, Retract};
use redbrook_flow::ordered::{Affected, Changed, Partition, Revise, Settle, WindowFunction};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::frame::Frame;
use super::slide::{Slide, Slider};
use super::{Aggregated, Argument, Inputs, Item, Kind, OverCall, Pick, Sortable};
use crate::aggregate::{Contribution, Totals};
use crate::plan::{Order, Over, Pace};
use crate::value::{Fault, Names, Packer, Record, Row, Value};

/// An accumulator of fewer rows is made again when its partition next changes.
const FEWEST_REMEMBERED: usize = 32;

/// Its results are a row with a field for each call.
pub(crate) struct Functions<A> {
    calls: Vec<OverCall>,
    sliders: Vec<Slider<A>>,
    order: Vec<Order>,
    pace: Pace,
    names: Names,
    packer: Packer,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Memo<A> {
    /// For each slider, or none at all.
    slides: Vec<Option<Slide<A>>>,
    /// What the partition's first row gives to each call, once a result has needed it.
    first: Option<Arc<[Argument]>>,
}

impl Functions<()> {
    pub(crate) fn of(over: &Over) -> Functions<impl Retract<Contribution, Output = Totals> + use<>> {
        let (calls, pace) = (over.calls.iter().map(|(_, call)| call), over.partitioning.pace);
        let slider = |(call, OverCall { kind, .. }): (usize, &OverCall)| {
            let Kind::Aggregate(frame, Aggregated { growing, sliding, .. }) = kind else { return None };
            let sliding = sliding.as_ref().filter(|_| pace == Pace::Changing || !frame.only_grows());
            let grouping = sliding.unwrap_or(growing).clone();
            Some(Slider { call, aggregate: grouping.aggregate(), grouping, retracts: sliding.is_some() })
        };
        Functions {
            sliders: calls.clone().enumerate().filter_map(slider).collect(),
            calls: calls.cloned().collect(),
            order: over.partitioning.order.clone(),
            pace,
            names: Names::new(over.calls.iter().map(|(name, _)| name.clone())),
            packer: Packer::whole(),
        }
    }
}

impl<A: Retract<Contribution, Output = Totals>> Functions<A> {
    /// `row` is what is kept of the record.
    pub(crate) fn item(&self, record: &Record, row: Row) -> Result<Sortable<Inputs>, Fault> {
        let mut measured = Value::Null;
        if let Some(Order { by, .. }) = self.order.first().filter(|_| self.frames().any(Frame::measures)) {
            measured = by.eval(record)?.into_owned();
            self.frames().try_for_each(|frame| frame.check(&measured)).map_err(|fault| by.blame(&fault))?;
        }
        let mut arguments = SmallVec::<[_; 2]>::new();
        for call in &self.calls {
            let Kind::Pick(_, Pick { value, default, .. }) = &call.kind else {
                arguments.push(Argument::None);
                continue;
            };
            let default = default.as_ref().map(|default| default.eval(record)).transpose()?;
            arguments.push(Argument::Pick(
                value.eval(record)?.into_owned(),
                default.unwrap_or_default().into_owned(),
            ));
        }
        for slider in &self.sliders {
            arguments[slider.call] = slider.argument(record)?;
        }
        let are_needed = self.frames().next().is_some();
        let arguments = if are_needed { arguments.into_iter().collect() } else { Arc::default() };
        Sortable::new(&self.order, record, row, Inputs { measured, arguments })
    }

    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.calls.iter().filter_map(OverCall::frame)
    }

    /// Whether a slider's accumulator outlasts its rows.
    fn is_stored(&self, slider: &Slider<A>) -> bool {
        self.pace == Pace::InEventTime && self.calls[slider.call].frame().is_some_and(Frame::only_grows)
    }
}

impl<A: Retract<Contribution, Output = Totals>> WindowFunction<Item> for Functions<A> {
    type Output = Row;
    type Memo = Memo<A::Accumulator>;

    fn result(
        &self,
        rows: &Partition<'_, Item>,
        index: usize,
        memo: &mut Self::Memo,
    ) -> Result<Option<Row>, Cause> {
        let (mut results, mut failure) = (Record::of_nulls(&self.names), None);
        memo.slides.resize_with(self.sliders.len(), || None);
        let mut sliders = self.sliders.iter().zip(&mut memo.slides);
        for (place, call) in self.calls.iter().enumerate() {
            *results.slot_mut(place) = match &call.kind {
                Kind::Ranking(ranking) => Value::Int(ranking.place(rows, index) as i64),
                Kind::Pick(frame, pick) => {
                    let outlasts_first = self.pace == Pace::InEventTime && !frame.has_start();
                    let frame = frame.of(rows, index);
                    let arguments = match () {
                        () if frame.is_empty() => &rows[index].inputs.arguments,
                        () if pick.is_last => &rows[frame.end - 1].inputs.arguments,
                        () if !outlasts_first => &rows[frame.start].inputs.arguments,
                        () => &*memo.first.get_or_insert_with(|| Arc::clone(&rows[0].inputs.arguments)),
                    };
                    match arguments.get(place) {
                        Some(Argument::Pick(_, default)) if frame.is_empty() => default.clone(),
                        Some(Argument::Pick(value, _)) => value.clone(),
                        _ => Value::Null,
                    }
                }
                Kind::Aggregate(frame, _) => {
                    let (slider, slide) = sliders.next().expect("each aggregate has a slider");
                    // The others move on all the same, since the rows that they have yet to add may be dropped.
                    slider.result(slide, rows, frame.of(rows, index)).unwrap_or_else(|cause| {
                        failure.get_or_insert(cause);
                        Value::Null
                    })
                }
            };
        }
        failure.map_or_else(|| Ok(Some(self.packer.pack(&results)?)), Err)
    }
}

impl<A: Retract<Contribution, Output = Totals>> Revise<Item> for Functions<A> {
    fn note(&self, memo: &mut Self::Memo, index: usize, row: &Item, weight: i64) {
        self.sliders
            .iter()
            .zip(&mut memo.slides)
            .for_each(|(slider, slide)| slider.note(slide, index, row, weight));
    }

    fn affected(
        &self,
        rows: &Partition<'_, Item>,
        changes: &[Changed<Item>],
        _: &mut Self::Memo,
    ) -> Affected {
        let (mut near, mut is_steady) = (Vec::new(), true);
        let (mut reaches_later, mut reaches_earlier) = (false, false);
        for call in &self.calls {
            let (frame, is_steady_as_it_grows) = match &call.kind {
                Kind::Ranking(ranking) => {
                    near.extend(
                        changes.iter().map(|change| ranking.shifted_from(rows, change)).map(|at| at..at),
                    );
                    reaches_later = true;
                    continue;
                }
                // The null of an empty frame is like that of a row.
                Kind::Pick(frame, _) => (frame, !frame.ends_before_row()),
                Kind::Aggregate(frame, aggregated) => (frame, aggregated.is_steady),
            };
            near.extend(changes.iter().map(|change| frame.near(rows, change)));
            reaches_later |= !frame.has_start();
            reaches_earlier |= !frame.has_end();
            is_steady &=
                frame.has_start() == frame.has_end() || (frame.only_grows() && is_steady_as_it_grows);
        }
        let all = || near.iter().chain(changes.iter().map(|change| &change.at));
        let Some((first, last)) = all().map(|it| it.start).min().zip(all().map(|it| it.end).max()) else {
            return Affected::default();
        };
        let far = match (reaches_earlier, reaches_later) {
            (false, false) => 0..0,
            (false, true) => first..rows.end(),
            (true, false) => 0..last,
            (true, true) => 0..rows.end(),
        };
        Affected { near, far, is_steady }
    }

    fn rest(&self, memo: &mut Self::Memo) {
        if memo.slides.iter().flatten().all(|slide| slide.rows.len() < FEWEST_REMEMBERED) {
            memo.slides = Vec::new();
        }
    }
}

impl<A: Retract<Contribution, Output = Totals>> Settle<Item> for Functions<A> {
    fn first_needed(&self, rows: &Partition<'_, Item>, next: usize, memo: &Self::Memo) -> usize {
        let needed = self.calls.iter().map(|call| match &call.kind {
            Kind::Ranking(_) => next,
            Kind::Aggregate(frame, _) if frame.only_grows() => frame.of(rows, next - 1).end,
            Kind::Pick(frame, Pick { is_last: true, .. }) if frame.only_grows() => {
                frame.of(rows, next - 1).end.saturating_sub(1)
            }
            Kind::Pick(frame, _) if frame.only_grows() && memo.first.is_some() => next,
            Kind::Pick(frame, _) | Kind::Aggregate(frame, _) => frame.earliest_start(rows, next - 1),
        });
        needed.fold(next, usize::min)
    }

    fn lifetime(&self) -> Option<Duration> {
        if self.pace == Pace::Closing {
            return Some(Duration::ZERO);
        }
        self.calls.iter().try_fold(Duration::ZERO, |longest, call| Some(longest.max(call.frame()?.reach()?)))
    }

    fn parts(&self, memo: &mut Self::Memo) -> Parts<Self::Memo> {
        let (heads, growths): (_, Vec<_>) = (self.sliders.iter().zip(&mut memo.slides))
            .map(|(slider, slide)| match slide.as_mut().filter(|_| self.is_stored(slider)) {
                Some(slide) => {
                    let Parts { head, growth } = slider.parts(slide);
                    (Some(head), growth)
                }
                None => (None, None),
            })
            .unzip();
        Parts {
            head: Memo { slides: heads, first: memo.first.clone() },
            growth: growths.iter().any(Option::is_some).then_some(Memo { slides: growths, first: None }),
        }
    }

    fn merge(&self, memo: &mut Self::Memo, other: &Self::Memo) {
        memo.first = memo.first.take().or_else(|| other.first.clone());
        memo.slides.resize_with(self.sliders.len(), || None);
        for ((slider, slide), other) in self.sliders.iter().zip(&mut memo.slides).zip(&other.slides) {
            other.iter().for_each(|other| slider.merge(slide, other));
        }
    }

    fn is_worth_rewriting(&self, memo: &Self::Memo) -> bool {
        let mut slides = self.sliders.iter().zip(&memo.slides);
        slides.any(|(slider, slide)| slide.as_ref().is_some_and(|slide| slider.is_worth_rewriting(slide)))
    }
}

impl<A> Default for Memo<A> {
    fn default() -> Self {
        Self { slides: Vec::new(), first: None }
    }
}
