//! The text that MySQL prints for a JSON document, from the binary form that it logs.

use mysql_async::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};

pub(super) fn text(document: &JsonDom) -> String {
    let string = |text: &str| serde_json::Value::from(text).to_string();
    match document {
        JsonDom::Container(JsonContainer::Array(items)) => {
            format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(name, _)| name.len());
            let members: Vec<_> =
                members.iter().map(|(name, value)| format!("{}: {}", string(name), text(value))).collect();
            format!("{{{}}}", members.join(", "))
        }
        JsonDom::Scalar(JsonScalar::Null) => "null".into(),
        JsonDom::Scalar(JsonScalar::Boolean(value)) => value.to_string(),
        JsonDom::Scalar(JsonScalar::String(value)) => string(value),
        JsonDom::Scalar(JsonScalar::DateTime(time)) => string(&format!("{time:.6}")),
        JsonDom::Scalar(JsonScalar::Opaque(value)) => string(&value.to_string()),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Int(number))) => number.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Uint(number))) => number.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => number.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => match number.abs() {
            size if size >= 1e15 || (size < 1e-15 && size > 0.0) => format!("{number:e}"),
            size if size.fract() == 0.0 => format!("{number:.1}"),
            _ => number.to_string(),
        },
    }
}
