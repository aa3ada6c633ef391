//! PostgreSQL's `to_char`.

mod number;
mod time;

use jiff::tz::Offset;

use self::number::NumberTemplate;
use self::time::TimeTemplate;
use super::time::{TIME, to_civil};
use super::{Function, Prepared, apply_strictly, compiled};
use crate::expr::Want::{Any, Text};
use crate::expr::size::bounded_text;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value};

pub(super) const FUNCTIONS: &[Function] = &[compiled("to_char", &[Any, Text], to_char)];

/// A template read both ways, since only the record may tell what is to be written.
#[derive(Clone)]
struct Template {
    time: TimeTemplate,
    number: Result<NumberTemplate, Fault>,
}

fn to_char(mut arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let template = Prepared::new(&arguments, 1, |text| {
        Ok(Template { time: TimeTemplate::parse(text), number: NumberTemplate::parse(text) })
    })?;
    if !arguments[0].ty.is_number() {
        let time = arguments.remove(0).expect(TIME)?;
        arguments.insert(0, time);
    } else if let Prepared::Constant(Template { number: Err(fault), .. }) = template {
        return Err(fault.into());
    }
    apply_strictly(arguments, Type::String, move |a| {
        let template = template.get(a)?;
        bounded_text(match a.value(0) {
            Value::Timestamp(time) => template.time.write(to_civil(*time, Offset::UTC)?),
            number @ (Value::Int(_) | Value::Decimal(_) | Value::Float(_)) => {
                template.number.as_ref().map_err(Fault::clone)?.write(number)?
            }
            other => return Err(other.is_not("a timestamp or a number")),
        })
    })
}
