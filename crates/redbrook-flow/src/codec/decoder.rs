//! From bytes to serde.

use serde::Deserialize;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use smol_str::SmolStr;

use super::token::{Token, take_values};
use super::{CodecError, Layouts, Names, Result, packed};

/// Deeper values are refused, so that damaged bytes cannot overflow the stack.
const MOST_DEPTH: u16 = 1024;

/// Reads values that lie end to end.
pub(crate) struct Decoder<'de> {
    input: &'de [u8],
    layouts: &'de Layouts,
    /// How many more levels it may descend.
    depth: u16,
}

impl<'de> Decoder<'de> {
    #[inline]
    pub(crate) fn new(input: &'de [u8], layouts: &'de Layouts) -> Self {
        Self { input, layouts, depth: MOST_DEPTH }
    }

    #[inline]
    pub(crate) fn plain(input: &'de [u8]) -> Self {
        Self::new(input, Layouts::NONE)
    }

    #[inline]
    pub(crate) fn decode<T: Deserialize<'de>>(&mut self) -> Result<T> {
        T::deserialize(self)
    }

    /// Passes over so many values, and gives their bytes.
    #[inline]
    pub(crate) fn skip(&mut self, count: usize) -> Result<&'de [u8]> {
        take_values(&mut self.input, count, self.layouts)
    }

    /// Reads the start of an array, and gives its length.
    pub(crate) fn array(&mut self) -> Result<usize> {
        let Token::Array(items) = self.token()? else { return Err(CodecError::new("it is no array")) };
        Ok(items)
    }

    /// Reads a whole number, of which it gives the lowest 64 bits.
    pub(crate) fn integer(&mut self) -> Result<i64> {
        match Token::read_in_place(&mut self.input, self.layouts)? {
            Token::Unsigned(number) => Ok(number.cast_signed()),
            Token::Negative(number) => Ok(number),
            _ => Err(CodecError::new("it is no whole number")),
        }
    }

    /// What it has not read.
    #[inline]
    pub(crate) fn rest(&self) -> &'de [u8] {
        self.input
    }

    #[inline]
    fn token(&mut self) -> Result<Token<'de>> {
        Token::read(&mut self.input, self.layouts)
    }

    #[inline]
    fn visit<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value> {
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Negative(number) => visitor.visit_i64(number),
            Token::F32(number) => visitor.visit_f32(number),
            Token::F64(number) => visitor.visit_f64(number),
            Token::Text(text) => visitor.visit_borrowed_str(str::from_utf8(text).map_err(CodecError::new)?),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Array(items) => self.members(items, None, |items| visitor.visit_seq(items)),
            Token::Map(_) | Token::InLayout(_) => self.entries(token, |entries| visitor.visit_map(entries)),
        }
    }

    #[inline]
    fn entries<T>(
        &mut self,
        map: Token<'de>,
        visit: impl FnOnce(&mut Members<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        let (count, names) = match map {
            Token::InLayout(names) => (names.as_slice().len(), Some(names.as_slice())),
            Token::Map(count) => (count, None),
            _ => return Err(CodecError::new("it is no variant of an enum")),
        };
        self.members(count, names, visit)
    }

    #[inline]
    fn members<T>(
        &mut self,
        count: usize,
        names: Option<&'de [SmolStr]>,
        visit: impl FnOnce(&mut Members<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        let too_deep = || CodecError::new(format_args!("it is nested more than {MOST_DEPTH} levels deep"));
        self.depth = self.depth.checked_sub(1).ok_or_else(too_deep)?;
        let mut members = Members { decoder: self, left: count, names };
        let (value, left) = (visit(&mut members)?, members.left);
        self.depth += 1;
        if left > 0 {
            return Err(CodecError::new(format_args!(
                "it has {count} members, and its type {}",
                count - left
            )));
        }
        Ok(value)
    }

    /// Hands a map to [`Packed`](super::Packed) without decoding it.
    #[inline]
    fn packed<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let start = self.input;
        match self.token()? {
            Token::InLayout(Names::Shared(layout)) => {
                let values = self.skip(layout.names().len())?;
                visitor.visit_seq(packed::Parts { layout: Some(layout.number()), values })
            }
            Token::InLayout(_) | Token::Map(_) => {
                self.input = start;
                let mut map = Vec::new();
                super::expand(self.skip(1)?, self.layouts, &mut map)?;
                visitor.visit_bytes(&map)
            }
            _ => Err(CodecError::new("it is no row")),
        }
    }
}

/// What an array or a map holds.
struct Members<'d, 'de> {
    decoder: &'d mut Decoder<'de>,
    left: usize,
    /// Of a map in a layout.
    names: Option<&'de [SmolStr]>,
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.decoder.input.len()))
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some(names) = &mut self.names else { return de::SeqAccess::next_element_seed(self, seed) };
        let Some(name) = names.split_off_first() else { return Ok(None) };
        self.left -= 1;
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(&mut *self.decoder)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

/// A visitor written by hand may know only the type that it asks for.
macro_rules! narrow_numbers {
    ($($method:ident $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.token()? {
                Token::Unsigned(number) if let Ok(number) = number.try_into() => visitor.$visit(number),
                Token::Negative(number) if let Ok(number) = number.try_into() => visitor.$visit(number),
                token => self.visit(token, visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = CodecError;

    narrow_numbers! {
        deserialize_i8 visit_i8,
        deserialize_i16 visit_i16,
        deserialize_i32 visit_i32,
        deserialize_u8 visit_u8,
        deserialize_u16 visit_u16,
        deserialize_u32 visit_u32,
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.token()?;
        self.visit(token, visitor)
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Bytes(bytes) if let Ok(bytes) = bytes.try_into() => {
                visitor.visit_i128(i128::from_be_bytes(bytes))
            }
            token => self.visit(token, visitor),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Bytes(bytes) if let Ok(bytes) = bytes.try_into() => {
                visitor.visit_u128(u128::from_be_bytes(bytes))
            }
            token => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let [0xc0, rest @ ..] = self.input else { return visitor.visit_some(self) };
        self.input = rest;
        visitor.visit_none()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Array(0) => visitor.visit_unit(),
            token => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        if name == packed::NAME { self.packed(visitor) } else { visitor.visit_newtype_struct(self) }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            token => self.visit(token, visitor),
        }
    }

    /// Most tuples are short, and this spares them the look at every other kind of value.
    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let items = match *self.input {
            [marker @ 0x90..=0x9f, ref rest @ ..] => {
                self.input = rest;
                usize::from(marker & 0x0f)
            }
            _ => self.array()?,
        };
        self.members(items, None, |items| visitor.visit_seq(items))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.token()? {
            Token::Text(name) => {
                visitor.visit_enum(str::from_utf8(name).map_err(CodecError::new)?.into_deserializer())
            }
            map => self.entries(map, |entry| visitor.visit_enum(MapAccessDeserializer::new(entry))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip(1).and_then(|_| visitor.visit_unit())
    }

    serde::forward_to_deserialize_any! {
        bool i64 u64 f32 f64 char str string bytes byte_buf unit tuple_struct map struct identifier
    }
}
