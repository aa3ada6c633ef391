//! The messages of the `pgoutput` plugin, in version 1 of its protocol.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio_postgres::types::Type;

use crate::database::changes::contract::{Entry, Step};
use crate::database::changes::mark::Mark;
use crate::database::session::Kind;
use crate::database::{Cell, Change, Op, Provenance, Row};
use crate::postgres::value;

/// From 1970 to 2000, where PostgreSQL's clock starts.
pub(super) const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// A message that ends too soon, or names a table that has not been described.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

#[derive(Default)]
pub(super) struct Decoder {
    /// What all changes of the transaction share.
    transaction: Provenance,
    pub(super) is_in_transaction: bool,
    events: u64,
    relations: HashMap<u32, Relation>,
    /// The types that are not built in.
    kinds: HashMap<u32, Kind>,
}

/// A table as it was when the changes that follow were made.
struct Relation {
    id: Arc<str>,
    names: Arc<[Box<str>]>,
    kinds: Vec<Kind>,
    /// The columns of its replica identity.
    key: (Vec<usize>, Arc<[Box<str>]>),
    /// For the last transaction that changed it.
    source: Arc<Provenance>,
}

impl Decoder {
    pub(super) fn new(database: Provenance) -> Self {
        Self { transaction: database, ..Self::default() }
    }

