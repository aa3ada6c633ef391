//! What must hold for any expression, and any JSON text.

use redbrook_core::Timestamp;

use crate::expr::Expression;
use crate::schema::{Rest, Schema, Type};
use crate::value::{Value, json};

const SAMPLE: &str = r#"{"n": 7, "zero": 0, "big": 9223372036854775807, "x": 2.5, "s": "Zürich", "nothing": null,
    "l": [3, null, 1], "o": {"a": {"b": ["p", "q"]}}, "j": "{\"k\": \"v\", \"n\": [10, 20]}"}"#;

/// An expression that compiles, with types declared or not, gives a value of the type that it promised.
pub fn expression(text: &str) {
    let Ok(Value::Object(sample)) = json::parse(SAMPLE) else { unreachable!("the sample is an object") };
    let mut sample = (*sample).clone();
    sample.push("t".into(), Value::Timestamp(Timestamp::from_millis(1_711_895_720_250)));
    let mut declared = Schema::new(Rest::Text);
    sample.iter().for_each(|(name, value)| declared.set(name, Type::of(value)));

    for schema in [declared, Schema::new(Rest::Json)] {
        let Ok(expression) = Expression::compile(text, &schema) else { continue };
        let Ok(value) = expression.eval(&sample) else { continue };
        let promised = expression.ty();
        assert!(promised.either(&Type::of(&value)).is_some(), "typed {promised:?}, but gave {value:?}");
        assert!(serde_json::to_vec(&*value).is_ok());
    }
}

/// What is read as JSON is JSON to an independent parser too, and reads the same once it is printed.
pub fn json(text: &str) {
    let Ok(value) = json::parse(text) else { return };
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
    let printed = serde_json::to_string(&value).ok().and_then(|printed| json::parse(&printed).ok());
    assert_eq!(printed, Some(value));
}
