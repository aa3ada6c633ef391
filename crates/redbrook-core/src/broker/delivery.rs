use std::sync::Arc;
use std::time::Duration;

use super::MessageId;
use crate::{Message, Timestamp};

/// A message in the hands of a consumer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The message. What is particular to the broker is in its [extension](Message::extension).
    pub message: Message,
    /// The broker's name for it, unique in its partition.
    pub id: MessageId,
    /// Its partition, or 0 where there are none.
    pub partition: u32,
    /// Rises each time that this subscription gains the partition anew: a new lease, assignment or channel. It tells
    /// stale deliveries from current ones.
    pub epoch: u64,
    /// For the broker's own use, such as a delivery tag or an offset.
    pub receipt: u64,
    /// When it was published, if the broker knows.
    pub published_at: Option<Timestamp>,
    /// What the broker has on record for it.
    pub tally: Tally,
    /// Why the broker could not make a whole message of what it found. It goes to the dead letters with this cause.
    pub defect: Option<String>,
}

impl Delivery {
    /// The first delivery of `message`, in partition 0 and epoch 0.
    pub fn new(id: impl Into<MessageId>, message: Message) -> Self {
        Self {
            message,
            id: id.into(),
            partition: 0,
            epoch: 0,
            receipt: 0,
            published_at: None,
            tally: Tally::FIRST,
            defect: None,
        }
    }
}

/// What a broker remembers of a message for one group. Consumers do the counting; a broker follows three rules:
///
/// 1. A message starts at [`Tally::FIRST`], which need not be written anywhere.
/// 2. A [`Verdict`] that carries a tally replaces it. Fetching and claiming never raise `attempt`.
/// 3. A message taken from a dead holder becomes [`abandoned`](Self::abandoned).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    /// Counts from 1. Without suspicion it is the attempt to make now; with it, the one that was cut short.
    pub attempt: u32,
    /// Whether it may be what killed a consumer.
    pub suspicion: Suspicion,
}

impl Tally {
    /// Of a message that nobody has held.
    pub const FIRST: Self = Self::at(1);

    /// Of a message that is due for `attempt`, and under no suspicion.
    pub const fn at(attempt: u32) -> Self {
        Self { attempt, suspicion: Suspicion::None }
    }

    /// What this becomes when the message's holder dies.
    #[must_use]
    pub fn abandoned(self) -> Self {
        Self { suspicion: self.suspicion.max(Suspicion::Held), ..self }
    }
}

/// How close a message was to a consumer's death. Only [`Alone`](Self::Alone) is proof against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// No holder has died since its last outcome.
    None = 0,
    /// Its holder died. It may have been running, or only prefetched.
    Held = 1,
    /// Another holder died, while it was running beside others.
    Running = 2,
    /// Its holder died while nothing else was running.
    Alone = 3,
}

impl Suspicion {
    /// The number to store it as. These numbers never change.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The reverse of [`code`](Self::code).
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::None, Self::Held, Self::Running, Self::Alone].get(usize::from(code)).copied()
    }
}

/// What is to become of a held message. Every verdict but [`Hold`](Self::Hold) ends the hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The group is done with it.
    Ack,
    /// The consumer keeps it. Record this tally, in case the consumer dies.
    Hold(Tally),
    /// The consumer gives it back. Any consumer of the group may fetch it at once, and gets this tally, which is mostly
    /// the one that it came with. In an ordered group it keeps its place.
    ///
    /// Without [`Ability::Requeue`](super::Ability::Requeue), and in an ordered group, this comes only before a close
    /// or after a [`Notice::Yield`](super::Notice::Yield).
    Release(Tally),
    /// It failed. Deliver it again, to this group alone, with [`Tally::at(attempt)`](Tally::at).
    ///
    /// This comes only with [`Ability::Requeue`](super::Ability::Requeue), and never in an ordered group.
    Retry {
        /// The number of the next attempt.
        attempt: u32,
        /// The least time until then. It may be zero.
        delay: Duration,
        /// Why it failed.
        cause: String,
    },
    /// It is given up. Add it to the dead letters, and only then acknowledge it.
    DeadLetter {
        /// How many attempts were made.
        attempts: u32,
        /// Why the last one failed.
        cause: String,
    },
}

/// A held message and its verdict.
#[derive(Clone, Debug)]
pub struct Settlement {
    /// As it was fetched.
    pub delivery: Arc<Delivery>,
    /// What is to become of it.
    pub verdict: Verdict,
}
