use super::{LEFT, RIGHT};

/// Which rows a join gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    /// The pairs.
    Inner,
    /// The pairs, and the left rows that have no partner.
    Left,
    /// The pairs, and the right rows that have none.
    Right,
    /// The pairs, and the rows of either side that have none.
    Full,
    /// The left rows that have a partner.
    Semi,
    /// Those that have none.
    Anti,
    /// Every left row, and whether it has one.
    Mark,
}

impl JoinKind {
    /// Whether a row of this input, 0 or 1, gives a result by itself while it has a partner, or while it has none.
    #[inline]
    pub fn gives_alone(self, side: usize, is_matched: bool) -> bool {
        match (self, side) {
            (Self::Left | Self::Anti, LEFT) | (Self::Right, RIGHT) | (Self::Full, _) => !is_matched,
            (Self::Semi, LEFT) => is_matched,
            (Self::Mark, LEFT) => true,
            _ => false,
        }
    }

    /// Whether its results can have anything of a right row.
    #[inline]
    pub fn gives_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Right | Self::Full)
    }

    /// Whether a side's rows must know how many partners they have.
    #[inline]
    pub(super) fn counts_partners(self, side: usize) -> bool {
        self.gives_alone(side, true) || self.gives_alone(side, false)
    }

    /// Whether all copies of one of a side's rows count as one.
    #[inline]
    pub(super) fn is_distinct(self, side: usize) -> bool {
        side == RIGHT && !self.gives_pairs()
    }
}

/// What a result is made of.
pub struct Joined<'a, T> {
    /// The left row, unless the result is a right one by itself.
    pub left: Option<&'a T>,
    /// The right row, unless the result is a left one by itself.
    pub right: Option<&'a T>,
    /// Whether it is a pair, or a row that has a partner.
    pub is_matched: bool,
}
