//! What a handler is told beside the payload: the same in variables and in headers.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use redbrook::queue::Received;

/// Neither a variable nor a header can hold every byte, and a header loses its outer spaces.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.add(b'&').add(b'=').add(b'+').add(b';').add(b'#');

/// Every name, with a percent-encoded value where the message has one.
pub(super) fn of(message: &Received) -> [(&'static str, Option<String>); 8] {
    let encode = |bytes: &[u8]| percent_encode(bytes, ESCAPED).to_string();
    let in_query = |bytes: &[u8]| percent_encode(bytes, ESCAPED_IN_QUERY).to_string();
    let headers = message.message().headers.iter();
    let headers: Vec<_> =
        headers.map(|(name, value)| format!("{}={}", in_query(name.as_bytes()), in_query(value))).collect();
    [
        ("id", Some(encode(message.id().as_bytes()))),
        ("attempt", Some(message.attempt().to_string())),
        ("topic", Some(encode(message.topic().as_bytes()))),
        ("group", Some(encode(message.group().as_bytes()))),
        ("partition", Some(message.partition().to_string())),
        ("key", message.key().map(|key| encode(key))),
        ("headers", (!headers.is_empty()).then(|| headers.join("&"))),
        ("tombstone", message.is_tombstone().then(|| "true".into())),
    ]
}
