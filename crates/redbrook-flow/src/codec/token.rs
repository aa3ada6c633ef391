//! The encoding's smallest parts, and what can be done to a value without knowing its type.

use std::ops::DerefMut;

use smallvec::{Array, SmallVec, smallvec};
use smol_str::SmolStr;

use super::{CodecError, IN_LAYOUT, Layouts, Names, Result};

/// A whole value, or the start of one that holds others.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Negative(i64),
    F32(f32),
    F64(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(usize),
    Map(usize),
    InLayout(&'a Names),
}

impl<'a> Token<'a> {
    /// Takes the next one off `input`.
    pub(super) fn read(input: &mut &'a [u8], layouts: &'a Layouts) -> Result<Self> {
        Self::read_in_place(input, layouts)
    }

    /// For the few loops that are worth a copy of it. One for each type that is decoded would slow the build.
    #[inline(always)]
    pub(super) fn read_in_place(input: &mut &'a [u8], layouts: &'a Layouts) -> Result<Self> {
        let [marker] = take(input)?;
        Ok(match marker {
            0x00..=0x7f => Self::Unsigned(marker.into()),
            0x80..=0x8f => Self::Map((marker & 0x0f).into()),
            0x90..=0x9f => Self::Array((marker & 0x0f).into()),
            0xa0..=0xbf => Self::Text(take_slice(input, (marker & 0x1f).into())?),
            0xc0 => Self::Nil,
            IN_LAYOUT => {
                let [place] = take(input)?;
                Self::InLayout(layouts.get(place).ok_or_else(|| CodecError::new("a layout is not listed"))?)
            }
            0xc2 | 0xc3 => Self::Bool(marker == 0xc3),
            0xc4 => Self::Bytes(take_sized::<1>(input)?),
            0xc5 => Self::Bytes(take_sized::<2>(input)?),
            0xc6 => Self::Bytes(take_sized::<4>(input)?),
            0xca => Self::F32(f32::from_be_bytes(take(input)?)),
            0xcb => Self::F64(f64::from_be_bytes(take(input)?)),
            0xcc => Self::Unsigned(u8::from_be_bytes(take(input)?).into()),
            0xcd => Self::Unsigned(u16::from_be_bytes(take(input)?).into()),
            0xce => Self::Unsigned(u32::from_be_bytes(take(input)?).into()),
            0xcf => Self::Unsigned(u64::from_be_bytes(take(input)?)),
            0xd0 => Self::Negative(i8::from_be_bytes(take(input)?).into()),
            0xd1 => Self::Negative(i16::from_be_bytes(take(input)?).into()),
            0xd2 => Self::Negative(i32::from_be_bytes(take(input)?).into()),
            0xd3 => Self::Negative(i64::from_be_bytes(take(input)?)),
            0xd9 => Self::Text(take_sized::<1>(input)?),
            0xda => Self::Text(take_sized::<2>(input)?),
            0xdb => Self::Text(take_sized::<4>(input)?),
            0xdc => Self::Array(take_length::<2>(input)?),
            0xdd => Self::Array(take_length::<4>(input)?),
            0xde => Self::Map(take_length::<2>(input)?),
            0xdf => Self::Map(take_length::<4>(input)?),
            0xe0..=0xff => Self::Negative(marker.cast_signed().into()),
            0xc7..=0xc9 | 0xd4..=0xd8 => return Err(CodecError::new("it has an extension type")),
        })
    }

    /// How many values follow that belong to it.
    #[inline]
    fn members(self) -> usize {
        match self {
            Self::Array(items) => items,
            Self::Map(entries) => entries.saturating_mul(2),
            Self::InLayout(names) => names.as_slice().len(),
            _ => 0,
        }
    }
}

#[inline]
fn take<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(*bytes)
}

#[inline]
fn take_slice<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(cut_short)
}

#[inline]
fn take_length<const N: usize>(input: &mut &[u8]) -> Result<usize> {
    Ok(take::<N>(input)?.into_iter().fold(0, |length, byte| length << 8 | usize::from(byte)))
}

#[inline]
fn take_sized<'a, const N: usize>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_length::<N>(input)?;
    take_slice(input, length)
}

#[cold]
fn cut_short() -> CodecError {
    CodecError::new("it is cut short")
}

/// The size of a value that starts with this marker, or 0 if the marker alone does not tell.
const SIZES: [u8; 256] = {
    let (mut sizes, mut marker) = ([0; 256], 0);
    while marker < 256 {
        sizes[marker] = match marker as u8 {
            0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => 1,
            text @ 0xa0..=0xbf => 1 + (text & 0x1f),
            number @ 0xca..=0xd3 => 1 + (1 << (number & 0x03)),
            _ => 0,
        };
        marker += 1;
    }
    sizes
};

