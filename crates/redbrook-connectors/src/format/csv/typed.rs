//! Rows as Rust values, through serde.

use std::fmt::Display;
use std::str::FromStr;

use redbrook_core::Cause;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::{CsvDecoder, Header, Row};

pub(in crate::format) struct Typed;

impl<T: DeserializeOwned> CsvDecoder<T> for Typed {
    type Layout = Header;

    fn columns(&self) -> Vec<String> {
        let mut fields: &[&str] = &[];
        // The probe always fails, having learnt all that it wants.
        drop(T::deserialize(FieldProbe(&mut fields)));
        fields.iter().map(|&field| field.to_owned()).collect()
    }

    fn layout(&self, header: &Header) -> Result<Header, Cause> {
        Ok(header.clone())
    }

    fn decode(&self, header: &Header, row: &Row<'_>) -> Result<T, Cause> {
        Ok(T::deserialize(Fields { header, row, index: 0 })?)
    }
}

/// Learns the names of a struct's fields.
struct FieldProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldProbe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a probe has no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A row as a map from its columns' names.
struct Fields<'a> {
    header: &'a Header,
    row: &'a Row<'a>,
    index: usize,
}

impl<'de> Deserializer<'de> for Fields<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let names = self.header.names();
        self.index += names[self.index..].iter().take_while(|name| name.is_empty()).count();
        names.get(self.index).map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let cell = Cell { text: self.row.get(self.index), decimal_comma: self.header.separator() == b';' };
        let name = &self.header.names()[self.index];
        self.index += 1;
        seed.deserialize(cell).map_err(|cause| Error::custom(format_args!("{name}: {cause}")))
    }
}

/// A cell, which is text unless the field's type says otherwise.
struct Cell<'a> {
    text: Option<&'a str>,
    decimal_comma: bool,
}

impl Cell<'_> {
    fn filled(&self) -> Result<&str, Error> {
        self.text.map(str::trim).ok_or_else(|| Error::custom("the cell is null; make the field an Option"))
    }

    fn integer<N: FromStr<Err: Display>>(&self) -> Result<N, Error> {
        let text = self.filled()?;
        text.parse()
            .map_err(|cause| Error::custom(format_args!("{text:?} is not an integer that fits: {cause}")))
    }

    fn float<N: FromStr>(&self) -> Result<N, Error> {
        let text = self.filled()?;
        let parsed = if self.decimal_comma && text.contains(',') {
            text.replace(',', ".").parse()
        } else {
            text.parse()
        };
        parsed.map_err(|_| Error::custom(format_args!("{text:?} is not a number")))
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $parse:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.$parse()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text {
            Some(text) => visitor.visit_str(text),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.text.is_some() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text.unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.filled()? {
            text if text.eq_ignore_ascii_case("true") => visitor.visit_bool(true),
            text if text.eq_ignore_ascii_case("false") => visitor.visit_bool(false),
            text => Err(Error::custom(format_args!("{text:?} is neither true nor false"))),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(self.filled()?))
    }

    numbers! {
        deserialize_i8 visit_i8 integer,
        deserialize_i16 visit_i16 integer,
        deserialize_i32 visit_i32 integer,
        deserialize_i64 visit_i64 integer,
        deserialize_i128 visit_i128 integer,
        deserialize_u8 visit_u8 integer,
        deserialize_u16 visit_u16 integer,
        deserialize_u32 visit_u32 integer,
        deserialize_u64 visit_u64 integer,
        deserialize_u128 visit_u128 integer,
        deserialize_f32 visit_f32 float,
        deserialize_f64 visit_f64 float,
    }

    forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
