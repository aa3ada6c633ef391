//! Writing records as JSON: the same bytes as through serde, in a fraction of the time.

use std::io::Write;

use redbrook_core::{Cause, Encoder};
use redbrook_flow::Layout;

use super::json::plain_length;
use super::{Decimal, Record, Value};

/// Writes a record as a JSON object.
#[derive(Clone, Copy)]
pub struct JsonObject;

impl Encoder<Record> for JsonObject {
    fn encode(&self, record: &Record, out: &mut Vec<u8>) -> Result<(), Cause> {
        let labels = record.layout().map(Layout::labels);
        out.push(b'{');
        for (slot, (name, field)) in record.iter().enumerate() {
            if slot > 0 {
                out.push(b',');
            }
            match labels {
                Some(labels) => out.extend_from_slice(&labels[slot]),
                None => text(name, out).map(|()| out.push(b':'))?,
            }
            value(field, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

#[inline]
fn value(value: &Value, out: &mut Vec<u8>) -> Result<(), Cause> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
        Value::Decimal(number) => decimal(*number, out),
        Value::String(string) => text(string, out)?,
        Value::Timestamp(time) => write!(out, "\"{time}\"")?,
        Value::Object(record) => JsonObject.encode(record, out)?,
        other => serde_json::to_writer(out, other)?,
    }
    Ok(())
}

#[inline]
fn text(text: &str, out: &mut Vec<u8>) -> Result<(), Cause> {
    if plain_length(text.as_bytes()) < text.len() {
        return Ok(serde_json::to_writer(out, text)?);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Ok(())
}

fn decimal(number: Decimal, out: &mut Vec<u8>) {
    let (mut buffer, scale) = (itoa::Buffer::new(), number.scale() as usize);
    let digits = buffer.format(number.digits().unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((number.digits() < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::Names;
    use super::super::strategies::{seeded, value};
    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn agrees_with_serde(name in "[a-c\"\n]{0,3}", first in value(), digits: i64, scale in 0..25u32) {
            let mut shared = Record::of_nulls(&Names::new([&*name, "decimal"]));
            (*shared.slot_mut(0), *shared.slot_mut(1)) = (first, Value::Decimal(Decimal::new(digits.into(), scale).unwrap()));
            for record in [shared.iter().map(|(name, value)| (name.clone(), value.clone())).collect(), shared] {
                let mut out = Vec::new();
                JsonObject.encode(&record, &mut out).unwrap();
                prop_assert_eq!(String::from_utf8(out).unwrap(), serde_json::to_string(&record).unwrap());
            }
        }
    }
}
