//! Takes MessagePack apart and puts it together, without the types that wrote it.

use redbrook_core::Result;
use serde::Deserialize;

use crate::codec::Decoder;
use crate::data::{self, unreadable};

/// What every stored value starts with.
const FORMAT_BYTE: u8 = 1;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_MAP: u8 = 0x80;

pub(super) fn decode<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    Decoder::plain(value).decode().map_err(unreadable)
}

pub(super) fn decode_versioned<'a, T: Deserialize<'a>>(stored: &'a [u8]) -> Result<T> {
    decode(unversioned(stored)?)
}

pub(super) fn unversioned(stored: &[u8]) -> Result<&[u8]> {
    stored.strip_prefix(&[FORMAT_BYTE]).ok_or_else(|| unreadable("it is not in format 1"))
}

pub(super) fn versioned(value: &[u8]) -> Vec<u8> {
    [&[FORMAT_BYTE], value].concat()
}

pub(super) fn encode(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    let mut encoded = Vec::new();
    data::append(value, &mut encoded).map(|()| encoded)
}

/// Cuts the first value off.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let mut decoder = Decoder::plain(bytes);
    let value = decoder.skip(1).map_err(unreadable)?;
    *bytes = decoder.rest();
    Ok(value)
}

/// The items of an array that has `N`.
pub(super) fn items<const N: usize>(array: &[u8]) -> Result<[&[u8]; N]> {
    let mut rest = array
        .strip_prefix(&[SHORT_ARRAY + N as u8])
        .ok_or_else(|| unreadable("a tuple has another length"))?;
    let mut items = [rest; N];
    for item in &mut items {
        *item = take(&mut rest)?;
    }
    Ok(items)
}

/// The value of a field of a struct, or of a variant of an enum.
pub(super) fn member<'a>(map: &'a [u8], name: &str) -> Result<&'a [u8]> {
    if let [header @ SHORT_MAP..SHORT_ARRAY, members @ ..] = map {
        let mut rest = members;
        for _ in SHORT_MAP..*header {
            let (key, value) = (take(&mut rest)?, take(&mut rest)?);
            if decode::<&str>(key)? == name {
                return Ok(value);
            }
        }
    }
    Err(unreadable(format!("the field {name} is missing")))
}

pub(super) fn array<const N: usize>(items: [&[u8]; N]) -> Vec<u8> {
    let mut array = vec![SHORT_ARRAY + N as u8];
    items.into_iter().for_each(|item| array.extend_from_slice(item));
    array
}

/// The name of a field of state.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub table: u8,
    pub key: &'a [u8],
    pub entry: &'a [u8],
}

impl<'a> Name<'a> {
    pub(super) fn parse(name: &'a [u8]) -> Result<Self> {
        let [_group, table, rest @ ..] = name else { return Err(unreadable("a field's name is cut short")) };
        let mut entry = rest;
        Ok(Self { table: *table, key: take(&mut entry)?, entry })
    }

    pub(super) fn encode(self) -> bytes::Bytes {
        [&[data::key_group(self.key), self.table], self.key, self.entry].concat().into()
    }
}
