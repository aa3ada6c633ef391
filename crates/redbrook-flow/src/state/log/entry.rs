//! The encoding of entries, in the log and in snapshots alike.
//!
//! An entry is the length of its name, the length of its value plus one, its name and its value. The lengths are
//! LEB128, and a second length of 0 says that the name is removed. A name starts with its [`Section`].

use bytes::Bytes;
use redbrook_core::{Error, Result};

use crate::data;

/// The fields of one step, or its segments. The step is named by its place in the stage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Section {
    pub step: usize,
    pub is_segments: bool,
}

impl Section {
    pub(crate) fn fields_of(step: usize) -> Self {
        Self { step, is_segments: false }
    }

    pub(crate) fn segments_of(step: usize) -> Self {
        Self { step, is_segments: true }
    }

    #[inline]
    pub(crate) fn append_to(self, out: &mut Vec<u8>) {
        append_number(self.step << 1 | usize::from(self.is_segments), out);
    }

    /// A name's section, and the rest of it.
    #[inline]
    pub(crate) fn split(name: &[u8]) -> Result<(Self, &[u8])> {
        let (number, end) = number_at(name, 0).ok_or_else(cut_short)?;
        Ok((Self { step: number >> 1, is_segments: number & 1 == 1 }, &name[end..]))
    }
}

/// An entry that is being written at the end of a buffer: first its name, then its value.
#[must_use]
pub(crate) struct Draft {
    start: usize,
}

impl Draft {
    #[inline]
    pub(crate) fn begin(section: Section, out: &mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0, 0]);
        section.append_to(out);
        Self { start }
    }

    /// Ends it as one whose value is all that follows `name_end`.
    #[inline]
    pub(crate) fn set(self, name_end: usize, out: &mut Vec<u8>) {
        self.end(name_end, out.len() - name_end + 1, out);
    }

    #[inline]
    pub(crate) fn remove(self, out: &mut Vec<u8>) {
        self.end(out.len(), 0, out);
    }

    #[inline]
    fn end(self, name_end: usize, value: usize, out: &mut Vec<u8>) {
        let (lengths, name) = (self.start..self.start + 2, name_end - self.start - 2);
        if name | value < 0x80 {
            return out[lengths].copy_from_slice(&[name as u8, value as u8]);
        }
        // Longer lengths are put together behind the entry, and it moves up to make room for them.
        let end = out.len();
        append_number(name, out);
        append_number(value, out);
        let (mut long, size) = ([0; 20], out.len() - end);
        long[..size].copy_from_slice(&out[end..]);
        out.copy_within(lengths.end..end, self.start + size);
        out[self.start..][..size].copy_from_slice(&long[..size]);
        out.truncate(end + size - 2);
    }
}

/// Appends an entry with a whole name and an empty value.
pub(super) fn append_name(name: &[u8], out: &mut Vec<u8>) {
    append_number(name.len(), out);
    append_number(1, out);
    out.extend_from_slice(name);
}

/// Where the parts of an entry are in a buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: usize,
    name: usize,
    value: usize,
    pub end: usize,
    is_removal: bool,
}

impl Span {
    #[inline]
    pub(super) fn at(buffer: &[u8], start: usize) -> Result<Self> {
        let parse = || {
            let (name_length, next) = number_at(buffer, start)?;
            let (value_length, name) = number_at(buffer, next)?;
            let value = name.checked_add(name_length)?;
            let end = value.checked_add(value_length.saturating_sub(1)).filter(|&end| end <= buffer.len())?;
            Some(Self { start, name, value, end, is_removal: value_length == 0 })
        };
        parse().ok_or_else(cut_short)
    }

    #[inline]
    pub(super) fn of(self, buffer: &[u8]) -> Entry<'_> {
        Entry { buffer, span: self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    buffer: &'a [u8],
    span: Span,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(crate) fn name(self) -> &'a [u8] {
        &self.buffer[self.span.name..self.span.value]
    }

    /// `None` if the name is removed.
    #[inline]
    pub(crate) fn value(self) -> Option<&'a [u8]> {
        (!self.span.is_removal).then(|| &self.buffer[self.span.value..self.span.end])
    }

    #[inline]
    pub(super) fn encoded(self) -> &'a [u8] {
        &self.buffer[self.span.start..self.span.end]
    }

    /// The name's first 16 bytes, padded with zeros. Where two differ, they are in the order of their names.
    #[inline]
    pub(super) fn prefix(self) -> u128 {
        let length = (self.span.value - self.span.name).min(16);
        match self.buffer[self.span.name..].first_chunk() {
            Some(wide) => u128::from_be_bytes(*wide) & !u128::MAX.unbounded_shr(8 * length as u32),
            None => {
                let mut padded = [0; 16];
                padded[..length].copy_from_slice(self.name());
                u128::from_be_bytes(padded)
            }
        }
    }
}

/// Gives `take` each entry of a buffer.
#[inline]
pub(crate) fn for_each<'a>(buffer: &'a [u8], mut take: impl FnMut(Entry<'a>)) -> Result<()> {
    let mut next = 0;
    while next < buffer.len() {
        let span = Span::at(buffer, next)?;
        next = span.end;
        take(span.of(buffer));
    }
    Ok(())
}

/// The last entry of each name in these buffers, in the order of the names.
pub(super) fn sort(buffers: &[Bytes]) -> Result<Bytes> {
    // What is sorted is plain numbers: 12 bytes of a name, and then the entry's place in `entries`.
    const PLACE: u128 = u32::MAX as u128;
    // Counting first costs less than the fresh pages of lists that grow.
    let mut count = 0;
    buffers.iter().try_for_each(|buffer| for_each(buffer, |_| count += 1))?;
    let (mut entries, mut order) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for buffer in buffers {
        for_each(buffer, |entry| {
            order.push(entry.prefix() & !PLACE | entries.len() as u128);
            entries.push(entry.encoded());
        })?;
    }
    order.sort_unstable();
    let encoded = |key: &u128| entries[(key & PLACE) as usize];
    let name = |key: &u128| Span::at(encoded(key), 0).map_or(&[][..], |span| span.of(encoded(key)).name());
    let mut sorted = Vec::with_capacity(buffers.iter().map(Bytes::len).sum());
    for alike in order.chunk_by_mut(|one, other| one & !PLACE == other & !PLACE) {
        let Some((last, earlier)) = alike.split_last() else { continue };
        if earlier.iter().all(|key| name(key) == name(last)) {
            sorted.extend_from_slice(encoded(last));
            continue;
        }
        alike.sort_by_key(name);
        for same in alike.chunk_by(|one, other| name(one) == name(other)) {
            sorted.extend_from_slice(encoded(&same[same.len() - 1]));
        }
    }
    Ok(sorted.into_boxed_slice().into())
}

#[inline]
fn append_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// The number that starts at `start`, and where it ends.
#[inline]
fn number_at(buffer: &[u8], start: usize) -> Option<(usize, usize)> {
    let (mut number, mut shift, mut next) = (0, 0, start);
    loop {
        let byte = *buffer.get(next)?;
        number |= usize::from(byte & 0x7f).checked_shl(shift)?;
        (shift, next) = (shift + 7, next + 1);
        if byte < 0x80 {
            return Some((number, next));
        }
    }
}

#[cold]
fn cut_short() -> Error {
    data::unreadable("an entry is cut short")
}
