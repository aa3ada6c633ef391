//! From serde to bytes.

use serde::Serialize;
use serde::ser::{self, Serializer};
use smallvec::SmallVec;

use super::token::{Out, split_first};
use super::{CodecError, IN_LAYOUT, Layout, Layouts, Result, packed};

/// Appends values to `out`. After an error, what it appended is no value.
pub(crate) struct Encoder<'a, O> {
    out: &'a mut O,
    /// Without any, it writes plain MessagePack.
    layouts: Option<&'a mut Layouts>,
    has_names: bool,
    /// While a packed row is being written: its layout, if it has one.
    row: Option<Option<&'static Layout>>,
}

impl<'a, O: Out> Encoder<'a, O> {
    /// Writes names in place, so that equal values have equal bytes.
    #[inline]
    pub(crate) fn plain(out: &'a mut O) -> Self {
        Self { out, layouts: None, has_names: false, row: None }
    }

    #[inline]
    pub(crate) fn new(out: &'a mut O, layouts: &'a mut Layouts) -> Self {
        Self { out, layouts: Some(layouts), has_names: false, row: None }
    }

    #[inline]
    pub(crate) fn encode<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    /// Whether it has written a name that a layout could have stood for.
    pub(crate) fn has_names(&self) -> bool {
        self.has_names
    }

    #[inline]
    fn name(&mut self, name: &str) -> Result<()> {
        self.has_names = true;
        self.out.put_text(name)
    }

    /// A variant with a value is a map with one entry.
    #[inline]
    fn variant(&mut self, name: &'static str) -> Result<()> {
        if let Some(place) = self.layouts.as_mut().and_then(|layouts| layouts.place_of_names(&[name])) {
            self.out.put(&[IN_LAYOUT, place]);
            return Ok(());
        }
        self.out.put_map(1).and_then(|()| self.name(name))
    }

    #[inline]
    fn packed(&mut self, layout: Option<&'static Layout>, values: &[u8]) -> Result<()> {
        if let Some(layout) = layout {
            let Some(place) = self.layouts.as_mut().and_then(|layouts| layouts.place_of(layout)) else {
                return self.spell_out(layout.names(), values);
            };
            self.out.put(&[IN_LAYOUT, place]);
        }
        self.out.put(values);
        Ok(())
    }

    /// Writes encoded values as a map, each behind its name.
    #[cold]
    fn spell_out(&mut self, names: &[impl AsRef<str>], mut values: &[u8]) -> Result<()> {
        self.out.put_map(names.len())?;
        for name in names {
            self.name(name.as_ref())?;
            let (value, _) = split_first(values, self.layouts.as_deref().unwrap_or(Layouts::NONE))?;
            self.out.put(value);
            values = &values[value.len()..];
        }
        Ok(())
    }

    #[inline]
    fn collection<'e>(&'e mut self, length: Option<usize>, is_map: bool) -> Result<Collection<'e, 'a, O>> {
        let (start, claimed) = (self.out.len(), length.unwrap_or(0));
        if is_map { self.out.put_map(claimed) } else { self.out.put_array(claimed) }?;
        Ok(Collection { members: self.out.len(), encoder: self, start, claimed, count: 0, is_map })
    }

    #[inline]
    fn fields<'e>(&'e mut self, length: usize) -> Result<Fields<'e, 'a, O>> {
        let start = self.out.len();
        match self.layouts {
            Some(_) => self.out.put(&[IN_LAYOUT, 0]),
            None => self.out.put_map(length)?,
        }
        Ok(Fields { encoder: self, start, names: SmallVec::new() })
    }
}

/// An array or a map that is being written.
pub(crate) struct Collection<'e, 'a, O> {
    encoder: &'e mut Encoder<'a, O>,
    start: usize,
    /// Where its members start.
    members: usize,
    claimed: usize,
    count: usize,
    is_map: bool,
}

impl<O: Out> Collection<'_, '_, O> {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.count += 1;
        self.encoder.encode(value)
    }

    #[inline]
    fn finish(self) -> Result<()> {
        if self.count == self.claimed { Ok(()) } else { self.correct_length() }
    }

    /// Serde may not know the length beforehand, as for a struct with flattened fields.
    #[cold]
    fn correct_length(self) -> Result<()> {
        let out = &mut *self.encoder.out;
        let members = out[self.members..].to_vec();
        out.cut(self.start);
        if self.is_map { out.put_map(self.count) } else { out.put_array(self.count) }?;
        out.put(&members);
        Ok(())
    }
}

