//! What goes with each payload.

use std::collections::HashMap;
use std::time::Duration;

use clap::Args;
use redbrook::Timestamp;
use redbrook::job::parse_duration;
use redbrook::queue::{Message, Outgoing};
use serde_json::value::RawValue;

use crate::queue::header;

#[derive(Args)]
pub(super) struct Envelope {
    /// The key of every message
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Take each key from this field of a JSON object
    #[arg(long, value_name = "FIELD", conflicts_with = "key")]
    key_field: Option<String>,
    /// A header of every message. It may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Deliver each message no sooner than this long after it is sent
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Deliver no sooner than this time, such as 2030-05-01T10:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    at: Option<Timestamp>,
    /// Name this input, so that sending it again adds only the lines that are missing
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    dedupe: Option<String>,
    /// Take each dedupe id from this field of a JSON object
    #[arg(long, value_name = "FIELD", conflicts_with = "dedupe")]
    dedupe_field: Option<String>,
}

impl Envelope {
    /// The message of line `number`, or why there is none.
    pub(super) fn wrap(&self, number: u64, payload: Vec<u8>) -> Result<Outgoing, String> {
        let read = |name: &Option<String>| name.as_deref().map(|name| field(&payload, name)).transpose();
        let key = read(&self.key_field)?.or_else(|| self.key.clone());
        let dedupe_id =
            read(&self.dedupe_field)?.or_else(|| self.dedupe.as_ref().map(|name| format!("{name}:{number}")));

        let mut message = Message::new(payload);
        message.key = key.map(Into::into);
        message.headers =
            self.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        let mut outgoing = Outgoing::from(message);
        outgoing.due = self.at.or_else(|| self.delay.map(|delay| Timestamp::now() + delay));
        outgoing.dedupe_id = dedupe_id;
        Ok(outgoing)
    }
}

/// A number keeps its digits, however many they are.
fn field(payload: &[u8], name: &str) -> Result<String, String> {
    let object: HashMap<String, &RawValue> = serde_json::from_slice(payload)
        .map_err(|error| format!("it is not a JSON object, so it has no field `{name}`: {error}"))?;
    let value = object.get(name).ok_or_else(|| format!("it has no field `{name}`"))?.get();
    match serde_json::from_str::<String>(value) {
        Ok(text) if !text.is_empty() => Ok(text),
        _ if value.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => Ok(value.to_owned()),
        _ => Err(format!("its field `{name}` must be a number, or text that is not empty")),
    }
}
