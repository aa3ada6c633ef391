//! Messages and dead letters as the fields of stream entries.

use std::borrow::Cow;

use bytes::Bytes;
use redbrook_client::Command;
use redbrook_core::broker::{Ability, DeadMessage, Delivery};
use redbrook_core::{Error, Message, Result};
use serde::{Deserialize, Serialize, Serializer};

use crate::entries::{Entry, Fields};

const DATA: &str = "data";
const KEY: &str = "key";
const DEAD_LETTER_FORMAT: &str = "1";

/// The names and values of an entry that is to be added.
pub(super) type NewFields<'a> = Vec<(&'a [u8], Cow<'a, [u8]>)>;

/// Adds them to a script's arguments, led by how many they are.
pub(super) fn push_fields(command: &mut Command, fields: &NewFields<'_>) {
    command.push_arg(fields.len() * 2);
    fields.iter().for_each(|(name, value)| command.push_arg((*name, &**value)));
}

pub(super) fn message_fields(message: &Message) -> Result<NewFields<'_>> {
    let Some(payload) = &message.payload else {
        return Err(Ability::Tombstones.missing_from("Redis"));
    };
    if message.has_extension() {
        return Err(Error::invalid("a message has another broker's extension; send it without_extension"));
    }
    let mut fields: NewFields<'_> = vec![(DATA.as_bytes(), payload[..].into())];
    fields.extend(message.key.as_deref().map(|key| (KEY.as_bytes(), key.into())));
    for (name, value) in &message.headers {
        if name == DATA || name == KEY {
            return Err(Error::invalid(format!(
                "on Redis no header can be named {name}, since that field is part of the message; rename it"
            )));
        }
        fields.push((name.as_bytes(), value[..].into()));
    }
    Ok(fields)
}

/// The message in an entry. It is a copy, since a slice would keep a whole reply alive for as long as it waits.
#[inline]
pub(super) fn read_delivery(Entry { id, fields }: &Entry<'_>) -> Delivery {
    let mut delivery = Delivery::new(id.to_text(), Message::default());
    delivery.published_at = Some(id.time());
    let message = &mut delivery.message;
    for (name, value) in fields.clone() {
        let value = Bytes::copy_from_slice(value);
        if name == DATA.as_bytes() && message.payload.is_none() {
            message.payload = Some(value);
        } else if name == KEY.as_bytes() && message.key.is_none() {
            message.key = Some(value);
        } else {
            message.headers.push((String::from_utf8_lossy(name).into_owned(), value));
        }
    }
    if message.payload.is_none() {
        match as_json(fields) {
            Ok(json) => (message.payload, message.headers) = (Some(json.into()), Vec::new()),
            Err(defect) => delivery.defect = Some(defect),
        }
    }
    delivery
}

fn as_json(fields: &Fields<'_>) -> Result<Vec<u8>, String> {
    let as_text = |(name, value)| {
        str::from_utf8(name).ok().zip(str::from_utf8(value).ok()).ok_or_else(|| {
            format!(
                "the entry has no field {DATA}, and its field \"{}\" is not UTF-8, so its fields make no JSON object; \
                 put bytes in {DATA}",
                name.escape_ascii()
            )
        })
    };
    let pairs: Vec<_> = fields.clone().map(as_text).collect::<Result<_, _>>()?;
    let mut json = Vec::new();
    serde_json::Serializer::new(&mut json).collect_map(pairs).map_err(|error| error.to_string())?;
    Ok(json)
}

/// A header's value in JSON.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum HeaderValue {
    Text(String),
    Bytes(Vec<u8>),
}

/// A dead letter's headers share one field, since a script cannot add an entry with thousands.
pub(super) fn letter_fields(letter: &DeadMessage) -> Result<NewFields<'_>> {
    let DeadMessage { topic, group, partition, message_id, attempts, cause, message, .. } = letter;
    let value = |bytes: &Bytes| {
        String::from_utf8(bytes.to_vec())
            .map_or_else(|error| HeaderValue::Bytes(error.into_bytes()), HeaderValue::Text)
    };
    let headers: Vec<_> = message.headers.iter().map(|(name, bytes)| (name, value(bytes))).collect();
    let fields: [(&str, Option<Cow<'_, [u8]>>); 11] = [
        ("format", Some(DEAD_LETTER_FORMAT.as_bytes().into())),
        ("topic", Some(topic.as_bytes().into())),
        ("group", Some(group.as_bytes().into())),
        ("partition", Some(partition.to_string().into_bytes().into())),
        ("id", Some(message_id.as_bytes().into())),
        ("attempts", Some(attempts.to_string().into_bytes().into())),
        ("cause", Some(cause.as_bytes().into())),
        ("headers", Some(serde_json::to_vec(&headers).map_err(Error::failed)?.into())),
        ("payload_omitted", letter.payload_omitted.then_some(b"1".into())),
        (KEY, message.key.as_deref().map(Cow::from)),
        (DATA, message.payload.as_deref().map(Cow::from)),
    ];
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), value?))).collect())
}

pub(super) fn read_letter(Entry { id, fields }: &Entry<'_>) -> Result<DeadMessage> {
    let text = |name| str::from_utf8(fields.get(name)?).ok();
    if let Some(format) = text("format").filter(|format| *format != DEAD_LETTER_FORMAT) {
        return Err(Error::damaged(format!(
            "the dead letter {id} has format {format}, not {DEAD_LETTER_FORMAT}; use the version of Redbrook that wrote it"
        )));
    }
    let read = || {
        let mut letter = DeadMessage::default();
        (letter.id, letter.at) = (id.to_string(), id.time());
        (letter.topic, letter.group) = (text("topic")?.into(), text("group")?.into());
        (letter.partition, letter.message_id) = (text("partition")?.parse().ok()?, text("id")?.into());
        (letter.attempts, letter.cause) = (text("attempts")?.parse().ok()?, text("cause")?.into());
        letter.payload_omitted = fields.get("payload_omitted").is_some();
        letter.message.key = fields.get(KEY).map(Bytes::copy_from_slice);
        letter.message.payload = fields.get(DATA).map(Bytes::copy_from_slice);
        let headers: Vec<(String, HeaderValue)> = serde_json::from_str(text("headers")?).ok()?;
        letter.message.headers.extend(headers.into_iter().map(|(name, value)| match value {
            HeaderValue::Text(text) => (name, text.into()),
            HeaderValue::Bytes(bytes) => (name, bytes.into()),
        }));
        Some(letter)
    };
    read().ok_or_else(|| {
        Error::damaged(format!("the entry {id} is not a whole dead letter; remove it with XDEL"))
    })
}

/// Whether an entry is a dead letter of this group. A stream that the user names may hold anything.
pub(super) fn is_letter_of(fields: &Fields<'_>, topic: &str, group: &str) -> bool {
    fields.get("topic") == Some(topic.as_bytes()) && fields.get("group") == Some(group.as_bytes())
}