/// Takes so many values off `input`, and gives their bytes.
#[inline]
pub(super) fn take_values<'a>(
    input: &mut &'a [u8],
    mut count: usize,
    layouts: &'a Layouts,
) -> Result<&'a [u8]> {
    let mut rest = *input;
    while count > 0 {
        count -= 1;
        // The sizes of numbers vary at random, and a branch for each would mostly be mispredicted.
        match rest.first().map_or(0, |&marker| SIZES[usize::from(marker)]) {
            0 => count = count.saturating_add(Token::read(&mut rest, layouts)?.members()),
            size => _ = take_slice(&mut rest, size.into())?,
        }
    }
    take_slice(input, input.len() - rest.len())
}

/// The bytes of the first value, and those after it.
pub(super) fn split_first<'a>(mut bytes: &'a [u8], layouts: &'a Layouts) -> Result<(&'a [u8], &'a [u8])> {
    Ok((take_values(&mut bytes, 1, layouts)?, bytes))
}

/// Appends the first value as plain MessagePack.
pub(crate) fn expand<'a>(mut bytes: &'a [u8], layouts: &'a Layouts, out: &mut Vec<u8>) -> Result<()> {
    // For each value that is open: how many members it has yet to come, and their names if a layout has them.
    let mut open: SmallVec<[(usize, &[SmolStr]); 8]> = smallvec![(1, &[][..])];
    while let Some((left, names)) = open.last_mut() {
        if *left == 0 {
            open.pop();
            continue;
        }
        *left -= 1;
        names.split_off_first().map_or(Ok(()), |name| out.put_text(name))?;
        let start = bytes;
        match Token::read(&mut bytes, layouts)? {
            Token::InLayout(names) => {
                out.put_map(names.as_slice().len())?;
                open.push((names.as_slice().len(), names.as_slice()));
            }
            token => {
                out.extend_from_slice(&start[..start.len() - bytes.len()]);
                open.push((token.members(), &[]));
            }
        }
    }
    Ok(())
}

/// Where tokens are written, each in its shortest form.
pub(crate) trait Out: DerefMut<Target = [u8]> {
    fn put(&mut self, bytes: &[u8]);

    fn cut(&mut self, length: usize);

    #[inline]
    fn put_unsigned(&mut self, number: u64) {
        let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
        match number {
            ..0x80 => self.put(&[h]),
            0x80..0x100 => self.put(&[0xcc, h]),
            0x100..0x1_0000 => self.put(&[0xcd, g, h]),
            0x1_0000..0x1_0000_0000 => self.put(&[0xce, e, f, g, h]),
            _ => self.put(&[0xcf, a, b, c, d, e, f, g, h]),
        }
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
        match number {
            0.. => self.put_unsigned(number.cast_unsigned()),
            -0x20..0 => self.put(&[h]),
            -0x80..-0x20 => self.put(&[0xd0, h]),
            -0x8000..-0x80 => self.put(&[0xd1, g, h]),
            -0x8000_0000..-0x8000 => self.put(&[0xd2, e, f, g, h]),
            _ => self.put(&[0xd3, a, b, c, d, e, f, g, h]),
        }
    }

    #[inline]
    fn put_text(&mut self, text: &str) -> Result<()> {
        match text.len() {
            length @ ..32 => self.put(&[0xa0 | length as u8]),
            length @ 32..256 => self.put(&[0xd9, length as u8]),
            length => self.put_long(0xda, length)?,
        }
        self.put(text.as_bytes());
        Ok(())
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        match bytes.len() {
            length @ ..256 => self.put(&[0xc4, length as u8]),
            length => self.put_long(0xc5, length)?,
        }
        self.put(bytes);
        Ok(())
    }

    #[inline]
    fn put_array(&mut self, items: usize) -> Result<()> {
        if items >= 16 {
            return self.put_long(0xdc, items);
        }
        self.put(&[0x90 | items as u8]);
        Ok(())
    }

    #[inline]
    fn put_map(&mut self, entries: usize) -> Result<()> {
        if entries >= 16 {
            return self.put_long(0xde, entries);
        }
        self.put(&[0x80 | entries as u8]);
        Ok(())
    }

    /// A length of two bytes behind `marker`, or one of four behind the next marker.
    fn put_long(&mut self, marker: u8, length: usize) -> Result<()> {
        match u32::try_from(length).map_err(|_| CodecError::new("it is longer than 4 GB"))?.to_be_bytes() {
            [0, 0, c, d] => self.put(&[marker, c, d]),
            [a, b, c, d] => self.put(&[marker + 1, a, b, c, d]),
        }
        Ok(())
    }
}

impl Out for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}

impl<A: Array<Item = u8>> Out for SmallVec<A> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}
