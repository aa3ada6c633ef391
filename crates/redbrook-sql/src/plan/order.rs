//! Nodes that go by the order of rows: top-N and window functions.

use std::fmt;
use std::sync::Arc;

pub(crate) use redbrook_flow::ordered::Ranking;
use smol_str::SmolStr;

use crate::expr::Expression;
use crate::over::OverCall;
use crate::projection::Projection;
use crate::schema::FieldSet;

/// One item of an `order by`.
#[derive(Clone)]
pub(crate) struct Order {
    pub by: Arc<Expression>,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// Rows that are put in order within their partitions. Ties are settled by the rows' contents, alike on every run.
#[derive(Clone)]
pub(crate) struct Partitioning {
    pub by: Projection,
    pub order: Vec<Order>,
    pub pace: Pace,
}

/// When a row's result is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// At once, and anew whenever other rows change it.
    Changing,
    /// Once, when the watermark has passed the one event time that its whole partition has.
    Closing,
    /// Once, when the watermark has passed its own time. That is the first of `order`, and no result needs a later row.
    InEventTime,
}

/// Keeps the rows whose places are above `skip`, and at most `last`. Places count from 1.
#[derive(Clone)]
pub struct TopN {
    /// Its pace is never [`Pace::InEventTime`].
    pub(crate) partitioning: Partitioning,
    pub(crate) ranking: Ranking,
    pub(crate) skip: u64,
    pub(crate) last: u64,
    /// The field for each row's place, if that is read.
    pub(crate) place: Option<SmolStr>,
}

/// Adds a field to each row for each window function.
#[derive(Clone)]
pub struct Over {
    pub(crate) partitioning: Partitioning,
    pub(crate) calls: Vec<(SmolStr, OverCall)>,
}

impl Partitioning {
    pub(super) fn reads(&self) -> FieldSet {
        self.order.iter().fold(self.by.reads(), |reads, order| reads.union(order.by.reads()))
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.is_descending { " desc" } else { "" };
        write!(f, "{}{direction}{}", self.by, if self.nulls_first { " nulls first" } else { "" })
    }
}
