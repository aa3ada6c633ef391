use redbrook_core::Result;

use super::Condition;
use super::side::{Reach, Side};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::Table;

/// How one kind of join makes its rows: of a pair and, if it keeps them, of each side's unmatched records.
pub(crate) struct Rows<L, R, O> {
    pub pair: fn(L, R) -> O,
    pub left: Option<fn(L) -> O>,
    pub right: Option<fn(R) -> O>,
}

pub(crate) struct Join<K, L, R, O> {
    rows: Rows<L, R, O>,
    condition: Condition<L, R>,
    left: Side<K, L>,
    right: Side<K, R>,
}

impl<K: Key, L, R, O> Join<K, L, R, O> {
    /// `reach` is that of a left record.
    pub(crate) fn new(reach: Reach, rows: &Rows<L, R, O>, condition: Condition<L, R>) -> Self {
        Self {
            rows: Rows { ..*rows },
            condition,
            left: Side::new(reach, rows.left.is_some()),
            right: Side::new(Reach { back: reach.ahead, ahead: reach.back }, rows.right.is_some()),
        }
    }
}

impl<K: Key, L: Data + Clone, R: Data + Clone, O: Send + 'static> Operator for Join<K, L, R, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { rows, condition, left, right } = self;
        let mut results = Vec::new();
        let arrived =
            take(turn, 0, (left, right), |stamp, record| results.extend(alone(rows.left, stamp, record)))?
                + take(turn, 1, (right, left), |stamp, record| {
                    results.extend(alone(rows.right, stamp, record))
                })?;

        let mut budget = RESULTS_PER_TURN + arrived;
        let mut offer = |(left_stamp, left): (Stamp, &L), (right_stamp, right): (Stamp, &R)| {
            let matches = condition(left, right);
            if matches {
                let row = (rows.pair)(left.clone(), right.clone());
                results.push(Event::made(Stamp::of_pair(left_stamp, right_stamp), row));
            }
            matches
        };
        left.search(right, &mut budget, &mut offer);
        right.search(left, &mut budget, |right, left| offer(left, right));

        // While a search is unfinished the budget is spent, so nothing that it needs expires.
        let watermark = turn.watermark;
        left.expire(watermark, &mut budget, |stamp, record| results.extend(alone(rows.left, stamp, record)));
        right
            .expire(watermark, &mut budget, |stamp, record| results.extend(alone(rows.right, stamp, record)));
        turn.emit(0, results);

        let due = [
            left.earliest_searching(),
            right.earliest_searching(),
            left.earliest_expired(watermark),
            right.earliest_expired(watermark),
        ];
        due.into_iter().flatten().for_each(|time| turn.unfinished(time));
        [left.earliest_single(), right.earliest_single()]
            .into_iter()
            .flatten()
            .for_each(|time| turn.hold(time));
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.left, &mut self.right]
    }
}

/// Moves an input's records into its side, and counts them. Those with no key are unmatched from the start.
fn take<K: Key, T: Data, U>(
    turn: &mut Turn<'_>,
    input: usize,
    (side, other): (&mut Side<K, T>, &Side<K, U>),
    mut keyless: impl FnMut(Stamp, T),
) -> Result<usize> {
    let events = turn.take::<(Option<(K,)>, T)>(input);
    let count = events.len();
    for Event { stamp, value: (key, record), .. } in events {
        match key {
            _ if stamp.time < turn.previous_watermark => {
                turn.late(stamp, &record, turn.previous_watermark)?
            }
            Some((key,)) => side.add(key, stamp, record, other),
            None => keyless(stamp, record),
        }
    }
    Ok(count)
}

fn alone<T, O>(row: Option<fn(T) -> O>, stamp: Stamp, record: T) -> Option<Event<O>> {
    row.map(|row| Event::made(stamp, row(record)))
}
