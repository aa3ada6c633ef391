//! The rules of the protocol that a store or a sink keeps, each with a switch.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Only the holder of the stored token commits, forgets and renews.
    OwnerCheck,
    /// A sink takes a delivery only if it holds the previous one's marker.
    SinkMarker,
    /// So does an inbox.
    InboxMarker,
    WaitAfterCommit,
    WaitAfterTakeover,
    WaitAfterPost,
    WaitAfterSinkDelivery,
    /// After the writes that make a job: its manifest and its tasks.
    WaitAfterCreation,
    /// An inbox's reader fails after a failover, so that the task reads again from the oldest batch.
    ReaderRestarts,
    /// An id never names two batches, even when a failover rolls the inbox's counter back.
    UniqueBatchIds,
}

/// Every rule but these.
#[derive(Clone, Copy)]
pub(crate) struct Without(pub &'static [Rule]);

impl Without {
    pub(crate) const NOTHING: Self = Self(&[]);
    /// As `--durability memory` has it.
    pub(crate) const WAITS: Self = Self(&[
        Rule::WaitAfterCommit,
        Rule::WaitAfterTakeover,
        Rule::WaitAfterPost,
        Rule::WaitAfterSinkDelivery,
        Rule::WaitAfterCreation,
    ]);

    pub(crate) fn keeps(self, rule: Rule) -> bool {
        !self.0.contains(&rule)
    }
}
