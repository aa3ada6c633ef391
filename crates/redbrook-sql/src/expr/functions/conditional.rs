//! Functions that choose among their arguments.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::{Arguments, Function, compiled};
use crate::expr::Want::{Any, Bool, Text};
use crate::expr::code::Code;
use crate::expr::compile::exactly;
use crate::expr::logic;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("coalesce", &[Any], logic::coalesce).variadic(),
    compiled("ifnull", &[Any, Any], logic::coalesce),
    compiled("nullif", &[Any, Any], logic::null_if),
    compiled("if", &[Bool, Any, Any], |mut arguments| {
        let results = arguments.split_off(1);
        logic::choose(arguments, results)
    }),
    compiled("greatest", &[Any], |arguments| logic::extreme(arguments, Ordering::Greater)).variadic(),
    compiled("least", &[Any], |arguments| logic::extreme(arguments, Ordering::Less)).variadic(),
    compiled("error", &[Text], error),
    compiled("try", &[Any], |arguments| {
        let [Typed { code, ty }] = exactly(arguments)?;
        let tried = Code::value(move |record| Ok(code.eval(record).map_or(Value::Null, Cow::into_owned)));
        Ok(Typed::new(tried, ty))
    }),
];

/// Never folded, since it fails only the records that reach it. It has the type of null, which mixes with any.
fn error(arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let [message] = exactly(arguments)?;
    let code = Code::value(move |record| match &*message.code.eval(record)? {
        Value::Null => Ok(Value::Null),
        Value::String(text) if message.code.constant().is_some() => Err(text.to_string()),
        // It may hold a record's text, of any length and with any control characters.
        other => Err(printable(Arguments(&[other]).text(0)?)),
    });
    Ok(Typed::new(code, Type::Null))
}

fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 1000;
    text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
