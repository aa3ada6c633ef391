use std::fmt;

use redbrook_core::Cause;
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::{Serialize, forward_to_deserialize_any};
use serde_json::Error;
use serde_json::value::RawValue;

use super::{FieldsDecoder, FieldsEncoder, FieldsWriter};
use crate::entries::Fields;

/// The fields of a struct or a map as those of an entry, through serde.
///
/// A string is the field's text as it stands, and any other value is JSON: `7`, `true`, `[1,2]`. `None` is left out,
/// and a field that is missing or empty is read as `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SerdeFields;

impl<T: DeserializeOwned> FieldsDecoder<T> for SerdeFields {
    fn decode(&self, fields: Fields<'_>) -> Result<T, Cause> {
        let cells = fields.map(|(name, text)| (Cell { name, text: name }, Cell { name, text }));
        Ok(T::deserialize(MapDeserializer::<_, Error>::new(cells))?)
    }
}

impl<T: Serialize> FieldsEncoder<T> for SerdeFields {
    fn encode(&self, record: &T, fields: &mut FieldsWriter<'_>) -> Result<(), Cause> {
        let json = serde_json::to_string(record)?;
        Ok(serde_json::Deserializer::from_str(&json).deserialize_map(Members(fields))?)
    }
}

/// Writes the members of a JSON object as fields, in their order.
struct Members<'w, 'a>(&'w mut FieldsWriter<'a>);

impl<'de> Visitor<'de> for Members<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a struct or a map, to give an entry its fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            match value.get() {
                "null" => {}
                json if json.starts_with('"') => {
                    self.0.field(name, serde_json::from_str::<String>(json).map_err(A::Error::custom)?);
                }
                json => self.0.field(name, json),
            }
        }
        Ok(())
    }
}

/// The text of a field, which becomes whatever type asks for it.
#[derive(Clone, Copy)]
struct Cell<'de> {
    name: &'de [u8],
    text: &'de [u8],
}

impl<'de> Cell<'de> {
    fn blame(self, problem: impl fmt::Display) -> Error {
        Error::custom(format!("field {:?}: {problem}", String::from_utf8_lossy(self.name)))
    }

    fn str(self) -> Result<&'de str, Error> {
        str::from_utf8(self.text).map_err(|error| self.blame(error))
    }

    fn json<V>(
        self,
        read: impl FnOnce(&mut serde_json::Deserializer<serde_json::de::SliceRead<'de>>) -> Result<V, Error>,
    ) -> Result<V, Error> {
        let mut json = serde_json::Deserializer::from_slice(self.text);
        read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| self.blame(error))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! as_json {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.json(|json| json.$method($($name,)* visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.str()?).map_err(|error: Error| self.blame(error))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.text)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.text.starts_with(b"{") {
            return self.json(|json| json.deserialize_enum(name, variants, visitor));
        }
        visitor
            .visit_enum(BorrowedStrDeserializer::new(self.str()?))
            .map_err(|error: Error| self.blame(error))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    as_json! {
        deserialize_bool() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: Names)
    }

    forward_to_deserialize_any! { char str string unit unit_struct identifier }
}
