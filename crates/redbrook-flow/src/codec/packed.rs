//! A row that stays encoded.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::de::value::{BorrowedBytesDeserializer, U32Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use super::layout::digest;
use super::token::{Token, take_values};
use super::{CodecError, Decoder, Encoder, Layout, Layouts, Result};

/// By this name the encoder and the decoder know a [`Packed`] from other types.
pub(super) const NAME: &str = "$redbrook::Packed";

/// Named values, as the bytes in which they are stored. Shuffles and state copy those, and a value is decoded when it is
/// read. Stored, it is the same as a struct or a map of those names.
///
/// Rows compare by their values' bytes and then by their names, with or without a layout. So `1` is not `1.0`, and the
/// order is the same in every process.
#[derive(Clone, Debug)]
pub struct Packed {
    /// With one, `bytes` are the values end to end. Without, they are a map.
    layout: Option<&'static Layout>,
    bytes: SmallVec<[u8; 32]>,
}

/// A value that can be read without serde.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    /// A whole number.
    Int(i64),
    /// Text.
    Text(&'a str),
}

impl Packed {
    /// `values` has one for each of the layout's names.
    #[inline]
    pub fn new(layout: &'static Layout, values: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let mut bytes = SmallVec::new();
        let mut encoder = Encoder::plain(&mut bytes);
        values.into_iter().try_for_each(|value| encoder.encode(&value))?;
        Ok(Self { layout: Some(layout), bytes })
    }

    /// For names that no layout has. `map` serialises as a map.
    pub fn with_own_names(map: &impl Serialize) -> Result<Self> {
        let mut bytes = SmallVec::new();
        Encoder::plain(&mut bytes).encode(map)?;
        Ok(Self { layout: None, bytes })
    }

    /// Its layout, unless it has names of its own.
    #[inline]
    pub fn layout(&self) -> Option<&'static Layout> {
        self.layout
    }

    /// The value in this place of its layout. Without a layout, the whole map is in place 0.
    #[inline]
    pub fn get<V: DeserializeOwned>(&self, place: usize) -> Result<V> {
        let mut decoder = Decoder::plain(&self.bytes);
        decoder.skip(place)?;
        decoder.decode()
    }

    /// The value in this place of its layout, if that is of one of the two kinds that most are.
    #[inline]
    pub fn scalar(&self, place: usize) -> Option<Scalar<'_>> {
        let mut input = &self.bytes[..];
        take_values(&mut input, place, Layouts::NONE).ok()?;
        match Token::read_in_place(&mut input, Layouts::NONE).ok()? {
            Token::Unsigned(number) => number.try_into().ok().map(Scalar::Int),
            Token::Negative(number) => Some(Scalar::Int(number)),
            Token::Text(text) => str::from_utf8(text).ok().map(Scalar::Text),
            _ => None,
        }
    }

    /// Decodes its first values into `slots`.
    #[inline]
    pub fn read_into<V: DeserializeOwned>(&self, slots: &mut [V]) -> Result<()> {
        let mut decoder = Decoder::plain(&self.bytes);
        slots.iter_mut().try_for_each(|slot| decoder.decode().map(|value| *slot = value))
    }

    /// Its values, end to end.
    #[inline]
    fn values(&self) -> Cow<'_, [u8]> {
        if self.layout.is_some() { Cow::Borrowed(&self.bytes) } else { Cow::Owned(self.own_values()) }
    }

    #[cold]
    fn own_values(&self) -> Vec<u8> {
        self.own_fields().flat_map(|(_, value)| value).copied().collect()
    }

    #[cold]
    fn names(&self) -> Vec<&[u8]> {
        match self.layout {
            Some(layout) => layout.names().iter().map(|name| name.as_bytes()).collect(),
            None => self.own_fields().map(|(name, _)| name).collect(),
        }
    }

    /// The names and the encoded values of a row with no layout.
    fn own_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut input = &self.bytes[..];
        let is_map = matches!(Token::read(&mut input, Layouts::NONE), Ok(Token::Map(_)));
        std::iter::from_fn(move || match Token::read(&mut input, Layouts::NONE) {
            Ok(Token::Text(name)) if is_map => Some((name, take_values(&mut input, 1, Layouts::NONE).ok()?)),
            _ => None,
        })
    }

    #[inline]
    fn shares_layout_with(&self, other: &Self) -> bool {
        self.layout.zip(other.layout).is_some_and(|(own, theirs)| std::ptr::eq(own, theirs))
    }
}

impl Ord for Packed {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if self.shares_layout_with(other) {
            return self.bytes[..].cmp(&other.bytes);
        }
        self.values().cmp(&other.values()).then_with(|| self.names().cmp(&other.names()))
    }
}

impl PartialOrd for Packed {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Packed {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        if self.shares_layout_with(other) { self.bytes == other.bytes } else { self.cmp(other).is_eq() }
    }
}

impl Eq for Packed {}

impl Hash for Packed {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.values());
        // Rows with the same values may differ in their names alone.
        match self.layout {
            Some(layout) => state.write_u64(layout.digest()),
            None => state.write_u64(digest(self.names())),
        }
    }
}

struct Values<'a>(&'a [u8]);

impl Serialize for Values<'_> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Packed {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let layout = self.layout.map_or(0, Layout::number);
        serializer.serialize_newtype_variant(NAME, layout, "", &Values(&self.bytes))
    }
}

/// How the decoder hands over a row in a layout: the layout's number, and then the values.
pub(super) struct Parts<'de> {
    pub layout: Option<u32>,
    pub values: &'de [u8],
}

impl<'de> SeqAccess<'de> for Parts<'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        match self.layout.take() {
            Some(number) => seed.deserialize(U32Deserializer::new(number)).map(Some),
            None => seed.deserialize(BorrowedBytesDeserializer::new(self.values)).map(Some),
        }
    }
}

impl<'de> Deserialize<'de> for Packed {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(NAME, PackedVisitor)
    }
}

struct PackedVisitor;

impl<'de> Visitor<'de> for PackedVisitor {
    type Value = Packed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a packed row")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Packed, A::Error> {
        match (parts.next_element()?.and_then(Layout::numbered), parts.next_element::<&[u8]>()?) {
            (layout @ Some(_), Some(values)) => Ok(Packed { layout, bytes: SmallVec::from_slice(values) }),
            _ => Err(de::Error::invalid_length(0, &self)),
        }
    }

    fn visit_bytes<E>(self, map: &[u8]) -> Result<Packed, E> {
        Ok(Packed { layout: None, bytes: SmallVec::from_slice(map) })
    }
}

#[test]
fn a_row_equals_itself_with_its_names_spelt_out() {
    use std::hash::BuildHasher;

    let row = |names: [&str; 2], values: [u8; 2]| {
        let super::Names::Shared(layout) = super::Names::new(names) else { unreachable!() };
        Packed::new(layout, values).unwrap()
    };
    let spelt_out = |row: &Packed| crate::data::decode::<Packed>(&crate::data::encode(row).unwrap()).unwrap();
    let rows = [row(["b", "c"], [1, 2]), row(["a", "b"], [1, 3]), row(["a", "c"], [1, 3])];
    let hasher = std::hash::RandomState::new();
    for (place, row) in rows.iter().enumerate() {
        assert!(spelt_out(row).layout().is_none());
        assert_eq!(hasher.hash_one(row), hasher.hash_one(spelt_out(row)));
        for (other_place, other) in rows.iter().enumerate() {
            assert_eq!([row.cmp(other), row.cmp(&spelt_out(other))], [place.cmp(&other_place); 2]);
            assert_eq!(*row == spelt_out(other), place == other_place);
        }
    }
}
