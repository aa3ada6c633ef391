//! What passes between the feed of a [pooled](redbrook_core::Source::is_pooled) source and the steps that keep its
//! splits' watermarks. Splits go by their indexes in the pool.

use redbrook_core::Timestamp;

use super::NodeId;

#[derive(Default)]
pub(crate) struct PoolLink {
    /// The number, in stamps, of the split with index 0.
    pub first_number: u32,
    /// Whether this run has told of every split that there is. Until then, time stands still.
    pub is_listed: bool,
    /// What has become of splits in this round, in order.
    pub news: Vec<(u32, SplitNews)>,
    /// The epoch of this round's input.
    pub epoch: u64,
    /// The earliest epoch whose input still waits in a step before the one whose turn it is.
    pub held_since: Option<u64>,
    /// The step that writes the fields below: the first that gives event times.
    pub clock: Option<NodeId>,
    /// The watermarks that have moved in this round.
    pub watermarks: Vec<(u32, Timestamp)>,
    /// The split that holds the watermark.
    pub slowest: Option<(Timestamp, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SplitNews {
    /// It has a backlog, or may have.
    Behind,
    /// It is read to its present end, and has been silent since this time. A run that only catches up cannot tell.
    CaughtUp(Option<Timestamp>),
    /// It was read to its end, and the source no longer has it.
    Gone,
    Ended,
}
