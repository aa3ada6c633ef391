//! Between a [`Message`] and what AMQP carries.

use std::collections::BTreeMap;
use std::sync::Weak;

use bytes::Bytes;
use lapin::BasicProperties;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, ShortString};
use redbrook_core::broker::{Delivery, Tally};
use redbrook_core::{Error, Message, Result, Timestamp};

use super::Envelope;
use super::copy::{self, COPY};
use super::declare::{short, text};
use super::line::Line;

/// The header for a key that cannot be the routing key.
const KEY: &str = "redbrook-key";
/// Headers in which a quorum queue counts its own deliveries.
pub(super) const COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];
/// On a copy: how often the messages that it stands for came back unanswered.
pub(super) const RETURNS: &str = "redbrook-returns";
/// Headers that the broker takes for more routing keys.
pub(super) const ROUTES: [&str; 2] = ["CC", "BCC"];
pub(super) const PERSISTENT: u8 = 2;

pub(super) type Headers = BTreeMap<ShortString, AMQPValue>;

/// A message that is ready to publish.
pub(super) struct Publication {
    pub(super) exchange: ShortString,
    pub(super) routing_key: ShortString,
    pub(super) properties: BasicProperties,
    pub(super) payload: Bytes,
}

pub(super) fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// `message`, for the exchange `topic`, or with `is_queue` for the queue of that name. It always has an id.
pub(super) fn pack(message: &Message, topic: &ShortString, is_queue: bool) -> Result<Publication> {
    let (mut properties, mut headers) = match (message.extension::<BasicProperties>(), Envelope::of(message))
    {
        (Some(given), _) => (given.clone(), headers_of(given)),
        (_, Some(received)) => {
            (portable(&received.properties), forwarded_headers(message, &received.properties))
        }
        _ if message.has_extension() => {
            return Err(Error::invalid("the message has another broker's extension; send it without that"));
        }
        _ => Default::default(),
    };
    add_headers(message, &mut headers)?;
    let as_routing_key = |key: &Bytes| short("a key", str::from_utf8(key).ok()?).ok();
    let routing_key =
        message.key.as_ref().filter(|key| !is_queue && !key.is_empty()).and_then(as_routing_key);
    if let (Some(key), None) = (&message.key, &routing_key) {
        headers.insert(KEY.into(), value_of(key));
    }
    if !headers.is_empty() {
        properties = properties.with_headers(headers.into());
    }
    if properties.message_id().is_none() {
        properties = properties.with_message_id(new_id().into());
    }
    if properties.delivery_mode().is_none() {
        properties = properties.with_delivery_mode(PERSISTENT);
    }
    if properties.timestamp().is_none() {
        properties = properties.with_timestamp(Timestamp::now().as_secs().unsigned_abs());
    }
    let (exchange, routing_key) = match is_queue {
        true => (ShortString::default(), topic.clone()),
        false => (topic.clone(), routing_key.unwrap_or_default()),
    };
    Ok(Publication {
        exchange,
        routing_key,
        properties,
        payload: message.payload.clone().unwrap_or_default(),
    })
}

/// Those of a received message's headers that its sender has not changed or removed, and that mean the same elsewhere.
fn forwarded_headers(message: &Message, received: &BasicProperties) -> Headers {
    let mut headers = headers_of(received);
    headers.retain(|name, value| {
        let now = message.headers.iter().filter(|(known, _)| known == name.as_str()).map(|(_, bytes)| bytes);
        !is_hidden(name.as_str()) && now.eq(&texts_of(value))
    });
    headers
}

/// A name that `headers` has already keeps its typed value. A repeated one becomes an array.
fn add_headers(message: &Message, headers: &mut Headers) -> Result<()> {
    let mut added = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in message.headers.iter().filter(|(name, _)| !headers.contains_key(name.as_str())) {
        if is_hidden(name) {
            return Err(Error::invalid(format!("the header {name} has a meaning on RabbitMQ; rename it")));
        }
        added.entry(short("a header's name", name)?).or_default().push(value_of(value));
    }
    for (name, mut values) in added {
        let value = if values.len() == 1 { values.remove(0) } else { AMQPValue::FieldArray(values.into()) };
        headers.insert(name, value);
    }
    Ok(())
}

/// Whether a header is left out of [`Message::headers`].
fn is_hidden(name: &str) -> bool {
    name == RETURNS || [[KEY, COPY], COUNTERS, ROUTES].as_flattened().contains(&name)
}

/// `raw` in the hands of a consumer.
pub(super) fn unpack(raw: lapin::message::Delivery, line: Weak<Line>) -> Delivery {
    let lapin::message::Delivery {
        delivery_tag: tag,
        exchange,
        routing_key,
        redelivered,
        properties,
        data,
        ..
    } = raw;
    open(Envelope { exchange, routing_key, properties, redelivered, tag, line }, data)
}

/// As [`unpack`], for a message that stays where it is.
pub(super) fn peek(raw: &lapin::message::Delivery) -> Delivery {
    let envelope = Envelope {
        exchange: raw.exchange.clone(),
        routing_key: raw.routing_key.clone(),
        properties: raw.properties.clone(),
        redelivered: raw.redelivered,
        tag: raw.delivery_tag,
        line: Weak::new(),
    };
    open(envelope, raw.data.clone())
}

