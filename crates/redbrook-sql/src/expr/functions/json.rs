//! JSON functions. Each takes an object or a list, or text that holds JSON.

use super::{
    ANY, Arguments, BOOL, Function, TEXT, apply_strictly, compiled, count, item_at, lenient, strict,
};
use crate::expr::Want::{Any, Text};
use crate::expr::size::{bounded_object, bounded_text};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Record, Value, excerpt, json};

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("json", &[Any], |a| of_document(a, Type::Json, |value| value)),
    strict("json_valid", &[Text], BOOL, |a| Ok(Value::Bool(json::parse(a.text(0)?).is_ok()))),
    compiled("json_extract", &[Any, Any], |a| of_document(a, Type::Json, |value| value)),
    compiled("json_extract_string", &[Any, Any], |a| {
        of_document(a, Type::String, |value| Value::String(value.to_text()))
    }),
    compiled("json_keys", &[Any, Any], |a| {
        of_document(a, Type::list(Type::String), |value| match value {
            Value::Object(fields) => Value::list(fields.iter().map(|(name, _)| Value::String(name.clone()))),
            _ => Value::list([]),
        })
    })
    .optional(1),
    compiled("json_array_length", &[Any, Any], |a| {
        of_document(a, Type::Int, |value| count(if let Value::List(items) = value { items.len() } else { 0 }))
    })
    .optional(1),
    lenient("json_object json_build_object", &[Any], ANY, object).optional(1).variadic(),
    strict("to_json", &[Any], TEXT, |a| {
        serde_json::to_string(a.value(0)).map_err(|error| error.to_string()).and_then(bounded_text)
    }),
    lenient("typeof", &[Any], TEXT, |a| Ok(Value::string(type_name(a.value(0))))),
];

/// Compiles a call that applies `f` to what [`document`] finds, unless that is null.
fn of_document(arguments: Vec<Typed>, ty: Type, f: fn(Value) -> Value) -> Result<Typed, Problem> {
    let is_parsed = arguments[0].ty == Type::Json;
    apply_strictly(arguments, ty, move |a| {
        document(a, is_parsed).map(|value| if value.is_null() { value } else { f(value) })
    })
}

/// The first argument as JSON, or the part of it that the second names.
fn document(a: Arguments, is_parsed: bool) -> Result<Value, Fault> {
    let whole = match a.value(0) {
        Value::String(text) if !is_parsed => json::parse(text)?,
        other => other.clone(),
    };
    match a.0.get(1) {
        None => Ok(whole),
        Some(Value::String(path)) => match path.strip_prefix('$') {
            Some(links) => follow(whole, links)
                .ok_or_else(|| format!("{} is not a JSON path such as `$.items[0].name`", excerpt(path))),
            None => Ok(member(&whole, path)),
        },
        Some(_) => Ok(item(&whole, a.int(1)?)),
    }
}

fn follow(mut value: Value, mut path: &str) -> Option<Value> {
    while !path.is_empty() {
        (value, path) = if let Some(rest) = path.strip_prefix('[') {
            let (index, rest) = rest.split_once(']')?;
            (item(&value, index.trim_start_matches('#').parse().ok()?), rest)
        } else if let Some(rest) = path.strip_prefix(".\"") {
            let (name, rest) = rest.split_once('"')?;
            (member(&value, name), rest)
        } else {
            let rest = path.strip_prefix('.')?;
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (member(&value, Some(name).filter(|name| !matches!(*name, "" | "*"))?), rest)
        };
    }
    Some(value)
}

fn member(value: &Value, name: &str) -> Value {
    match value {
        Value::Object(fields) => fields.get(name).clone(),
        _ => Value::Null,
    }
}

fn item(value: &Value, index: i64) -> Value {
    match value {
        Value::List(items) => item_at(items, index),
        _ => Value::Null,
    }
}

fn object(a: Arguments) -> Result<Value, Fault> {
    if !a.0.len().is_multiple_of(2) {
        return Err("an object is built from pairs of a name and a value".into());
    }
    let fields =
        (0..a.0.len()).step_by(2).map(|index| Ok((a.text(index)?.into(), a.value(index + 1).clone())));
    fields.collect::<Result<Record, Fault>>().and_then(bounded_object)
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Float(_) => "float",
        Value::Decimal(_) => "decimal",
        Value::String(_) => "string",
        Value::Timestamp(_) => "timestamp",
        Value::Interval(_) => "interval",
        Value::List(_) => "list",
        Value::Object(_) => "object",
    }
}
