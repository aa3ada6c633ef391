//! A pattern as an automaton: what a partial match can do next.

use std::ops::BitOrAssign;

use serde::{Deserialize, Serialize};

use super::Pattern;

pub(super) const MOST_STAGES: usize = 63;

/// A set of things to wait for, each apart from the others: a record of a stage, or the deadline. To wait for an
/// absent stage is to watch for the record that ends the waits beyond it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Moves(u64);

impl Moves {
    pub(super) const NONE: Self = Self(0);
    /// Only absences are left, so it is a match if it lasts until the deadline.
    pub(super) const DEADLINE: Self = Self(1 << MOST_STAGES);

    pub(super) fn to(stage: u8) -> Self {
        Self(1 << stage)
    }

    /// To this stage, to any later one, and to the deadline.
    pub(super) fn onward(stage: u8) -> Self {
        Self(u64::MAX << stage)
    }

    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub(super) fn has(self, moves: Self) -> bool {
        self.0 & moves.0 != 0
    }

    pub(super) fn without(self, moves: Self) -> Self {
        Self(self.0 & !moves.0)
    }

    pub(super) fn stages(self) -> impl Iterator<Item = u8> {
        let mut left = self.without(Self::DEADLINE).0;
        std::iter::from_fn(move || {
            let stage = (left != 0).then(|| left.trailing_zeros() as u8)?;
            left &= left - 1;
            Some(stage)
        })
    }
}

impl BitOrAssign for Moves {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl<T> Pattern<T> {
    /// The stages that can take a match's first record.
    pub(super) fn first_moves(&self) -> Moves {
        self.moves_from(0).0
    }

    /// What can follow the `count`th record of a stage, and whether that record completes a match.
    pub(super) fn moves_after(&self, stage: u8, count: u32) -> (Moves, bool) {
        let taker = &self.stages[usize::from(stage)];
        let (mut moves, is_match) =
            if count >= taker.least { self.moves_from(stage + 1) } else { (Moves::NONE, false) };
        if taker.most.is_none_or(|most| count < most) {
            moves |= Moves::to(stage);
        }
        (moves, is_match)
    }

    /// `moves`, less the absences that have nothing left to guard.
    pub(super) fn worth_waiting_for(&self, moves: Moves) -> Moves {
        if moves.has(Moves::DEADLINE) {
            return moves;
        }
        let last_taker = moves.stages().filter(|&stage| !self.stages[usize::from(stage)].is_absent).last();
        last_taker.map_or(Moves::NONE, |stage| moves.without(Moves::onward(stage + 1)))
    }

    /// The stages from `first` up to one that is required, and whether a match needs nothing more.
    fn moves_from(&self, first: u8) -> (Moves, bool) {
        let (mut moves, mut has_absence) = (Moves::NONE, false);
        for (index, stage) in (first..).zip(&self.stages[usize::from(first)..]) {
            moves |= Moves::to(index);
            has_absence |= stage.is_absent;
            if stage.is_required() {
                return (moves, false);
            }
        }
        if has_absence {
            moves |= Moves::DEADLINE;
        }
        (moves, !has_absence)
    }
}
