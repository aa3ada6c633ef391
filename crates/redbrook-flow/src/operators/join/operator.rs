use std::cell::RefCell;

use redbrook_core::Result;

use super::side::{Reach, Side};
use super::{Condition, Pair};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp, sort_by_time};
use crate::operators::contract::{Operator, Quota, Scale, Turn};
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
    scale: Scale,
}

impl<K: Key, L: Data, R: Data, O> Join<K, L, R, O> {
    /// `reach` is that of a left record.
    pub(crate) fn new(reach: Reach, rows: &Rows<L, R, O>, condition: Condition<L, R>) -> Self {
        let hasher = foldhash::fast::RandomState::default();
        Self {
            rows: Rows { ..*rows },
            condition,
            scale: Scale::default(),
            left: Side::new(reach, rows.left.is_some(), hasher.clone()),
            right: Side::new(Reach { back: reach.ahead, ahead: reach.back }, rows.right.is_some(), hasher),
        }
    }
}

impl<K: Key, L: Data + Clone, R: Data + Clone, O: Send + 'static> Operator for Join<K, L, R, O> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { rows, condition, left, right, scale } = self;
        turn.inputs.iter().flat_map(|input| &input.records).for_each(|chunk| scale.note_size(chunk.largest));
        let (lefts, rights) = (turn.take::<(Option<(K,)>, L)>(0), turn.take::<(Option<(K,)>, R)>(1));
        let arrived = lefts.len() + rights.len();
        let (mut results, mut quota) = (Vec::with_capacity(lefts.len()), Quota::new(turn, arrived));
        let rejected = RefCell::new(Vec::new());
        let offer =
            |results: &mut Vec<_>, (left_stamp, left): (Stamp, &L), (right_stamp, right): (Stamp, &R)| {
                match condition(left, right) {
                    Ok(false) => (false, 0),
                    Ok(true) => {
                        let row = (rows.pair)(left.clone(), right.clone());
                        results.push(Event::made(Stamp::of_pair(left_stamp, right_stamp), row));
                        (true, scale.weigh(&(left, right)))
                    }
                    Err(cause) => {
                        let pair = Pair { left: left.clone(), right: right.clone() };
                        rejected.borrow_mut().push((left_stamp, pair, cause));
                        (false, scale.weigh(&(left, right)))
                    }
                }
            };
        take(turn, lefts, (left, right), rows.left, (&mut results, &mut quota), offer)?;
        let reversed =
            |results: &mut Vec<_>, right: (Stamp, &R), left: (Stamp, &L)| offer(results, left, right);
        take(turn, rights, (right, left), rows.right, (&mut results, &mut quota), reversed)?;
        rejected.take().into_iter().try_for_each(|(stamp, pair, cause)| turn.reject(stamp, &pair, cause))?;

        // Nothing that an unfinished search needs may expire.
        let (watermark, searching) = (turn.watermark, [left.searching(), right.searching()]);
        if searching == [None, None] {
            left.expire(watermark, Quota::new(turn, arrived), |stamp, record| {
                let bytes = scale.weigh(&record);
                results.extend(alone(rows.left, stamp, record));
                bytes
            });
            right.expire(watermark, Quota::new(turn, arrived), |stamp, record| {
                let bytes = scale.weigh(&record);
                results.extend(alone(rows.right, stamp, record));
                bytes
            });
        }
        turn.emit(0, results);

        searching.into_iter().flatten().for_each(|(_, time)| turn.unfinished(time));
        let expired = [left.earliest_expired(watermark), right.earliest_expired(watermark)];
        expired.into_iter().flatten().for_each(|time| turn.unfinished(time));
        [left.earliest_single(), right.earliest_single()]
            .into_iter()
            .flatten()
            .for_each(|time| turn.hold(time));
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        self.left.tables().into_iter().zip(self.right.tables()).flat_map(<[_; 2]>::from).collect()
    }

    fn restored(&mut self) -> Result<()> {
        self.left.restored(&mut self.scale).and_then(|()| self.right.restored(&mut self.scale))
    }
}

/// Goes on with a side's unfinished searches, and then adds its new records, each with its own search. Those with no
/// key are unmatched from the start.
#[inline]
fn take<K: Key, T: Data, U: Data, O>(
    turn: &mut Turn<'_>,
    mut events: Vec<Event<(Option<(K,)>, T)>>,
    (side, other): (&mut Side<K, T>, &mut Side<K, U>),
    single: Option<fn(T) -> O>,
    (results, quota): (&mut Vec<Event<O>>, &mut Quota),
    offer: impl Fn(&mut Vec<Event<O>>, (Stamp, &T), (Stamp, &U)) -> (bool, usize),
) -> Result<()> {
    while let Some((id, _)) = side.searching().filter(|_| !quota.is_spent()) {
        side.search(id, other, quota, |own, theirs| offer(results, own, theirs));
    }
    sort_by_time(&mut events);
    for Event { stamp, value: (key, record), .. } in events {
        match key {
            _ if stamp.time < turn.previous_watermark => {
                turn.late(stamp, &record, turn.previous_watermark)?
            }
            Some((key,)) => {
                let id = side.add(key, stamp, record);
                side.search(id, other, quota, |own, theirs| offer(results, own, theirs));
            }
            None => results.extend(alone(single, stamp, record)),
        }
    }
    Ok(())
}

fn alone<T, O>(row: Option<fn(T) -> O>, stamp: Stamp, record: T) -> Option<Event<O>> {
    row.map(|row| Event::made(stamp, row(record)))
}
