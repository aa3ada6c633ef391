//! What one turn of a join makes, and how much more it may.

use redbrook_core::{Cause, Error, Result};
use serde::Serialize;

use super::{Joined, LEFT, Rules};
use crate::Weighted;
use crate::event::{Event, Stamp};
use crate::operators::contract::{Quota, Scale, Turn};
use crate::operators::join::Pair;

pub(super) struct Results<'a, 't, T, O> {
    pub rules: &'a Rules<T, O>,
    turn: &'a mut Turn<'t>,
    events: Vec<Event<O>>,
    quota: Quota,
    /// What a probe may spend beyond the quota, so that only a long one is ever cut in two.
    grace: Quota,
    scale: Scale,
}

impl<'a, 't, T: Serialize, O: Send + 'static> Results<'a, 't, T, O> {
    /// For a turn in which so many changes have arrived. No row has more than `largest` bytes.
    pub(super) fn new(
        rules: &'a Rules<T, O>,
        turn: &'a mut Turn<'t>,
        arrived: usize,
        largest: usize,
    ) -> Self {
        let (quota, grace, mut scale) =
            (Quota::new(turn, 2 * arrived), Quota::new(turn, 0), Scale::default());
        scale.note_size(largest);
        Self { rules, turn, events: Vec::with_capacity(arrived), quota, grace, scale }
    }

    #[inline]
    pub(super) fn may_begin(&self) -> bool {
        !self.quota.is_spent()
    }

    #[inline]
    pub(super) fn may_go_on(&self) -> bool {
        !self.grace.is_spent()
    }

    /// Says whether a change to one side matches a row of the other, and if so gives their pair.
    #[inline]
    pub(super) fn offer(
        &mut self,
        side: usize,
        &(stamp, Weighted { ref row, weight }): &(Stamp, Weighted<T>),
        (theirs, copies): (&T, i64),
    ) -> Result<bool> {
        let (left, right) = if side == LEFT { (row, theirs) } else { (theirs, row) };
        let bytes = self.scale.weigh(&(left, right));
        if self.quota.is_spent() { &mut self.grace } else { &mut self.quota }.spend(bytes);
        let pair = Joined { left: Some(left), right: Some(right), is_matched: true };
        match (self.rules.condition)(left, right) {
            Ok(true) if self.rules.kind.gives_pairs() => {
                self.give(stamp, &pair, weight.checked_mul(copies).ok_or_else(too_many)?).map(|()| true)
            }
            Ok(is_match) => Ok(is_match),
            Err(cause) => self.reject(stamp, &pair, weight, cause).map(|()| false),
        }
    }

    /// Gives the result that a row has by itself, if it has one.
    #[inline]
    pub(super) fn alone(
        &mut self,
        side: usize,
        stamp: Stamp,
        row: Weighted<&T>,
        is_matched: bool,
    ) -> Result<()> {
        if !self.rules.kind.gives_alone(side, is_matched) {
            return Ok(());
        }
        let (left, right) = if side == LEFT { (Some(row.row), None) } else { (None, Some(row.row)) };
        self.give(stamp, &Joined { left, right, is_matched }, row.weight)
    }

    /// Counts a row that had waited, and may give a result without meeting any other.
    pub(super) fn count(&mut self, row: &T) {
        self.quota.spend(self.scale.weigh(row));
    }

    #[inline]
    fn give(&mut self, stamp: Stamp, joined: &Joined<'_, T>, weight: i64) -> Result<()> {
        match (self.rules.make)(joined, weight) {
            Ok(result) => self.events.push(Event::made(stamp, result)),
            Err(cause) => self.reject(stamp, joined, weight, cause)?,
        }
        Ok(())
    }

    /// A retraction fails as its addition did, which was the dead letter.
    #[cold]
    fn reject(&mut self, stamp: Stamp, joined: &Joined<'_, T>, weight: i64, cause: Cause) -> Result<()> {
        if weight < 0 {
            return Ok(());
        }
        self.turn.reject(stamp, &Pair { left: joined.left, right: joined.right }, cause)
    }

    pub(super) fn emit(mut self) {
        (self.rules.net)(&mut self.events);
        self.turn.emit(0, self.events);
    }
}

#[cold]
fn too_many() -> Error {
    Error::failed(
        "a join gives more copies of one row than 64 bits can count; use `distinct` or `group by` on its inputs",
    )
}
