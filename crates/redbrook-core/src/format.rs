use std::fmt::Display;
use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Cause;

/// Turns the bytes of one record, such as a line or a message's payload, into a `T`.
pub trait Decoder<T>: Send + Sync + 'static {
    /// An error rejects this one record.
    fn decode(&self, bytes: &[u8]) -> Result<T, Cause>;

    /// Decodes what is known to be text onto the end of `records`, which an error leaves as they were. Override it to
    /// spare a second check of the text, or to build a large record in its place.
    #[inline]
    fn decode_onto(&self, text: &str, records: &mut Vec<T>) -> Result<(), Cause> {
        self.decode(text.as_bytes()).map(|record| records.push(record))
    }
}

/// Turns a `T` into the bytes of one record.
pub trait Encoder<T>: Send + Sync + 'static {
    /// Appends to `out`. An error rejects this one record, and whatever it appended is discarded.
    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause>;
}

/// JSON on one line, through serde.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: DeserializeOwned> Decoder<T> for Json {
    fn decode(&self, bytes: &[u8]) -> Result<T, Cause> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

impl<T: Serialize> Encoder<T> for Json {
    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        Ok(serde_json::to_writer(out, record)?)
    }
}

/// Plain UTF-8 text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Decoder<String> for Text {
    fn decode(&self, bytes: &[u8]) -> Result<String, Cause> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

impl<T: Display> Encoder<T> for Text {
    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        Ok(write!(out, "{record}")?)
    }
}
