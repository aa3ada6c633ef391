//! Gives the fields of a step the layout that its operator has now.
//!
//! Most pass through as they are. Those that become segments have to be sorted, and a session's two tables become one,
//! so those are held until the step's last field has come: at most the state of one step of one task.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::Field;
use redbrook_core::{Result, TaskId, Timestamp};

use super::msgpack::{Name, array, decode, encode, items, member, unversioned, versioned};
use crate::batch;
use crate::data::{unreadable, unstorable};
use crate::event::{Event, Stamp};
use crate::shared::manifest::{Manifest, StepManifest};
use crate::state::Segment;
use crate::worker::savepoint::{PartSink, SavepointPart};

const PART_BYTES: usize = 512 << 10;

/// The operators whose state has another layout now.
#[derive(Clone, Copy)]
pub(super) enum Operator {
    Join,
    /// Has a queue of records that wait in this table.
    Waiting {
        table: u8,
    },
    /// Has a queue of updates that wait, each of which now says which input it came by.
    TableRule,
    ExactDedupe,
    /// By event time, and with no trigger.
    Sessions {
        gap: Option<Duration>,
    },
    Other,
}

impl Operator {
    pub(super) fn of(step: &StepManifest) -> Self {
        match (step.kind.as_str(), step.detail.as_str()) {
            ("join", _) => Self::Join,
            ("match", _) => Self::Waiting { table: 0 },
            ("lookup", detail) => Self::Waiting { table: if detail.starts_with("latest") { 1 } else { 2 } },
            ("table" | "expose" | "table_join" | "group" | "subscriptions" | "foreign_join", _) => {
                Self::TableRule
            }
            ("dedupe", detail) if !has_more_settings(detail.split(' ').nth(1)) => Self::ExactDedupe,
            ("window", detail) => Self::of_window(detail),
            _ => Self::Other,
        }
    }

    /// A session's detail starts with `session`, and its gap unless each record has its own.
    fn of_window(detail: &str) -> Self {
        let mut words = detail.split(' ');
        let (cut, next) = (words.next(), words.next());
        let millis = next.and_then(|gap| gap.trim_end_matches(',').strip_suffix("ms")?.parse().ok());
        match cut == Some("session") && !(millis.is_some() && has_more_settings(next)) {
            true => Self::Sessions { gap: millis.map(Duration::from_millis) },
            false => Self::Other,
        }
    }
}

/// In a step's detail, a comma parts two settings. After the last, a space and the step's version may follow.
fn has_more_settings(word: Option<&str>) -> bool {
    word.is_some_and(|word| word.ends_with(','))
}

/// A record's place in its queue: its stamp and its input if the queue has times, and the number of its arrival.
type Place = (Option<(Stamp, u8)>, u64);

type Record = Event<Box<[u8]>>;

/// The state of one step of one task, on its way to a [`PartSink`].
pub(super) struct Conversion {
    pub task: TaskId,
    pub place: usize,
    operator: Operator,
    /// The records of segments, each with its table.
    records: Vec<((u8, Place), Record)>,
    /// The span and the number of records of each session, by its key and its id.
    sessions: HashMap<Vec<u8>, ((Timestamp, Timestamp), u64)>,
    accumulators: Vec<Field>,
}

impl Conversion {
    pub(super) fn new(manifest: &Manifest, task: TaskId, place: usize) -> Result<Self> {
        let (operator, (records, sessions, accumulators)) =
            (Operator::of(manifest.step(task, place)?), Default::default());
        Ok(Self { task, place, operator, records, sessions, accumulators })
    }

    pub(super) async fn put(&mut self, fields: Vec<Field>, sink: &mut dyn PartSink) -> Result<()> {
        let kept = fields.into_iter().filter_map(|field| self.convert(field).transpose());
        let kept = kept.collect::<Result<_>>()?;
        self.send(kept, sink).await
    }

