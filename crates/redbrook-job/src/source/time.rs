//! A source's `time`.

use std::sync::Arc;

use redbrook_core::Timestamp;
use redbrook_flow::{EventTime, Stream, Watermarks};
use redbrook_sql::decode::change::{self, AFTER, BEFORE, LOGGED_AT, OP};
use redbrook_sql::decode::{Conversion, Decoding, Readings, TimeReader, Unit};
use redbrook_sql::plan;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Schema;
use redbrook_sql::value::{Fault, Field, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Input;
use super::fields::time_reader;
use crate::duration::Duration;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(super) struct Model {
    field: Option<Spanned<SmolStr>>,
    unit: Option<Unit>,
    format: Option<Spanned<String>>,
    pub(super) zone: Option<Spanned<String>>,
    #[serde(default)]
    max_delay: Duration,
    max_ahead: Option<Duration>,
    idle_after: Option<Spanned<Duration>>,
    #[serde(default)]
    advance_when_idle: bool,
}

/// The model, once it has been checked.
pub(super) struct Clock {
    model: Model,
    /// For a time that lies inside a change, such as `after.placed_at`: the two names, and how it is read.
    nested: Option<(SmolStr, SmolStr, Conversion)>,
    /// The timestamp fields whose zone repeats an hour. The reader leaves the choice between their readings to the clock.
    local: Vec<SmolStr>,
    /// Whether the records are change events, and the fields those of the rows in them.
    is_in_rows: bool,
}

impl Model {
    /// Adds the time field to `decoding`, in place of any other declaration of it.
    pub(super) fn compile(
        self,
        schema: &Schema,
        input: &dyn Input,
        decoding: &mut Decoding,
    ) -> Result<Clock, Problem> {
        if let Some(idle_after) = self.idle_after.as_ref().filter(|idle_after| idle_after.0.is_zero()) {
            return Err(idle_after.problem("`idle_after` must be above zero"));
        }
        let mut reader = time_reader(self.unit, self.format.as_ref(), self.zone.as_ref())?;
        let Some(field) = &self.field else {
            return match (input.has_message_times(), &reader.unit, &reader.format) {
                (true, None, None) => {
                    Ok(Clock { model: self, nested: None, local: Vec::new(), is_in_rows: false })
                }
                (true, ..) => {
                    Err(Problem::new("`unit` and `format` describe a `field`, and `time` has none"))
                }
                (false, ..) => {
                    Err(Problem::new("`time` needs a `field`, because this source has no times of its own")
                        .help(
                            "name the field that holds each record's time, as in `time: {field: placed_at}`",
                        ))
                }
            };
        };
        if let Some((outer, inner)) = field.split_once('.').filter(|_| schema.is_of_changes()) {
            field.check(|_| schema.field(outer))?;
            let conversion = Conversion::Timestamp(TimeReader { keeps_both: true, ..reader });
            let nested = Some((outer.into(), inner.into(), conversion));
            return Ok(Clock { model: self, nested, local: Vec::new(), is_in_rows: false });
        }
        field.check(|name| schema.field(name))?;
        let is_in_rows = !decoding.key.is_empty();
        if is_in_rows {
            decoding.time = Some(super::changes::field_of_row(field)?);
        }
        let declared = decoding.declared.iter().position(|(name, _)| *name == **field);
        match declared.map(|index| decoding.declared.remove(index).1) {
            Some(Conversion::Timestamp(own)) if reader.unit.is_none() && reader.format.is_none() => {
                reader = own
            }
            Some(Conversion::Timestamp(own)) if own.unit.is_some() || own.format.is_some() => {
                return Err(
                    field.problem("the time field has a `unit` or a `format` both here and under `fields`")
                );
            }
            Some(other @ (Conversion::Bool | Conversion::List | Conversion::Object)) => {
                return Err(field.problem(format!("the time field is declared as {}", other.ty().describe())));
            }
            // A number or text says how the time is written, and `time` says that more exactly.
            _ => {}
        }
        decoding.declared.insert(0, ((**field).clone(), Conversion::Timestamp(reader)));
        let mut local = Vec::new();
        for (name, conversion) in &mut decoding.declared {
            if let Conversion::Timestamp(reader) = conversion
                && reader.zone.to_fixed_offset().is_err()
                && !decoding.key.contains(name)
            {
                reader.keeps_both = true;
                local.push(name.clone());
            }
        }
        Ok(Clock { model: self, nested: None, local, is_in_rows })
    }
}

impl Clock {
    pub(super) fn event_time(&self) -> plan::EventTime {
        match (&self.model.field, &self.nested) {
            (Some(field), None) => plan::EventTime::Column((**field).clone()),
            _ => plan::EventTime::Hidden,
        }
    }

    pub(super) fn attach(&self, records: Stream<Record>) -> Stream<Record> {
        let model = &self.model;
        let mut rules = match &model.field {
            Some(name) => {
                let times = Times {
                    field: Field::new(name.as_str()),
                    nested: self
                        .nested
                        .clone()
                        .map(|(outer, inner, how)| (Field::new(outer), Field::new(inner), how)),
                    local: self.local.iter().cloned().map(Field::new).collect(),
                    max_delay: model.max_delay.0,
                };
                let is_in_rows = self.is_in_rows;
                EventTime::try_with_watermark(move |record: &mut Record, watermark| match is_in_rows {
                    true => Ok(times.of_change(record, watermark)),
                    false => times.settle(record, watermark),
                })
            }
            None => EventTime::of_message(),
        };
        if let Some(max_ahead) = model.max_ahead {
            rules = rules.max_ahead(max_ahead.0);
        }
        if let Some(idle_after) = &model.idle_after {
            rules = rules.idle_after(idle_after.0);
        }
        let rules = rules.max_delay(model.max_delay.0).advance_when_idle(model.advance_when_idle);
        // A table needs every event, whatever its time.
        match self.is_in_rows {
            true => records.event_time_with(rules.keep_future().watermarks(AfterNewRows(model.max_delay.0))),
            false => records.event_time_with(rules),
        }
    }
}

/// Only inserts and updates move a table's watermark. A snapshot's rows come in no order of time, and a delete's time may be
/// by another clock.
struct AfterNewRows(std::time::Duration);

impl Watermarks<Record> for AfterNewRows {
    type State = ();

    #[inline]
    fn after(&self, (): &mut (), event: &Record, time: Timestamp) -> Option<Timestamp> {
        let is_live = matches!(event.get(OP), Value::String(op) if op == "c" || op == "u");
        (is_live && !event.get(AFTER).is_null()).then(|| time - self.0)
    }
}

/// Finds the event time in a record.
struct Times {
    field: Field,
    nested: Option<(Field, Field, Conversion)>,
    local: Vec<Field>,
    max_delay: std::time::Duration,
}

impl Times {
    /// In the hour that the clocks repeat, a time belongs to the first pass until the split's times jump back.
    /// The record's other times take the reading that is nearer to it.
    #[inline]
    fn settle(&self, record: &mut Record, watermark: Timestamp) -> Result<Timestamp, Fault> {
        let Readings { earlier, later } = self.readings(record)?;
        let time = if earlier == later || !self.is_jump_back(earlier, watermark) { earlier } else { later };
        for field in &self.local {
            if let Some(Readings { earlier, later }) = Readings::of(field.get(record))
                && earlier != later
            {
                let nearer = if time.since(earlier) <= later.since(time) { earlier } else { later };
                record.set(field.name().clone(), Value::Timestamp(nearer));
            }
        }
        Ok(time)
    }

    /// The time of a change event's new row. One with none is given the best that it knows, and is never late.
    fn of_change(&self, event: &mut Record, watermark: Timestamp) -> Timestamp {
        if let Value::Object(row) = change::after_mut(event)
            && let Ok(time) = self.settle(Arc::make_mut(row), watermark)
        {
            return time;
        }
        let known = match (event.get(LOGGED_AT), event.get(BEFORE)) {
            (Value::Null, Value::Object(before)) => self.field.get(before),
            (logged_at, _) => logged_at,
        };
        Readings::of(known).map_or(watermark, |known| known.earlier.max(watermark))
    }

    /// A little disorder is no jump, whatever `max_delay` is, and half an hour always is one.
    fn is_jump_back(&self, time: Timestamp, watermark: Timestamp) -> bool {
        let lag = (watermark + self.max_delay).since(time);
        lag > self.max_delay.max(std::time::Duration::from_mins(5))
            || lag >= std::time::Duration::from_mins(30)
    }

    #[inline]
    fn readings(&self, record: &Record) -> Result<Readings, Fault> {
        if let Some((outer, inner, conversion)) = &self.nested
            && let Value::Object(row) = outer.get(record)
            && let Some(readings) = Readings::of(&conversion.value(inner.get_in_any_case(row)?)?)
        {
            return Ok(readings);
        }
        let missing = || format!("the time field `{}` is missing or empty", self.field.name());
        Readings::of(self.field.get(record)).ok_or_else(missing)
    }
}
