//! One column's value in a logged row, as the cell that a snapshot would give for it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use mysql_async::Value;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType::{self, *};
use mysql_common::io::ParseBuf;
use redbrook_core::Timestamp;

use super::json;
use super::types::Charset;
use crate::database::Cell;
use crate::database::session::Kind;
use crate::mysql::value::cell;

pub(super) struct Field {
    pub(super) kind: ColumnType,
    pub(super) meta: Box<[u8]>,
    pub(super) is_unsigned: bool,
    pub(super) charset: Charset,
    pub(super) labels: Vec<Box<str>>,
    /// The type that the catalogue has for what looks like bytes.
    pub(super) disguise: Option<Box<str>>,
}

impl Field {
    /// The inner error is about this value alone.
    pub(super) fn read<'a>(&'a self, data: &mut ParseBuf<'a>) -> io::Result<Result<Cell, String>> {
        let value = match self.kind {
            // The driver misreads negative times with one or two digits of a second, and timestamps after 2038.
            MYSQL_TYPE_TIME2 => self.time(data)?,
            MYSQL_TYPE_TIMESTAMP2 => return self.timestamp(data).map(Ok),
            _ => match data.parse((self.kind, &*self.meta, self.is_unsigned, false))? {
                BinlogValue::Value(value) => value,
                BinlogValue::Jsonb(document) => {
                    return Ok(Ok(Cell::Json(json::text(&document.parse()?).into())));
                }
                BinlogValue::JsonDiff(_) => return Ok(Err("only part of the document was logged".into())),
            },
        };
        Ok(Ok(match (self.kind, value) {
            (MYSQL_TYPE_INT24, Value::Int(number)) if !self.is_unsigned => Cell::Int(number << 40 >> 40),
            (MYSQL_TYPE_YEAR, Value::Bytes(digits)) => Cell::Int(
                String::from_utf8_lossy(&digits).parse().ok().filter(|year| *year > 1900).unwrap_or(0),
            ),
            (MYSQL_TYPE_TIMESTAMP, Value::Int(seconds)) => Cell::Timestamp(Timestamp::from_secs(seconds)),
            // Number 0 is the empty label that an invalid value gets.
            (MYSQL_TYPE_ENUM, Value::Int(number)) => {
                Cell::Text(self.labels.get((number as usize).wrapping_sub(1)).cloned().unwrap_or_default())
            }
            (MYSQL_TYPE_SET, Value::Bytes(bits)) => {
                let is_set =
                    |(at, _): &(usize, _)| bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1);
                let members: Vec<&str> =
                    self.labels.iter().enumerate().filter(is_set).map(|(_, label)| &**label).collect();
                Cell::Text(members.join(",").into())
            }
            (MYSQL_TYPE_NEWDECIMAL, value) => cell(&Kind::Decimal, value),
            (MYSQL_TYPE_BIT, value) => cell(&Kind::Bits, value),
            (MYSQL_TYPE_NEWDATE, value) => cell(&Kind::Date, value),
            (_, Value::Bytes(bytes)) if self.charset == Charset::Binary => self.binary(bytes),
            (_, Value::Bytes(bytes)) => return Ok(self.charset.decode(&bytes).map(Cell::Text)),
            (_, value) => cell(&Kind::Timestamp, value),
        }))
    }

    fn binary(&self, mut bytes: Vec<u8>) -> Cell {
        // The zeros that fill a `BINARY(n)` are not logged.
        if let (MYSQL_TYPE_STRING, [_, size]) = (self.kind, &*self.meta) {
            bytes.resize(bytes.len().max((*size).into()), 0);
        }
        let text =
            match (self.disguise.as_deref(), <[u8; 16]>::try_from(&*bytes), <[u8; 4]>::try_from(&*bytes)) {
                (Some("uuid"), Ok(octets), _) => uuid(octets),
                (Some("inet6"), Ok(octets), _) => Ipv6Addr::from(octets).to_string(),
                (Some("inet4"), _, Ok(octets)) => Ipv4Addr::from(octets).to_string(),
                _ => return Cell::Bytes(bytes.into()),
            };
        Cell::Text(text.into())
    }

    /// A big-endian number of `whole` bytes and a fraction. Gives the fraction's bits, and the microseconds in its unit.
    fn with_fraction(&self, whole: usize, data: &mut ParseBuf<'_>) -> io::Result<(i64, usize, i64)> {
        let size = usize::from(self.meta.first().copied().unwrap_or(0).min(6)).div_ceil(2);
        let bytes: &[u8] = data.parse(whole + size)?;
        let number = bytes.iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
        Ok((number, 8 * size, 100i64.pow(3 - size as u32)))
    }

    fn time(&self, data: &mut ParseBuf<'_>) -> io::Result<Value> {
        let (number, bits, unit) = self.with_fraction(3, data)?;
        let signed = number - (0x80_0000 << bits);
        let (clock, micros) = (signed.abs() >> bits, (signed.abs() & ((1 << bits) - 1)) * unit);
        let (hours, minutes, seconds) = (clock >> 12 & 0x3ff, clock >> 6 & 0x3f, clock & 0x3f);
        Ok(Value::Time(
            signed < 0,
            (hours / 24) as u32,
            (hours % 24) as u8,
            minutes as u8,
            seconds as u8,
            micros as u32,
        ))
    }

    fn timestamp(&self, data: &mut ParseBuf<'_>) -> io::Result<Cell> {
        Ok(match self.with_fraction(4, data)? {
            (0, ..) => cell(&Kind::Timestamp, Value::Date(0, 0, 0, 0, 0, 0, 0)),
            (number, bits, unit) => Cell::Timestamp(Timestamp::from_micros(
                (number >> bits) * 1_000_000 + (number & ((1 << bits) - 1)) * unit,
            )),
        })
    }
}

pub(super) fn uuid(octets: [u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| data_encoding::HEXLOWER.encode(&octets[part])).join("-")
}
