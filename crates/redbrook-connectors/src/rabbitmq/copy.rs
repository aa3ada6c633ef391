//! RabbitMQ cannot change a message, so a retry, a dead letter and a replay are each a copy. One header holds the
//! copy's tally, and all that must not act on it on its way, so that the consumer sees the original again.

use bytes::Bytes;
use lapin::BasicProperties;
use lapin::protocol::basic::parse_properties;
use lapin::types::{AMQPValue, ShortString};
use redbrook_core::broker::{Delivery, Suspicion, Tally};
use redbrook_core::{Error, Result};

use super::Envelope;
use super::declare::text;
use super::wire::{COUNTERS, Headers, Publication, RETURNS, ROUTES, encode, field, headers_of, portable};
use crate::headers::DEAD;

pub(super) const COPY: &str = "redbrook-copy";
const VERSION: &str = "1";
/// That of a copy whose payload starts with its properties.
const VERSION_WITH_PREFIX: &str = "2";
/// Properties must fit in one frame, of 128 KiB by default, with the headers that the broker adds.
const LARGEST_PROPERTIES: usize = 124 << 10;

/// Whether a header would route a copy elsewhere, or is written over by a delay queue.
fn is_set_aside(name: &ShortString) -> bool {
    let name = name.as_str();
    ROUTES.contains(&name)
        || ["x-death", "x-first-death-", "x-last-death-"].iter().any(|start| name.starts_with(start))
}

/// A copy of `delivery` for `queue` alone. `edit` may change its headers.
pub(super) fn make(
    delivery: &Delivery,
    tally: Tally,
    queue: &ShortString,
    edit: impl FnOnce(&mut Headers),
) -> Result<Publication> {
    make_with(delivery, delivery.message.payload.clone().unwrap_or_default(), tally, queue, edit)
}

/// The same, with another payload.
pub(super) fn make_with(
    delivery: &Delivery,
    mut payload: Bytes,
    tally: Tally,
    queue: &ShortString,
    edit: impl FnOnce(&mut Headers),
) -> Result<Publication> {
    let foreign = || Error::failed(format!("message {} did not come from RabbitMQ", delivery.id));
    let Envelope { exchange, routing_key, properties, .. } =
        Envelope::of(&delivery.message).ok_or_else(foreign)?;
    let (aside, mut headers): (Headers, Headers) =
        headers_of(properties).into_iter().partition(|(name, _)| is_set_aside(name));
    headers.retain(|name, _| name.as_str() != RETURNS && !COUNTERS.contains(&name.as_str()));
    edit(&mut headers);

    let fields = [
        ("version", Some(VERSION.to_owned())),
        ("id", Some(delivery.id.to_string())),
        ("attempt", Some(tally.attempt.to_string())),
        ("suspicion", Some(tally.suspicion.code().to_string())),
        ("exchange", Some(exchange.to_string())),
        ("routing-key", Some(routing_key.to_string())),
        ("user-id", properties.user_id().as_ref().map(ToString::to_string)),
        ("delivery-mode", properties.delivery_mode().map(|mode| mode.to_string())),
        ("expiration", properties.expiration().as_ref().map(ToString::to_string)),
    ];
    let mut record: Headers =
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), text(value?)))).collect();
    record.insert("headers".into(), AMQPValue::FieldTable(aside.into()));
    let whole = |mut headers: Headers, record: Headers| {
        headers.insert(COPY.into(), AMQPValue::FieldTable(record.into()));
        portable(properties).with_headers(headers.into())
    };
    let mut properties = whole(headers, record);
    if encode(&properties).len() > LARGEST_PROPERTIES {
        let prefix;
        (prefix, properties) = (encode(&properties), whole(own_headers(&properties), version_with_prefix()));
        payload = [&prefix[..], &payload].concat().into();
    }
    Ok(Publication { exchange: ShortString::default(), routing_key: queue.clone(), properties, payload })
}

/// Those that are read without [`restore`].
fn own_headers(properties: &BasicProperties) -> Headers {
    let mut headers = headers_of(properties);
    headers.retain(|name, _| name.as_str().starts_with(DEAD));
    headers
}

fn version_with_prefix() -> Headers {
    Headers::from([("version".into(), text(VERSION_WITH_PREFIX))])
}

/// If this is a copy whose headers were too large for a frame, takes them out of its payload.
pub(super) fn lift_headers(envelope: &mut Envelope, payload: &mut Vec<u8>) {
    let has_prefix = record_of(envelope)
        .and_then(AMQPValue::as_field_table)
        .is_some_and(|record| field(record.inner(), "version").as_deref() == Some(VERSION_WITH_PREFIX));
    if has_prefix && let Ok((rest, whole)) = parse_properties(&payload[..]) {
        let mut headers = headers_of(&envelope.properties);
        headers.extend(headers_of(&whole));
        envelope.properties = envelope.properties.clone().with_headers(headers.into());
        *payload = rest.to_vec();
    }
}

fn record_of(envelope: &Envelope) -> Option<&AMQPValue> {
    // Copies come through the default exchange. Anyone who may publish to a topic could claim a user id otherwise.
    envelope.properties.headers().as_ref().filter(|_| envelope.exchange.is_empty())?.inner().get(COPY)
}

/// If `envelope` is a copy's, makes it the original's, and gives the id and the tally. An error is a defect.
pub(super) fn restore(envelope: &mut Envelope) -> Result<Option<(String, Tally)>, String> {
    let Some(record) = record_of(envelope) else { return Ok(None) };
    let unreadable =
        || format!("its header {COPY} is not in format {VERSION}; a later Redbrook may have written it");
    let AMQPValue::FieldTable(record) = record else { return Err(unreadable()) };
    let record = record.inner();
    let name = |name| ShortString::try_new(field(record, name)?).ok();
    let read = || {
        let suspicion = Suspicion::from_code(field(record, "suspicion")?.parse().ok()?)?;
        let tally = Tally { attempt: field(record, "attempt")?.parse().ok()?, suspicion };
        let parts = (field(record, "id")?, tally, name("exchange")?, name("routing-key")?);
        (field(record, "version")? == VERSION).then_some(parts)
    };
    let (id, tally, exchange, routing_key) = read().ok_or_else(unreadable)?;

    let mut headers = headers_of(&envelope.properties);
    headers.retain(|name, _| name.as_str() != COPY && !is_set_aside(name));
    if let Some(AMQPValue::FieldTable(aside)) = record.get("headers") {
        headers.extend(aside.inner().clone());
    }
    let mut properties = portable(&envelope.properties);
    if !headers.is_empty() {
        properties = properties.with_headers(headers.into());
    }
    if let Some(user_id) = name("user-id") {
        properties = properties.with_user_id(user_id);
    }
    if let Some(expiration) = name("expiration") {
        properties = properties.with_expiration(expiration);
    }
    if let Some(mode) = field(record, "delivery-mode").and_then(|mode| mode.parse().ok()) {
        properties = properties.with_delivery_mode(mode);
    }
    (envelope.exchange, envelope.routing_key, envelope.properties) = (exchange, routing_key, properties);
    Ok(Some((id, tally)))
}
