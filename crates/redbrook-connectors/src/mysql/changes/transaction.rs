//! Turns the events of a binary log into changes, and the marks between their transactions.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use mysql_async::binlog::events::{Event, EventData, QueryEvent, RowsEventData, TableMapEvent};
use mysql_common::io::ParseBuf;

use super::field::uuid;
use super::layout::Layout;
use super::statement::{self, Name, Statement};
use super::types::Types;
use crate::database::changes::contract::{Entry, Step, Unreadable};
use crate::database::changes::mark::Mark;
use crate::database::{Change, Op, Provenance};
use crate::mysql::session::{provenance, table_id};

/// MariaDB's compressed events, which the driver does not know.
const COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;

pub(super) struct Decoder {
    pub(super) entries: VecDeque<Entry>,
    /// Whether a statement may have changed what `types` says.
    pub(super) has_stale_types: bool,
    types: Types,
    followed: HashSet<Arc<str>>,
    folds_names: bool,
    /// After the last whole transaction.
    mark: Mark,
    file: Arc<str>,
    /// The end of the last event.
    offset: u64,
    /// The server says where it starts before it says how events are written.
    has_format: bool,
    transaction: Option<Transaction>,
    /// By the log's number for a table. It is `None` if the table is not followed.
    tables: HashMap<u64, Option<Mapped>>,
}

struct Transaction {
    start: u64,
    ts_ms: i64,
    gtid: Option<(String, u64)>,
    /// Whether it had a `BEGIN`. Otherwise it is one statement.
    is_open: bool,
    events: u64,
    has_changes: bool,
}

struct Mapped {
    id: Arc<str>,
    layout: Layout,
    provenance: Provenance,
    /// The event that it was made from, which is repeated in each transaction.
    event: Vec<u8>,
}

impl Decoder {
    pub(super) fn new(mark: Mark, followed: &[Arc<str>], types: Types, folds_names: bool) -> Self {
        let (file, offset) = match &mark {
            Mark::File { file, offset, .. } => (file.clone(), *offset),
            _ => Default::default(),
        };
        let (entries, has_stale_types, has_format, transaction, tables) = Default::default();
        let followed = followed.iter().cloned().collect();
        Self {
            entries,
            has_stale_types,
            types,
            followed,
            folds_names,
            mark,
            file,
            offset,
            has_format,
            transaction,
            tables,
        }
    }

