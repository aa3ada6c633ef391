//! The key by which records of two sides meet.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use crate::value::{Decimal, Key, Value};

/// Text that spells a number has that number's key. So `7` meets `"7"`, and can be told that they do not match.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Key")]
pub(super) struct MatchKey(Key);

impl MatchKey {
    #[inline]
    pub(super) fn of_one(part: Value) -> Self {
        Self(Key::of_one(spelt_number(&part).unwrap_or(part)))
    }

    #[inline]
    pub(super) fn new(parts: &[impl Borrow<Value>]) -> Self {
        let parts = parts.iter().map(Borrow::borrow);
        Self(parts.map(|part| spelt_number(part).unwrap_or_else(|| part.clone())).collect())
    }
}

impl From<Key> for MatchKey {
    #[inline]
    fn from(key: Key) -> Self {
        if key.parts().iter().any(|part| spelt_number(part).is_some()) {
            Self::new(key.parts())
        } else {
            Self(key)
        }
    }
}

/// Only a number's own spelling counts, so that different texts, such as `7` and `007`, keep different keys.
#[inline]
fn spelt_number(part: &Value) -> Option<Value> {
    let Value::String(text) = part else { return None };
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if text == "0" || matches!(digits, [b'1'..=b'9', ..]) && !digits.contains(&b'.') {
        let beyond_64_bits = || Decimal::new(text.parse().ok()?, 0).map(Value::Decimal);
        return text.parse().ok().map(Value::Int).or_else(beyond_64_bits);
    }
    let number: f64 =
        digits.first().filter(|first| first.is_ascii_digit()).and_then(|_| text.parse().ok())?;
    (number.fract() != 0.0 && number.to_string() == **text).then_some(Value::Float(number))
}

#[test]
fn no_two_texts_have_one_key() {
    let key = |value: Value| rmp_serde::to_vec(&MatchKey::new(&[value])).unwrap();
    for (text, number) in [("7", 7.0), ("-7", -7.0), ("0", 0.0), ("0.5", 0.5), ("-12.25", -12.25)] {
        assert_eq!(key(Value::string(text)), key(Value::Float(number)), "{text}");
    }
    let largest = Value::Decimal(Decimal::new(u64::MAX.into(), 0).unwrap());
    assert_eq!(key(Value::string(u64::MAX.to_string())), key(largest));
    for text in
        ["007", "+7", "-0", "7.0", "7.", ".5", "0.50", "1e3", " 7", "7 ", "", "-", "inf", &"9".repeat(39)]
    {
        assert_eq!(
            key(Value::string(text)),
            rmp_serde::to_vec(&Key::of(&Value::string(text))).unwrap(),
            "{text}"
        );
    }
}