    pub(super) async fn finish(mut self, sink: &mut dyn PartSink) -> Result<()> {
        let (mut fields, mut bytes) = (Vec::new(), 0);
        while let Some(accumulator) = self.accumulators.pop() {
            bytes += accumulator.0.len() + accumulator.1.len();
            fields.push(self.session(accumulator)?);
            if bytes >= PART_BYTES || self.accumulators.is_empty() {
                self.send(std::mem::take(&mut fields), sink).await?;
                bytes = 0;
            }
        }
        self.records.sort_unstable_by_key(|(place, _)| *place);
        let (mut records, mut batch) = (self.records.into_iter().peekable(), batch::Writer::default());
        while let Some(((table, _), Event { stamp, watermark, value })) = records.next() {
            batch.push_encoded(stamp, watermark, &value);
            if batch.size() >= PART_BYTES || records.peek().is_none_or(|((next, _), _)| *next != table) {
                let segment = Segment { table, bytes: batch.finish().map_err(unstorable)?, trimmed: 0 };
                sink.put(SavepointPart::Segments(self.task, self.place, vec![segment])).await?;
            }
        }
        Ok(())
    }

    async fn send(&self, fields: Vec<Field>, sink: &mut dyn PartSink) -> Result<()> {
        if fields.is_empty() {
            return Ok(());
        }
        sink.put(SavepointPart::State(self.task, self.place, fields)).await
    }

    /// Gives the field that takes its place at once, if there is one.
    fn convert(&mut self, field: Field) -> Result<Option<Field>> {
        let (name, value) = (Name::parse(&field.0)?, unversioned(&field.1)?);
        match (self.operator, name.table) {
            (Operator::Join, _) => return self.join(name, value),
            (Operator::Waiting { table }, _) if table == name.table => {
                let [stamp, watermark, record] = items(value)?;
                let record = array([name.key, record]);
                self.hold(name, decode(name.entry)?, decode(stamp)?, decode(watermark)?, record);
            }
            (Operator::TableRule, 0) => {
                let (place, [stamp, watermark, update]): (Place, _) = (decode(name.entry)?, items(value)?);
                let rank = encode(&place.0.map_or(1, |(_, input)| input + 1))?;
                self.hold(name, place, decode(stamp)?, decode(watermark)?, array([name.key, &rank, update]));
            }
            (Operator::ExactDedupe, _) => {
                let until = Stamp::first_at(decode(value)?);
                self.hold(name, (Some((until, 0)), 0), until, Timestamp::MIN, array([name.key]));
            }
            (Operator::Sessions { .. }, 0) => {
                let session = (decode(member(value, "span")?)?, decode(member(value, "records")?)?);
                self.sessions.insert([name.key, name.entry].concat(), session);
            }
            // A copy, so that it does not keep its whole page.
            (Operator::Sessions { .. }, 1) => {
                self.accumulators.push((name.encode(), Bytes::copy_from_slice(value)))
            }
            // Timers, which now follow from the spans.
            (Operator::Sessions { .. }, _) => {}
            _ => return Ok(Some(field)),
        }
        Ok(None)
    }

    fn hold(&mut self, name: Name<'_>, place: Place, stamp: Stamp, watermark: Timestamp, record: Vec<u8>) {
        self.records.push(((name.table, place), Event { stamp, watermark, value: record.into() }));
    }

    /// A record goes into a segment of its side. Only a search that is unfinished keeps a field, two tables further on.
    fn join(&mut self, name: Name<'_>, held: &[u8]) -> Result<Option<Field>> {
        let [stamp, twin] = items(name.entry)?;
        let (stamp, record) =
            (decode(stamp)?, array([name.key, twin, member(held, "o")?, member(held, "r")?]));
        self.hold(name, (Some((stamp, 0)), decode(twin)?), stamp, Timestamp::MIN, record);
        let search = member(held, "s")?;
        if matches!(decode(search), Ok("Done")) {
            return Ok(None);
        }
        Ok(Some((
            Name { table: name.table + 2, ..name }.encode(),
            versioned(member(search, "After")?).into(),
        )))
    }

    /// An accumulator's head takes in its session's span and size. A piece of it must add to neither.
    fn session(&self, (name, accumulator): Field) -> Result<Field> {
        let name = Name::parse(&name)?;
        let [id, _] = items(name.entry)?;
        let (first_span, piece): ((Timestamp, Timestamp), u32) = decode(name.entry)?;
        let session = self.sessions.get(&[name.key, id].concat());
        let &whole = session.ok_or_else(|| unreadable("an accumulator has no session"))?;
        let (span, records) = if piece == 0 { whole } else { (first_span, 0) };
        let value = versioned(&array([&encode(&span)?, &encode(&records)?, &accumulator]));
        Ok((Name { table: 0, key: name.key, entry: &encode(&(first_span.0, piece))? }.encode(), value.into()))
    }
}
