//! Values for tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redbrook_core::Timestamp;

use super::{Decimal, Interval, Record, Value, json};

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn record(text: &str) -> Record {
    match json::parse(text).unwrap() {
        Value::Object(record) => (*record).clone(),
        other => panic!("{other} is not an object"),
    }
}

pub fn decimal() -> impl Strategy<Value = Decimal> {
    let limit = 10i128.pow(38) - 1;
    let digits = prop_oneof![-30..30i128, any::<i64>().prop_map(i128::from), -limit..=limit, Just(limit)];
    (digits, prop_oneof![0..3u32, 0..=38u32]).prop_map(|(digits, scale)| Decimal::new(digits, scale).unwrap())
}

pub fn interval() -> impl Strategy<Value = Interval> {
    let count = || prop_oneof![-2..2, any::<i32>()];
    (count(), count(), prop_oneof![Just(0), any::<i64>()]).prop_map(|(months, days, micros)| Interval {
        months,
        days,
        micros,
    })
}

pub fn int() -> impl Strategy<Value = i64> {
    prop_oneof![-3..4i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX)]
}

/// Any value that JSON holds without loss.
pub fn json_value() -> impl Strategy<Value = Value> {
    nested(json_scalar())
}

pub fn value() -> impl Strategy<Value = Value> {
    nested(scalar())
}

pub fn scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        5 => json_scalar(),
        1 => decimal().prop_map(Value::Decimal),
        1 => int().prop_map(|micros| Value::Timestamp(Timestamp::from_micros(micros))),
        1 => interval().prop_map(Value::Interval),
    ]
}

fn json_scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        int().prop_map(Value::Int),
        prop_oneof![any::<f64>(), (-6..6).prop_map(|halves| f64::from(halves) / 2.0)].prop_map(Value::Float),
        prop::collection::vec(any::<char>(), 0..30).prop_map(|chars| Value::string(String::from_iter(chars))),
    ]
}

fn nested(scalar: impl Strategy<Value = Value> + 'static) -> impl Strategy<Value = Value> {
    scalar.prop_recursive(3, 12, 4, |inner| {
        let name = prop::sample::select(&["a", "b", "é\"", ""][..]).prop_map(Into::into);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::list),
            prop::collection::vec((name, inner), 0..4)
                .prop_map(|fields| Value::object(Record::from_iter(fields))),
        ]
    })
}