/// A struct that is being written. Its layout is known only at its end, since it may skip fields.
pub(crate) struct Fields<'e, 'a, O> {
    encoder: &'e mut Encoder<'a, O>,
    start: usize,
    names: SmallVec<[&'static str; 6]>,
}

impl<O: Out> Fields<'_, '_, O> {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        match self.encoder.layouts {
            Some(_) => self.names.push(name),
            None => self.encoder.name(name)?,
        }
        self.encoder.encode(value)
    }

    fn finish(&mut self) -> Result<()> {
        let Self { encoder, start, names } = self;
        let Some(layouts) = &mut encoder.layouts else { return Ok(()) };
        if let Some(place) = layouts.place_of_names(names) {
            encoder.out[*start + 1] = place;
            return Ok(());
        }
        let values = encoder.out[*start + 2..].to_vec();
        encoder.out.cut(*start);
        encoder.spell_out(names, &values)
    }
}

macro_rules! numbers {
    ($($method:ident($kind:ty) $put:ident,)*) => {$(
        #[inline]
        fn $method(self, number: $kind) -> Result<()> {
            self.out.$put(number.into());
            Ok(())
        }
    )*};
}

impl<'e, 'a, O: Out> Serializer for &'e mut Encoder<'a, O> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Collection<'e, 'a, O>;
    type SerializeTuple = Collection<'e, 'a, O>;
    type SerializeTupleStruct = Collection<'e, 'a, O>;
    type SerializeTupleVariant = Collection<'e, 'a, O>;
    type SerializeMap = Collection<'e, 'a, O>;
    type SerializeStruct = Fields<'e, 'a, O>;
    type SerializeStructVariant = Fields<'e, 'a, O>;

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    numbers! {
        serialize_i8(i8) put_signed,
        serialize_i16(i16) put_signed,
        serialize_i32(i32) put_signed,
        serialize_i64(i64) put_signed,
        serialize_u8(u8) put_unsigned,
        serialize_u16(u16) put_unsigned,
        serialize_u32(u32) put_unsigned,
        serialize_u64(u64) put_unsigned,
    }

    fn serialize_i128(self, number: i128) -> Result<()> {
        self.out.put_bytes(&number.to_be_bytes())
    }

    fn serialize_u128(self, number: u128) -> Result<()> {
        self.out.put_bytes(&number.to_be_bytes())
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> Result<()> {
        self.out.put(&[0xca]);
        self.out.put(&number.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> Result<()> {
        self.out.put(&[0xcb]);
        self.out.put(&number.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        self.out.put(&[0xc2 | u8::from(value)]);
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.out.put_text(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        self.out.put_text(text)
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        match self.row.take() {
            Some(layout) => self.packed(layout, bytes),
            None => self.out.put_bytes(bytes),
        }
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.encode(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.out.put(&[0xc0]);
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.out.put_array(0)
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.out.put_text(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<()> {
        self.encode(value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        if name == packed::NAME {
            self.row = Some(Layout::numbered(index));
        } else {
            self.variant(variant)?;
        }
        self.encode(value)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Self::SerializeSeq> {
        self.collection(length, false)
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Result<Self::SerializeSeq> {
        self.collection(Some(length), false)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Result<Self::SerializeSeq> {
        self.collection(Some(length), false)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self::SerializeSeq> {
        self.variant(variant)?;
        self.collection(Some(length), false)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap> {
        self.collection(length, true)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, length: usize) -> Result<Self::SerializeStruct> {
        self.fields(length)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self::SerializeStruct> {
        self.variant(variant)?;
        self.fields(length)
    }
}

/// Serde has a trait for each kind of compound value, and they differ only in their names.
macro_rules! compounds {
    ($($kind:ident for $writer:ident: $add:ident($($name:ident)?),)*) => {$(
        impl<O: Out> ser::$kind for $writer<'_, '_, O> {
            type Ok = ();
            type Error = CodecError;

            #[inline]
            fn $add<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<()> {
                self.add($($name,)? value)
            }

            #[inline]
            #[allow(unused_mut)]
            fn end(mut self) -> Result<()> {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq for Collection: serialize_element(),
    SerializeTuple for Collection: serialize_element(),
    SerializeTupleStruct for Collection: serialize_field(),
    SerializeTupleVariant for Collection: serialize_field(),
    SerializeStruct for Fields: serialize_field(name),
    SerializeStructVariant for Fields: serialize_field(name),
}

impl<O: Out> ser::SerializeMap for Collection<'_, '_, O> {
    type Ok = ();
    type Error = CodecError;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.add(key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.encoder.encode(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.finish()
    }
}