    pub(super) fn learn(&mut self, types: Types) {
        self.types = types;
        self.tables.clear();
    }

    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.file, self.offset)
    }

    /// An error means that changes cannot be had from this event.
    pub(super) fn decode(&mut self, event: &Event) -> io::Result<()> {
        let header = event.header();
        // Events that the server makes up, and those inside a compressed transaction, have no place.
        if header.log_pos() != 0 && self.has_format {
            self.offset = header.log_pos().into();
        }
        if COMPRESSED.contains(&header.event_type_raw()) {
            return Err(io::Error::other("it is compressed, as when log_bin_compress was on"));
        }
        match event.read_data()? {
            Some(EventData::FormatDescriptionEvent(_)) => self.has_format = true,
            Some(EventData::RotateEvent(rotate)) if self.has_format => {
                (self.file, self.offset, self.transaction) = (rotate.name().into(), rotate.position(), None);
                self.tables.clear();
            }
            Some(EventData::RotateEvent(rotate)) if self.file.is_empty() => {
                self.file = without_checksum(rotate.name_raw())
            }
            Some(EventData::GtidEvent(gtid)) => {
                let origin =
                    gtid.tag().map_or_else(|| uuid(gtid.sid()), |tag| format!("{}:{tag}", uuid(gtid.sid())));
                self.begin(event, gtid.immediate_commit_timestamp()).gtid = Some((origin, gtid.gno()));
            }
            Some(EventData::AnonymousGtidEvent(gtid)) => {
                self.begin(event, gtid.0.immediate_commit_timestamp());
            }
            Some(EventData::QueryEvent(query)) => self.statement(event, &query),
            Some(EventData::TableMapEvent(map)) => self.map(event, &map)?,
            Some(EventData::RowsEvent(rows)) => self.rows(event, &rows)?,
            Some(EventData::XaPrepareLogEvent(data))
                if data.first() == Some(&0) && self.begin(event, 0).has_changes =>
            {
                return Err(io::Error::other("it prepares an XA transaction, which may yet be rolled back"));
            }
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => self.end(),
            Some(EventData::IncidentEvent(_)) => {
                return Err(io::Error::other("the server notes that it has lost events"));
            }
            _ => {}
        }
        if self.transaction.is_none() {
            if let Mark::File { file, offset, .. } = &mut self.mark {
                (*file, *offset) = (self.file.clone(), self.offset);
            }
            self.entries.push_back(Entry::Boundary(self.mark.clone()));
        }
        Ok(())
    }

    /// The transaction that `event` is part of. MariaDB gives no time of commit.
    fn begin(&mut self, event: &Event, commit_micros: u64) -> &mut Transaction {
        let header = event.header();
        let ts_ms = if commit_micros > 0 {
            (commit_micros / 1_000) as i64
        } else {
            i64::from(header.timestamp()) * 1_000
        };
        let start = self.offset.saturating_sub(header.event_size().into());
        self.transaction.get_or_insert(Transaction {
            start,
            ts_ms,
            gtid: None,
            is_open: false,
            events: 0,
            has_changes: false,
        })
    }

    fn end(&mut self) {
        if let (Some(Transaction { gtid: Some((origin, number)), .. }), Mark::Gtids(read)) =
            (self.transaction.take(), &mut self.mark)
        {
            read.add(&origin, (number, number));
        }
    }

    /// The place of the transaction's next event that changes rows, in any table.
    fn step(&mut self, event: &Event) -> Step {
        let transaction = self.begin(event, 0);
        transaction.events += 1;
        Step { event: transaction.events, ..Step::default() }
    }

    fn source(&mut self, event: &Event, table: Provenance) -> Arc<Provenance> {
        let file = Some(self.file.clone());
        let transaction = self.begin(event, 0);
        transaction.has_changes = true;
        let gtid = transaction.gtid.as_ref().map(|(origin, number)| format!("{origin}:{number}").into());
        Arc::new(Provenance { ts_ms: transaction.ts_ms, file, pos: Some(transaction.start), gtid, ..table })
    }

    fn statement(&mut self, event: &Event, query: &QueryEvent<'_>) {
        let folds_names = self.folds_names;
        let resolve = |(schema, table): Name| {
            let names = [schema.unwrap_or_else(|| query.schema().into()), table];
            let [schema, table] = names.map(|name| if folds_names { name.to_lowercase() } else { name });
            (table_id(&schema, &table), provenance(&schema, &table))
        };
        match statement::parse(&query.query()) {
            Statement::Begin => self.begin(event, 0).is_open = true,
            Statement::End => return self.end(),
            Statement::Empties(names) => {
                for (table, provenance) in names.into_iter().map(resolve) {
                    let step = self.step(event);
                    let change = Ok(Change::new(Op::Truncate, None, None, self.source(event, provenance)));
                    self.entries.push_back(Entry::Change { step, table, change });
                }
                self.has_stale_types |= self.types.is_mariadb;
            }
            Statement::Obscures(names) => {
                self.doubt(
                    names.into_iter().map(|name| resolve(name).0).find(|table| self.followed.contains(table)),
                );
                self.has_stale_types |= self.types.is_mariadb;
            }
            Statement::DropsDatabase(schema) => {
                let (unnamed, _) = resolve((Some(schema), String::new()));
                let start = unnamed.trim_end_matches('`');
                self.doubt(self.followed.iter().find(|table| table.starts_with(start)).cloned());
            }
            Statement::Alters => self.has_stale_types |= self.types.is_mariadb,
            Statement::Other => {}
        }
        if self.transaction.as_ref().is_some_and(|transaction| !transaction.is_open) {
            self.end();
        }
    }

    fn doubt(&self, table: Option<Arc<str>>) {
        if let Some(table) = table {
            tracing::warn!(
                "a statement at {} may have changed rows of {table} without logging them; if so, empty the job's \
                 sinks and start it again with --reset",
                self.place()
            );
        }
    }

    fn map(&mut self, event: &Event, map: &TableMapEvent<'_>) -> io::Result<()> {
        if self
            .tables
            .get(&map.table_id())
            .and_then(Option::as_ref)
            .is_some_and(|known| known.event == event.data())
        {
            return Ok(());
        }
        let (schema, table) = (map.database_name(), map.table_name());
        let mapped = match Some(table_id(&schema, &table)).filter(|id| self.followed.contains(id)) {
            Some(id) => {
                let (layout, provenance) = (Layout::new(&id, map, &self.types)?, provenance(&schema, &table));
                Some(Mapped { id, layout, provenance, event: event.data().into() })
            }
            None => None,
        };
        self.tables.insert(map.table_id(), mapped);
        Ok(())
    }

    fn rows(&mut self, event: &Event, rows: &RowsEventData<'_>) -> io::Result<()> {
        let mut step = self.step(event);
        let Some(Some(Mapped { provenance, .. })) = self.tables.get(&rows.table_id()) else { return Ok(()) };
        if matches!(rows, RowsEventData::PartialUpdateRowsEvent(_)) {
            return Err(io::Error::other(
                "it has only part of a JSON document, as when binlog_row_value_options was set",
            ));
        }
        let source = self.source(event, provenance.clone());
        let Some(Some(Mapped { id, layout, .. })) = self.tables.get(&rows.table_id()) else { return Ok(()) };
        let images = [rows.columns_before_image(), rows.columns_after_image()];
        let images = images.map(|image| {
            image
                .map(|present| present.iter().by_vals().take(rows.num_columns() as usize).collect::<Vec<_>>())
        });
        let op = match images {
            [None, _] => Op::Create,
            [_, None] => Op::Delete,
            _ => Op::Update,
        };
        let mut data = ParseBuf(rows.rows_data());
        while let raw @ [_, ..] = data.0 {
            let mut read = |image: &Option<Vec<bool>>| {
                image.as_ref().map(|present| layout.row(present, &mut data)).transpose()
            };
            let change = match (read(&images[0])?.transpose(), read(&images[1])?.transpose()) {
                _ if data.len() == raw.len() => return Err(io::Error::other("it has a row with no column")),
                (Ok(before), Ok(after)) => {
                    let before = before.map(|row| row.without_unchanged());
                    Ok(Change::new(op, before, after, source.clone()))
                }
                (Err(cause), _) | (_, Err(cause)) => Err(Unreadable {
                    source: source.clone(),
                    raw: raw[..raw.len() - data.len()].into(),
                    cause,
                }),
            };
            self.entries.push_back(Entry::Change { step, table: id.clone(), change });
            step.row += 1;
        }
        Ok(())
    }
}

/// A file's name ends in digits, and its event may end in four bytes more.
fn without_checksum(name: &[u8]) -> Arc<str> {
    let has_checksum = name.last_chunk::<4>().is_some_and(|last| !last.iter().all(u8::is_ascii_digit));
    String::from_utf8_lossy(&name[..name.len() - 4 * usize::from(has_checksum)]).into()
}
