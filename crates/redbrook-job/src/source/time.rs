//! A source's `time`.

use redbrook_core::Timestamp;
use redbrook_flow::{EventTime, Stream};
use redbrook_sql::decode::{Conversion, Decoding, Readings, TimeReader, Unit};
use redbrook_sql::plan;
use redbrook_sql::problem::Problem;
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
}

impl Model {
    /// Adds the time field to `decoding`, in place of any other declaration of it.
    pub(super) fn compile(self, input: &dyn Input, decoding: &mut Decoding) -> Result<Clock, Problem> {
        if let Some(idle_after) = self.idle_after.as_ref().filter(|idle_after| idle_after.0.is_zero()) {
            return Err(idle_after.problem("`idle_after` must be above zero"));
        }
        let mut reader = time_reader(self.unit, self.format.as_ref(), self.zone.as_ref())?;
        let Some(field) = &self.field else {
            return match (input.has_message_times(), &reader.unit, &reader.format) {
                (true, None, None) => Ok(Clock { model: self, nested: None, local: Vec::new() }),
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
        if let Some((outer, inner)) = field.split_once('.').filter(|_| input.schema().is_of_changes()) {
            field.check(|_| input.schema().field(outer))?;
            let conversion = Conversion::Timestamp(TimeReader { keeps_both: true, ..reader });
            let nested = Some((outer.into(), inner.into(), conversion));
            return Ok(Clock { model: self, nested, local: Vec::new() });
        }
        field.check(|name| input.schema().field(name))?;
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
            {
                reader.keeps_both = true;
                local.push(name.clone());
            }
        }
        Ok(Clock { model: self, nested: None, local })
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
                EventTime::try_with_watermark(move |record: &mut Record, watermark| {
                    times.settle(record, watermark)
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
        records.event_time_with(rules.max_delay(model.max_delay.0).advance_when_idle(model.advance_when_idle))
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
