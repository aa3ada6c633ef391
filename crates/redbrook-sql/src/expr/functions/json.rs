//! JSON functions. Each takes an object or a list, or text that holds JSON.

use super::list::find_item;
use super::{ANY, Arguments, BOOL, Function, TEXT, apply_strictly, compiled, count, lenient, strict};
use crate::expr::Want::{Any, Text};
use crate::expr::size::{bounded_object, bounded_text};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::spelling::is_other_case;
use crate::value::{Fault, Record, Value, excerpt, json};

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("json", &[Any], |a| of_document(a, Type::Json, Value::clone)),
    strict("json_valid", &[Text], BOOL, |a| Ok(Value::Bool(json::parse(a.text(0)?).is_ok()))),
    compiled("json_extract", &[Any, Any], |a| of_document(a, Type::Json, Value::clone)),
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
    compiled("json_type", &[Any, Any], |a| {
        of_part(a, Type::String, |part| part.map_or(Value::Null, |part| Value::string(json_type(part))))
    })
    .optional(1),
    compiled("json_exists", &[Any, Any], |a| of_part(a, Type::Bool, |part| Value::Bool(part.is_some()))),
    lenient("json_object json_build_object", &[Any], ANY, object).optional(1).variadic(),
    compiled("omit_fields", &[Any, Text], omit_fields).variadic(),
    strict("to_json", &[Any], TEXT, |a| {
        serde_json::to_string(a.value(0)).map_err(|error| error.to_string()).and_then(bounded_text)
    }),
    lenient("typeof", &[Any], TEXT, |a| Ok(Value::string(type_name(a.value(0))))),
];

/// Like [`of_part`], but a part that is missing or null gives null.
fn of_document(arguments: Vec<Typed>, ty: Type, f: fn(&Value) -> Value) -> Result<Typed, Problem> {
    of_part(arguments, ty, move |part| part.filter(|part| !part.is_null()).map_or(Value::Null, f))
}

/// Compiles a call that applies `f` to the first argument as JSON, or to the part of it that the second names.
fn of_part(
    arguments: Vec<Typed>,
    ty: Type,
    f: impl Fn(Option<&Value>) -> Value + Send + Sync + 'static,
) -> Result<Typed, Problem> {
    let is_parsed = arguments[0].ty == Type::Json;
    apply_strictly(arguments, ty, move |a| match a.value(0) {
        Value::String(text) if !is_parsed => part(&json::parse(text)?, a).map(&f),
        whole => part(whole, a).map(&f),
    })
}

fn part<'v>(whole: &'v Value, a: Arguments) -> Result<Option<&'v Value>, Fault> {
    match a.0.get(1) {
        None => Ok(Some(whole)),
        Some(Value::String(path)) => match path.strip_prefix('$') {
            Some(links) => follow(Some(whole), links)
                .ok_or_else(|| format!("{} is not a JSON path such as `$.items[0].name`", excerpt(path))),
            None => Ok(member(Some(whole), path)),
        },
        Some(_) => Ok(item(Some(whole), a.int(1)?)),
    }
}

/// `None` if the path is not valid.
fn follow<'v>(mut value: Option<&'v Value>, mut path: &str) -> Option<Option<&'v Value>> {
    while !path.is_empty() {
        (value, path) = if let Some(rest) = path.strip_prefix('[') {
            let (index, rest) = rest.split_once(']')?;
            (item(value, index.trim_start_matches('#').parse().ok()?), rest)
        } else if let Some(rest) = path.strip_prefix(".\"") {
            let (name, rest) = rest.split_once('"')?;
            (member(value, name), rest)
        } else {
            let rest = path.strip_prefix('.')?;
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (member(value, Some(name).filter(|name| !matches!(*name, "" | "*"))?), rest)
        };
    }
    Some(value)
}

fn member<'v>(value: Option<&'v Value>, name: &str) -> Option<&'v Value> {
    let Value::Object(fields) = value? else { return None };
    fields.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
}

fn item(value: Option<&Value>, index: i64) -> Option<&Value> {
    if let Value::List(items) = value? { find_item(items, index) } else { None }
}

fn object(a: Arguments) -> Result<Value, Fault> {
    if !a.0.len().is_multiple_of(2) {
        return Err("an object is built from pairs of a name and a value".into());
    }
    let fields =
        (0..a.0.len()).step_by(2).map(|index| Ok((a.text(index)?.into(), a.value(index + 1).clone())));
    fields.collect::<Result<Record, Fault>>().and_then(bounded_object)
}

fn omit_fields(arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let names = arguments[1..].iter().map(|name| name.text_constant().map(String::from));
    let names = names.collect::<Option<Vec<_>>>();
    let names = names.ok_or_else(|| Problem::new("`omit_fields` takes the fields' names in quotes"))?;
    let is_kept = move |own: &str| !names.iter().any(|name| own == name || is_other_case(own, name));
    let ty = match &arguments[0].ty {
        Type::Object(schema) => Type::Object(schema.only(&is_kept).into()),
        open if open.is_open() => Type::Any,
        other => return Err(other.is_not("an object", "object")),
    };
    apply_strictly(arguments, ty, move |a| {
        let Value::Object(fields) = a.value(0) else { return Err(a.value(0).is_not("an object")) };
        let kept = fields.iter().filter(|(name, _)| is_kept(name));
        Ok(Value::object(kept.map(|(name, value)| (name.clone(), value.clone())).collect::<Record>()))
    })
}

/// DuckDB's names.
fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "NULL",
        Value::Bool(_) => "BOOLEAN",
        Value::Int(..0) => "BIGINT",
        Value::Int(_) => "UBIGINT",
        Value::Decimal(number) if number.scale() == 0 && u64::try_from(number.digits()).is_ok() => "UBIGINT",
        Value::Float(_) | Value::Decimal(_) => "DOUBLE",
        Value::String(_) | Value::Timestamp(_) | Value::Interval(_) => "VARCHAR",
        Value::List(_) => "ARRAY",
        Value::Object(_) => "OBJECT",
    }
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
