//! How records and the fields of entries turn into one another.

mod serde_fields;

use std::io::Write;
use std::sync::Arc;

use redbrook_core::edit::JsonRow;
use redbrook_core::{Cause, DeadLetter, Decoder, Encoder};
pub use serde_fields::SerdeFields;

use crate::entries::Fields;

/// How the cause begins when an entry lacks its payload, so that its dead letter has all the fields instead.
const NO_FIELD: &str = "the entry has no field";

/// Turns the fields of one entry into a `T`.
pub trait FieldsDecoder<T>: Send + Sync + 'static {
    /// An error rejects this one entry.
    fn decode(&self, fields: Fields<'_>) -> Result<T, Cause>;

    /// What a dead letter keeps of an entry. By default, its fields as a JSON object.
    fn raw(&self, fields: Fields<'_>) -> Vec<u8> {
        json_object(fields)
    }

    /// Makes a record of what [`raw`](Self::raw) kept, for a replay.
    fn reread(&self, letter: &DeadLetter) -> Result<T, Cause> {
        decode_json_object(self, &letter.origin().raw)
    }
}

/// Turns a `T` into the fields of one entry.
pub trait FieldsEncoder<T>: Send + Sync + 'static {
    /// Writes at least one field. An error rejects this one record.
    fn encode(&self, record: &T, fields: &mut FieldsWriter<'_>) -> Result<(), Cause>;
}

/// Takes the fields of one entry, in order.
#[derive(Debug)]
pub struct FieldsWriter<'a> {
    out: &'a mut Vec<u8>,
    fields: usize,
}

/// In an outbox, each name and each value follows its length.
type Length = u32;

impl FieldsWriter<'_> {
    /// A script can pass fewer than 8,000 arguments to `XADD`.
    const MOST_FIELDS: usize = 3_900;
    /// The server's default `proto-max-bulk-len`.
    const MOST_BYTES: usize = 512 << 20;

    /// Adds a field.
    pub fn field(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.field_with(name, |out| out.extend_from_slice(value.as_ref()));
    }

    /// Adds a field whose value is what `write` appends to the buffer, and returns what `write` does.
    pub fn field_with<R>(&mut self, name: impl AsRef<[u8]>, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.fields += 1;
        self.part(|out| out.extend_from_slice(name.as_ref()));
        self.part(write)
    }

    fn part<R>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let header = self.out.len()..self.out.len() + size_of::<Length>();
        self.out.resize(header.end, 0);
        let result = write(self.out);
        let length = (self.out.len() - header.end) as Length;
        self.out[header].copy_from_slice(&length.to_le_bytes());
        result
    }
}

/// Appends a record's entry to `out`, for [`parts`] to read back.
pub(super) fn encode<T>(format: &impl FieldsEncoder<T>, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
    let start = out.len();
    let mut writer = FieldsWriter { out, fields: 0 };
    format.encode(record, &mut writer)?;
    match writer.fields {
        0 => {
            Err("the record has no field with a value, and a stream entry needs one; write it as JSON".into())
        }
        fields if fields > FieldsWriter::MOST_FIELDS => Err(format!(
            "the record has {fields} fields, and an entry can be given {}; write it as JSON",
            FieldsWriter::MOST_FIELDS
        )
        .into()),
        _ if out.len() - start > FieldsWriter::MOST_BYTES => {
            Err("the record is larger than 512 MB, the most that a server takes".into())
        }
        _ => Ok(()),
    }
}

/// The names and values of an encoded entry, in turn.
pub(super) fn parts(mut entry: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        let (length, rest) = entry.split_first_chunk()?;
        let part;
        (part, entry) = rest.split_at_checked(Length::from_le_bytes(*length) as usize)?;
        Some(part)
    })
}

/// A whole record in one field of an entry. Made by [`Stream::payload`](super::Stream::payload).
#[derive(Debug)]
pub struct Payload<C> {
    field: String,
    codec: Arc<C>,
}

impl<C> Payload<C> {
    pub(super) fn new(field: String, codec: Arc<C>) -> Self {
        Self { field, codec }
    }

    pub(super) fn renamed(&self, field: String) -> Self {
        Self::new(field, Arc::clone(&self.codec))
    }

    #[cold]
    fn missing(&self, fields: Fields<'_>) -> Cause {
        let names: Vec<_> = fields.map(|(name, _)| String::from_utf8_lossy(name)).collect();
        let field = &self.field;
        format!("{NO_FIELD} {field:?}, only {names:?}; name one as `field`, or use the format `fields`")
            .into()
    }
}

impl<T, C: Decoder<T>> FieldsDecoder<T> for Payload<C> {
    #[inline]
    fn decode(&self, fields: Fields<'_>) -> Result<T, Cause> {
        self.codec.decode(fields.get(&self.field).ok_or_else(|| self.missing(fields))?)
    }

    fn raw(&self, fields: Fields<'_>) -> Vec<u8> {
        fields.get(&self.field).map_or_else(|| json_object(fields), <[u8]>::to_vec)
    }

    fn reread(&self, letter: &DeadLetter) -> Result<T, Cause> {
        let raw = letter.origin().raw;
        if letter.cause.starts_with(NO_FIELD) {
            decode_json_object(self, &raw)
        } else {
            self.codec.decode(&raw)
        }
    }
}

impl<T, C: Encoder<T>> FieldsEncoder<T> for Payload<C> {
    fn encode(&self, record: &T, fields: &mut FieldsWriter<'_>) -> Result<(), Cause> {
        fields.field_with(&self.field, |out| self.codec.encode(record, out))
    }
}

/// Undoes [`json_object`].
fn decode_json_object<T>(format: &(impl FieldsDecoder<T> + ?Sized), json: &[u8]) -> Result<T, Cause> {
    let (row, mut reply) = (serde_json::from_slice::<JsonRow>(json)?, Vec::new());
    for (name, value) in row.iter() {
        for part in [name, &value.text()?] {
            write!(reply, "${}\r\n{part}\r\n", part.len())?;
        }
    }
    format.decode(Fields::of_strings(&reply, row.iter().len()))
}

/// An encoded entry, as a JSON object of its fields.
pub(super) fn show(entry: &[u8]) -> String {
    let pairs = parts(entry).step_by(2).zip(parts(entry).skip(1).step_by(2));
    String::from_utf8_lossy(&json_object(pairs)).into_owned()
}

fn json_object<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let members: Vec<_> =
        fields.map(|(name, value)| [json_string(name), json_string(value)].join(&b':')).collect();
    [b"{", &members.join(&b',')[..], b"}"].concat()
}

/// Bytes that are not UTF-8 stay as they are, so that the dead letter keeps them.
fn json_string(bytes: &[u8]) -> Vec<u8> {
    let mut string = vec![b'"'];
    for chunk in bytes.utf8_chunks() {
        let quoted = serde_json::Value::from(chunk.valid()).to_string();
        string.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
        string.extend_from_slice(chunk.invalid());
    }
    string.push(b'"');
    string
}
