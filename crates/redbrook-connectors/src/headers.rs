//! The headers in which a dead letter carries its story, on brokers that store nothing beside a message.

use std::str::FromStr;

use bytes::Bytes;
use redbrook_core::broker::{DeadMessage, Delivery, Membership};
use redbrook_core::{Error, Message, Result, Timestamp};

/// The start of every name here.
pub(crate) const DEAD: &str = "redbrook-dead-";
const VERSION: u32 = 1;
/// Brokers limit the size of headers, and a cause can quote a whole payload.
const LONGEST_CAUSE: usize = 2000;

/// The dead letter of `delivery`. One that was a dead letter already loses its earlier story.
pub(crate) fn bury(delivery: &Delivery, membership: &Membership, attempts: u32, cause: &str) -> Message {
    let mut message = delivery.message.clone();
    message.headers.retain(|(name, _)| !name.starts_with(DEAD));
    let story = [
        ("version", VERSION.to_string()),
        ("topic", membership.topic.clone()),
        ("group", membership.group.clone()),
        ("partition", delivery.partition.to_string()),
        ("message-id", delivery.id.to_string()),
        ("attempts", attempts.to_string()),
        ("cause", cause[..cause.floor_char_boundary(LONGEST_CAUSE)].to_owned()),
        ("at", Timestamp::now().to_string()),
    ];
    message.headers.extend(story.map(|(name, value)| (format!("{DEAD}{name}"), value.into())));
    if membership.dead_letters.omit_payload {
        message.payload = Some(Bytes::new());
        message = message.with_header(format!("{DEAD}payload-omitted"), "true");
    }
    message
}

/// The reverse of [`bury`], under the id `id`. `None` is a message that Redbrook did not give up.
pub(crate) fn exhume(id: &str, message: &Message) -> Result<Option<DeadMessage>> {
    match field::<String>(message, "version") {
        None => return Ok(None),
        Some(version) if version == VERSION.to_string() => {}
        Some(version) => {
            return Err(Error::damaged(format!(
                "dead letter {id} has format {version}, and this Redbrook reads format {VERSION}; upgrade it"
            )));
        }
    }
    let mut letter = DeadMessage::default();
    letter.id = id.to_owned();
    letter.topic = required(id, message, "topic")?;
    letter.group = required(id, message, "group")?;
    letter.partition = required(id, message, "partition")?;
    letter.message_id = required(id, message, "message-id")?;
    letter.attempts = required(id, message, "attempts")?;
    letter.cause = required(id, message, "cause")?;
    letter.at = required(id, message, "at")?;
    letter.payload_omitted = field(message, "payload-omitted") == Some(true);
    letter.message = message.clone();
    letter.message.headers.retain(|(name, _)| !name.starts_with(DEAD));
    if letter.payload_omitted {
        letter.message.payload = None;
    }
    Ok(Some(letter))
}

fn field<T: FromStr>(message: &Message, name: &str) -> Option<T> {
    str::from_utf8(message.header(&format!("{DEAD}{name}"))?).ok()?.parse().ok()
}

fn required<T: FromStr>(id: &str, message: &Message, name: &str) -> Result<T> {
    let damaged = || Error::damaged(format!("dead letter {id} has no readable header {DEAD}{name}"));
    field(message, name).ok_or_else(damaged)
}
