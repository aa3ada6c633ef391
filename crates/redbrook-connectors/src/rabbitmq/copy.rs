//! RabbitMQ cannot change a message, so a retry, a dead letter and a replay are each a copy. One header holds the
//! copy's tally, and all that must not act on it on its way, so that the consumer sees the original again.

use lapin::types::{AMQPValue, ShortString};
use redbrook_core::broker::{Delivery, Suspicion, Tally};
use redbrook_core::{Error, Result};

use super::Envelope;
use super::declare::text;
use super::wire::{COUNTERS, Headers, Parcel, ROUTES, field, headers_of, portable};

pub(super) const COPY: &str = "redbrook-copy";
const VERSION: &str = "1";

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
) -> Result<Parcel> {
    let foreign = || Error::failed(format!("message {} did not come from RabbitMQ", delivery.id));
    let Envelope { exchange, routing_key, properties, .. } =
        Envelope::of(&delivery.message).ok_or_else(foreign)?;
    let (aside, mut headers): (Headers, Headers) =
        headers_of(properties).into_iter().partition(|(name, _)| is_set_aside(name));
    headers.retain(|name, _| !COUNTERS.contains(&name.as_str()));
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
    headers.insert(COPY.into(), AMQPValue::FieldTable(record.into()));
    Ok(Parcel {
        exchange: ShortString::default(),
        routing_key: queue.clone(),
        properties: portable(properties).with_headers(headers.into()),
        payload: delivery.message.payload.clone().unwrap_or_default(),
    })
}

/// If `envelope` is a copy's, makes it the original's, and gives the id and the tally. An error is a defect.
pub(super) fn restore(envelope: &mut Envelope) -> Result<Option<(String, Tally)>, String> {
    // Copies come through the default exchange. Anyone who may publish to a topic could claim a user id otherwise.
    let headers = envelope.properties.headers().as_ref().filter(|_| envelope.exchange.is_empty());
    let Some(record) = headers.and_then(|headers| headers.inner().get(COPY)) else { return Ok(None) };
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
