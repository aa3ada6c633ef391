//! Compares results: rows come in any order, a missing field equals null, and floats agree to rounding.

use serde_json::Value;

pub(crate) fn parse(json_lines: &str) -> Vec<Value> {
    let lines = json_lines.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{line:?}: {error}"))).collect()
}

#[track_caller]
pub(crate) fn assert_same(got: Vec<Value>, expected: Vec<Value>) {
    assert_eq!(difference(got, expected, &Value::Null), None);
}

/// The first difference, if there is one. `within` gives some fields a relative error of their own.
pub(crate) fn difference(got: Vec<Value>, expected: Vec<Value>, within: &Value) -> Option<String> {
    let [got, expected] = [got, expected].map(|rows| {
        let mut rows: Vec<Value> = rows.into_iter().map(canonical).collect();
        rows.sort_by_cached_key(|row| order(row, within));
        rows
    });
    let counts = format!("{} rows, expected {}", got.len(), expected.len());
    match got.iter().zip(&expected).find(|(got, expected)| !same_row(got, expected, within)) {
        Some((got, expected)) => Some(format!("{counts}; got {got}, expected {expected}")),
        None => (got.len() != expected.len()).then_some(counts),
    }
}

fn fields(row: &Value) -> impl Iterator<Item = (&String, &Value)> {
    row.as_object().expect("a row is an object").iter()
}

fn canonical(value: Value) -> Value {
    match value {
        Value::Object(mut fields) => {
            fields.sort_keys();
            fields
                .into_iter()
                .filter(|(_, item)| !item.is_null())
                .map(|(key, item)| (key, canonical(item)))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(canonical).collect(),
        _ => match value.as_f64() {
            Some(float) if float.fract() == 0.0 && float.abs() < 2f64.powi(53) => (float as i64).into(),
            _ => value,
        },
    }
}

/// A key for sorting that rounding does not change.
fn order(row: &Value, within: &Value) -> Vec<(String, String)> {
    let rounded = |item: &Value| match item.as_f64() {
        Some(float) if item.is_f64() => format!("{float:.5e}").parse::<f64>().unwrap().to_string(),
        _ => item.to_string(),
    };
    fields(row)
        .filter(|(key, _)| within[key].is_null())
        .map(|(key, item)| (key.clone(), rounded(item)))
        .collect()
}

fn same_row(got: &Value, expected: &Value, within: &Value) -> bool {
    fields(got).count() == fields(expected).count()
        && fields(got).all(|(key, item)| same(item, &expected[key], within[key].as_f64()))
}

fn same(got: &Value, expected: &Value, error: Option<f64>) -> bool {
    match (got.as_f64(), expected.as_f64()) {
        (Some(a), Some(b)) if got.is_f64() || expected.is_f64() || error.is_some() => {
            (a - b).abs() <= (error.unwrap_or(1e-9) * a.abs().max(b.abs())).max(1e-9)
        }
        _ => got == expected,
    }
}

#[test]
fn only_order_nulls_and_rounding_are_overlooked() {
    let differ = |got: &str, expected: &str| difference(parse(got), parse(expected), &Value::Null).is_some();
    assert!(!differ("{\"a\":2.0}\n{\"a\":0.30000000000000004,\"b\":null}", "{\"a\":0.3}\n{\"a\":2}"));
    assert!(differ("{\"a\":1}\n{\"a\":1}", "{\"a\":1}"));
    assert!(differ("{\"a\":1}", "{\"a\":1,\"b\":2}"));
    assert!(differ("{\"a\":\"1\"}", "{\"a\":1}"));
    assert!(differ("{\"a\":0.301}", "{\"a\":0.3}"));
    assert!(differ("{\"a\":9007199254740993}", "{\"a\":9007199254740992}"));
}
