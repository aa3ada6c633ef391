use rdkafka::message::BorrowedMessage;
use redbrook_core::broker::Delivery;
use redbrook_core::{Message, Timestamp};

use super::terms::is_replay;
use crate::kafka::Position;
use crate::kafka::dead::REPLAY_HEADER;
use crate::kafka::record::{Copier, time_of};

/// A message on its way from the poller to a fetch. The fetch makes it a [`Delivery`], since the allocator is slow
/// with memory that one thread takes and another frees.
pub(super) struct Polled {
    pub lane: u32,
    pub offset: u64,
    pub message: Message,
    time: Option<Timestamp>,
    defect: Option<&'static str>,
}

impl Polled {
    pub(super) fn new(lane: u32, raw: &BorrowedMessage<'_>, copier: &mut Copier) -> Self {
        let (message, defect) = copier.message(raw);
        Self { lane, offset: Position::of(raw).offset, message, time: time_of(raw), defect }
    }

    pub(super) fn into_delivery(self, epoch: u64) -> Delivery {
        let Self { lane, offset, mut message, time, defect } = self;
        let id = match message.headers.pop_if(|(name, _)| is_replay(lane) && name == REPLAY_HEADER) {
            Some((_, first)) => format!("{}+{offset}", String::from_utf8_lossy(&first)).into(),
            None => Position { partition: if is_replay(lane) { !lane } else { lane }, offset }.id(),
        };
        let mut delivery = Delivery::new(id, message);
        (delivery.partition, delivery.epoch, delivery.receipt) = (lane, epoch, offset);
        (delivery.published_at, delivery.defect) = (time, defect.map(str::to_owned));
        delivery
    }
}