fn open(mut envelope: Envelope, mut data: Vec<u8>) -> Delivery {
    copy::lift_headers(&mut envelope, &mut data);
    let tag = envelope.tag;
    let (id, tally, defect) = match copy::restore(&mut envelope) {
        Ok(Some((id, tally))) => (Some(id), tally, None),
        other => {
            (envelope.properties.message_id().as_ref().map(ToString::to_string), Tally::FIRST, other.err())
        }
    };
    let mut message = Message::new(data);
    if !envelope.exchange.is_empty() && !envelope.routing_key.is_empty() {
        message.key = Some(envelope.routing_key.to_string().into());
    }
    for (name, value) in envelope.properties.headers().iter().flatten() {
        match name.as_str() {
            KEY => message.key = texts_of(value).pop(),
            name if is_hidden(name) => {}
            name => message.headers.extend(texts_of(value).into_iter().map(|text| (name.to_owned(), text))),
        }
    }
    let seconds = envelope.properties.timestamp().and_then(|seconds| u32::try_from(seconds).ok());
    let mut delivery = Delivery::new(id.unwrap_or_else(new_id), message.with_extension(envelope));
    (delivery.receipt, delivery.tally, delivery.defect) = (tag, tally, defect);
    delivery.published_at = seconds.map(|seconds| Timestamp::from_secs(seconds.into()));
    delivery
}

/// How often a message may be given back before it is replaced by a copy. Once is usual at any stop.
pub(super) const WORN: u32 = 2;

/// How often a quorum queue has been given a message back, for whatever reason. That is what its delivery limit counts.
pub(super) fn returns(redelivered: bool, properties: &BasicProperties) -> u32 {
    let Some(headers) = properties.headers().as_ref().filter(|_| redelivered) else { return 0 };
    COUNTERS.iter().filter_map(|name| field(headers.inner(), name)?.parse().ok()).max().unwrap_or(0)
}

pub(super) fn returns_of(delivery: &Delivery) -> u32 {
    Envelope::of(&delivery.message).map_or(0, |envelope| returns(envelope.redelivered, &envelope.properties))
}

/// The same, with the count that a copy carries on.
pub(super) fn all_returns_of(delivery: &Delivery) -> u32 {
    let headers = Envelope::of(&delivery.message).and_then(|envelope| envelope.properties.headers().as_ref());
    let carried = headers.and_then(|headers| field(headers.inner(), RETURNS)?.parse().ok());
    returns_of(delivery).saturating_add(carried.unwrap_or(0))
}

/// Other clients decode a string as UTF-8, so other bytes go as a byte array.
pub(super) fn value_of(bytes: &[u8]) -> AMQPValue {
    if str::from_utf8(bytes).is_ok() { text(bytes) } else { AMQPValue::ByteArray(bytes.to_vec().into()) }
}

/// A header's value as plain headers have it: once, or for each element of an array. A table has no such form.
pub(super) fn texts_of(value: &AMQPValue) -> Vec<Bytes> {
    let text = match value {
        AMQPValue::LongString(text) => return vec![Bytes::copy_from_slice(text.as_bytes())],
        AMQPValue::ByteArray(bytes) => return vec![Bytes::copy_from_slice(bytes.as_slice())],
        AMQPValue::FieldArray(values) => return values.as_slice().iter().flat_map(texts_of).collect(),
        AMQPValue::FieldTable(_) | AMQPValue::Void => return Vec::new(),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(value) => value.to_string(),
        AMQPValue::ShortShortInt(value) => value.to_string(),
        AMQPValue::ShortShortUInt(value) => value.to_string(),
        AMQPValue::ShortInt(value) => value.to_string(),
        AMQPValue::ShortUInt(value) => value.to_string(),
        AMQPValue::LongInt(value) => value.to_string(),
        AMQPValue::LongUInt(value) => value.to_string(),
        AMQPValue::LongLongInt(value) => value.to_string(),
        AMQPValue::Float(value) => value.to_string(),
        AMQPValue::Double(value) => value.to_string(),
        AMQPValue::Timestamp(value) => value.to_string(),
        AMQPValue::DecimalValue(decimal) => format!("{}e-{}", decimal.value, decimal.scale),
    };
    vec![text.into()]
}

/// As a frame holds them.
pub(super) fn encode(properties: &BasicProperties) -> Vec<u8> {
    gen_properties(properties)(Vec::new().into()).map(|encoded| encoded.write).unwrap_or_default()
}

pub(super) fn headers_of(properties: &BasicProperties) -> Headers {
    properties.headers().as_ref().map(|headers| headers.inner().clone()).unwrap_or_default()
}

/// The value of `name` as text.
pub(super) fn field(headers: &Headers, name: &str) -> Option<String> {
    String::from_utf8(texts_of(headers.get(name)?).first()?.to_vec()).ok()
}

/// All but the headers, the expiration, and the user id, which only that user may send.
pub(super) fn portable(from: &BasicProperties) -> BasicProperties {
    let mut to = BasicProperties::default();
    macro_rules! carry {
        ($($get:ident $set:ident),*) => {$(
            if let Some(value) = from.$get() {
                to = to.$set(value.to_owned());
            }
        )*};
    }
    carry!(
        content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
        message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id,
        cluster_id with_cluster_id
    );
    to
}
