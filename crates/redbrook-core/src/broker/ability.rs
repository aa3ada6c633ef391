use crate::Error;

/// Something that only some brokers do. Asking for it of another is an error, never ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Publishes a message with a [due time](crate::Outgoing::due).
    Delay,
    /// Publishes once for each [dedupe id](crate::Outgoing::dedupe).
    Dedupe,
    /// Carries a message with no payload.
    Tombstones,
    /// Takes back single messages, and keeps one that waits for a retry: [`Verdict::Retry`](super::Verdict::Retry).
    /// Without this, the consumer holds such a message until its next attempt.
    Requeue,
    /// Keeps a message's [`Tally`](super::Tally) when its holder dies. Without this, attempts start again at 1.
    CountCrashes,
    /// Gives a partition to one consumer of a group at a time: [`Membership::ordered`](super::Membership::ordered).
    Order,
    /// Takes a silent consumer for dead after [a time that it chose](super::Membership::claim_after).
    ClaimAfter,
    /// Keeps messages from before a group was made, so that the group can start at the beginning.
    History,
    /// Starts a new group after a given id.
    StartAfter,
    /// Limits a group's dead letters by number and by age.
    DeadLetterRetention,
    /// Passes on a request to stop: [`Broker::stop_consumers`](super::Broker::stop_consumers).
    RemoteStop,
}

impl Ability {
    /// The error for asking this of the broker named `broker`, which lacks it.
    pub fn missing_from(self, broker: &str) -> Error {
        let (what, fix) = match self {
            Self::Delay => ("delay a message", "send it when it is due"),
            Self::Dedupe => ("dedupe messages", "send it without a dedupe id"),
            Self::Tombstones => ("carry a tombstone", "give the message a payload"),
            Self::Requeue => ("take back single messages", "hold the message until its next attempt"),
            Self::CountCrashes => ("count attempts across crashes", "use a broker that can"),
            Self::Order => ("keep order across consumers", "leave the order unset"),
            Self::ClaimAfter => ("claim messages after a set time", "leave claim_after unset"),
            Self::History => ("start a group at the beginning", "leave the start unset"),
            Self::StartAfter => ("start a group after an id", "leave the start unset"),
            Self::DeadLetterRetention => ("limit dead letters", "leave their length and age unset"),
            Self::RemoteStop => ("stop consumers from outside", "send their processes a signal"),
        };
        Error::invalid(format!("{broker} cannot {what}; {fix}"))
    }
}