    pub(super) fn decode(&mut self, message: &[u8], entries: &mut VecDeque<Entry>) -> Result<(), Malformed> {
        let mut message = Cursor(message);
        match message.u8()? {
            b'B' => {
                let (lsn, time, id) = (message.u64()?, message.u64()? as i64, message.u32()?);
                let ts_ms = time.saturating_add(EPOCH_MICROS) / 1_000;
                (self.transaction.lsn, self.transaction.ts_ms, self.transaction.tx_id) =
                    (Some(lsn), ts_ms, Some(id));
                (self.is_in_transaction, self.events) = (true, 0);
                // Transactions come in the order of their commits, and this is where its own is.
                entries.push_back(Entry::Boundary(Mark::Lsn(lsn)));
            }
            b'C' => {
                let (_flags, _start, end) = (message.u8()?, message.u64()?, message.u64()?);
                self.is_in_transaction = false;
                entries.push_back(Entry::Boundary(Mark::Lsn(end)));
            }
            b'Y' => {
                let (oid, schema, name) = (message.u32()?, message.name()?, message.name()?);
                self.kinds.insert(oid, value::kind(name, schema.is_empty()));
            }
            b'R' => self.relation(message)?,
            b'I' => entries.push_back(self.row(Op::Create, message)?),
            b'U' => entries.push_back(self.row(Op::Update, message)?),
            b'D' => entries.push_back(self.row(Op::Delete, message)?),
            b'T' => {
                let (count, _options) = (message.u32()?, message.u8()?);
                for _ in 0..count {
                    entries.push_back(self.entry(message.u32()?, Op::Truncate, None, None)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn relation(&mut self, mut message: Cursor<'_>) -> Result<(), Malformed> {
        let (oid, schema, table, _identity) =
            (message.u32()?, message.name()?, message.name()?, message.u8()?);
        let (mut names, mut kinds, mut key) = (Vec::<Box<str>>::new(), Vec::new(), Vec::new());
        for index in 0..u16::from_be_bytes(message.array()?).into() {
            let (flags, name, type_oid, _modifier) =
                (message.u8()?, message.name()?, message.u32()?, message.u32()?);
            let built_in =
                || Type::from_oid(type_oid).map_or(Kind::Text, |known| value::kind(known.name(), true));
            key.extend((flags & 1 == 1).then_some(index));
            kinds.push(self.kinds.get(&type_oid).cloned().unwrap_or_else(built_in));
            names.push(name.into());
        }
        let key_names = key.iter().map(|&index: &usize| names[index].clone()).collect();
        let source = Arc::new(Provenance {
            schema: Some(schema.into()),
            table: table.into(),
            ..self.transaction.clone()
        });
        let relation = Relation {
            id: oid.to_string().into(),
            names: names.into(),
            kinds,
            key: (key, key_names),
            source,
        };
        self.relations.insert(oid, relation);
        Ok(())
    }

    fn row(&mut self, op: Op, mut message: Cursor<'_>) -> Result<Entry, Malformed> {
        let oid = message.u32()?;
        let Relation { names, kinds, key: (key, key_names), .. } =
            self.relations.get(&oid).ok_or(Malformed)?;
        let (mut before, mut after) = (None, None);
        while !message.0.is_empty() {
            match (message.u8()?, message.tuple(kinds)?) {
                (b'N', cells) => after = Some(Row::new(names.clone(), cells)),
                // The other columns of a key's tuple are null, which says nothing of the row.
                (b'K', cells) => {
                    before =
                        Some(Row::new(key_names.clone(), key.iter().map(|&at| cells[at].clone()).collect()))
                }
                (_, cells) => before = Some(Row::new(names.clone(), cells)),
            }
        }
        self.entry(oid, op, before, after)
    }

    fn entry(
        &mut self,
        oid: u32,
        op: Op,
        before: Option<Row>,
        after: Option<Row>,
    ) -> Result<Entry, Malformed> {
        let Relation { id, source, .. } = self.relations.get_mut(&oid).ok_or(Malformed)?;
        if source.lsn != self.transaction.lsn {
            let (schema, table) = (source.schema.clone(), source.table.clone());
            *source = Arc::new(Provenance { schema, table, ..self.transaction.clone() });
        }
        self.events += 1;
        let (step, change) =
            (Step { event: self.events, ..Step::default() }, Change::new(op, before, after, source.clone()));
        Ok(Entry::Change { step, table: id.clone(), change: Ok(change) })
    }
}

/// What is left of a message.
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let bytes;
        (bytes, self.0) = self.0.split_first_chunk().ok_or(Malformed)?;
        Ok(*bytes)
    }

    pub(super) fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    fn text(&mut self, size: usize) -> Result<&'a str, Malformed> {
        simdutf8::basic::from_utf8(self.0.split_off(..size).ok_or(Malformed)?).map_err(|_| Malformed)
    }

    fn name(&mut self) -> Result<&'a str, Malformed> {
        let name = self.text(memchr::memchr(0, self.0).ok_or(Malformed)?)?;
        self.u8().map(|_| name)
    }

    fn tuple(&mut self, kinds: &[Kind]) -> Result<Vec<Cell>, Malformed> {
        if usize::from(u16::from_be_bytes(self.array()?)) != kinds.len() {
            return Err(Malformed);
        }
        let mut cells = Vec::with_capacity(kinds.len());
        for kind in kinds {
            cells.push(match self.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => self
                    .u32()
                    .and_then(|size| self.text(size as usize))
                    .map(|text| value::cell(kind, text))?,
                _ => return Err(Malformed),
            });
        }
        Ok(cells)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELATION: &[u8] = b"R\0\0\0\x07s\0t\0d\0\x02\x01id\0\0\0\0\x17\0\0\0\0\0tags\0\0\0\x03\xf1\0\0\0\0";
    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012t\0\0\0\x07{\"a,\"}b";

    #[test]
    fn no_damage_to_a_message_makes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoded = 0;
        for _ in 0..20_000 {
            let (mut decoder, mut entries) = (Decoder::default(), VecDeque::new());
            for message in [RELATION, UPDATE] {
                let mut damaged = message[..message.len() - random.usize(..8) / 7].to_vec();
                let at = random.usize(..2 * damaged.len());
                damaged.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..));
                let earlier = entries.len();
                let outcome = decoder.decode(&damaged, &mut entries);
                assert!(outcome.is_ok() || entries.len() == earlier);
            }
            decoded += entries.len();
        }
        assert!((1_000..19_000).contains(&decoded), "{decoded}");
    }
}
