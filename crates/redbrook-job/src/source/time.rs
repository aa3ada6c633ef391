//! A source's `time`.

use redbrook_flow::{EventTime, Stream};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::Input;
use super::fields::time_reader;
use crate::decode::{Conversion, Schema, Unit};
use crate::duration::Duration;
use crate::problem::Problem;
use crate::value::{Field, Record, Value};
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
}

impl Model {
    /// Adds the time field to `schema`, in place of any other declaration of it.
    pub(super) fn compile(self, input: &dyn Input, schema: &mut Schema) -> Result<Clock, Problem> {
        if let Some(idle_after) = self.idle_after.as_ref().filter(|idle_after| idle_after.0.is_zero()) {
            return Err(idle_after.problem("`idle_after` must be above zero"));
        }
        let mut reader = time_reader(self.unit, self.format.as_ref(), self.zone.as_ref())?;
        let Some(field) = &self.field else {
            return match (input.has_message_times(), &reader.unit, &reader.format) {
                (true, None, None) => Ok(Clock { model: self, nested: None }),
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
        if let Some((outer, inner)) = field.split_once('.').filter(|_| input.shape().is_of_changes()) {
            field.check(|_| input.shape().field(outer))?;
            let nested = Some((outer.into(), inner.into(), Conversion::Timestamp(reader)));
            return Ok(Clock { model: self, nested });
        }
        field.check(|name| input.shape().field(name))?;
        let declared = schema.declared.iter().position(|(name, _)| *name == **field);
        match declared.map(|index| schema.declared.remove(index).1) {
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
        schema.declared.insert(0, ((**field).clone(), Conversion::Timestamp(reader)));
        Ok(Clock { model: self, nested: None })
    }
}

impl Clock {
    pub(super) fn attach(&self, records: Stream<Record>) -> Stream<Record> {
        let (model, nested) = (&self.model, self.nested.clone());
        let mut rules = match model.field.as_ref().map(|name| Field::new(name.as_str())) {
            Some(field) => EventTime::try_new(move |record: &Record| {
                if let Some((outer, inner, conversion)) = &nested
                    && let Value::Object(row) = record.get(outer)
                    && let Value::Timestamp(time) = conversion.value(row.get(inner))?
                {
                    return Ok(time);
                }
                match field.get(record) {
                    Value::Timestamp(time) => Ok(*time),
                    _ => Err(format!("the time field `{}` is missing or empty", field.name())),
                }
            }),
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
