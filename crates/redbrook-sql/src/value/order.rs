//! Comparing values.

use std::cmp::Ordering;

use super::{Fault, Numbers, Record, Value};

impl Value {
    /// SQL's comparison of two values that are not null. Values of different kinds have none.
    #[inline]
    pub fn compare(&self, other: &Self) -> Result<Ordering, Fault> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Ok(left.cmp(right)),
            _ if self.kind() == other.kind() => Ok(self.order(other, false)),
            _ => Err(self.incomparable(other)),
        }
    }

    /// Whether the two are the same value. Null equals null, and different kinds differ.
    pub fn is_same(&self, other: &Self) -> bool {
        self.order(other, false).is_eq()
    }

    /// An order over all values. It settles ties such as `1` and `1.0` by type, so that the least of
    /// several values does not depend on which came first.
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        self.order(other, true)
    }

    /// An order in which only values that are spelt alike are equal, and those that are the same lie side by side.
    #[inline]
    pub fn strict_cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(right),
            (Self::String(left), Self::String(right)) => left.cmp(right),
            _ => self.order(other, false).then_with(|| self.spelling_cmp(other)),
        }
    }

    /// For two that are the same value.
    fn spelling_cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::List(left), Self::List(right)) => in_turn(left, right, Self::spelling_cmp),
            (Self::Object(left), Self::Object(right)) => {
                let pairs = left.iter().zip(right.iter());
                let mut orders = pairs.map(|(a, b)| a.0.cmp(b.0).then_with(|| a.1.spelling_cmp(b.1)));
                orders.find(|order| order.is_ne()).unwrap_or_else(|| left.len().cmp(&right.len()))
            }
            _ => self.spelling().cmp(&other.spelling()),
        }
    }

    fn order(&self, other: &Self, settle_ties: bool) -> Ordering {
        let order = match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::String(left), Self::String(right)) => left.cmp(right),
            (Self::Timestamp(left), Self::Timestamp(right)) => left.cmp(right),
            (Self::Interval(left), Self::Interval(right)) => left.total_micros().cmp(&right.total_micros()),
            (Self::List(left), Self::List(right)) => in_turn(left, right, |a, b| a.order(b, settle_ties)),
            (Self::Object(left), Self::Object(right)) => {
                in_turn(&present_fields(left), &present_fields(right), |a, b| {
                    a.0.cmp(b.0).then_with(|| a.1.order(b.1, settle_ties))
                })
            }
            (Self::Int(int), Self::Float(float)) => compare_exactly(*int, *float),
            (Self::Float(float), Self::Int(int)) => compare_exactly(*int, *float).reverse(),
            _ => match Numbers::of(self, other) {
                Some(Numbers::Ints(left, right)) => left.cmp(&right),
                Some(Numbers::Decimals(left, right)) => left.compare(right),
                Some(Numbers::Floats(left, right)) => left.partial_cmp(&right).unwrap_or(Ordering::Equal),
                None => self.kind().cmp(&other.kind()),
            },
        };
        if settle_ties { order.then_with(|| self.spelling().cmp(&other.spelling())) } else { order }
    }

    /// Values of one kind can be compared. Null comes last, as it does in SQL.
    fn kind(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) | Self::Float(_) | Self::Decimal(_) => 1,
            Self::String(_) => 2,
            Self::Timestamp(_) => 3,
            Self::Interval(_) => 4,
            Self::List(_) => 5,
            Self::Object(_) => 6,
            Self::Null => 7,
        }
    }

    /// Tells apart the ways of writing one value.
    fn spelling(&self) -> (u8, i64) {
        match self {
            Self::Decimal(number) => (1, number.scale().into()),
            Self::Float(number) => (2, number.is_sign_positive().into()),
            Self::Interval(interval) => {
                (0, (i64::from(interval.months) << 32) + i64::from(interval.days.cast_unsigned()))
            }
            _ => (0, 0),
        }
    }

    #[cold]
    fn incomparable(&self, other: &Self) -> Fault {
        let has_text = matches!(self, Self::String(_)) || matches!(other, Self::String(_));
        let fix = if has_text { "; declare the field's type under `fields`, or use `cast`" } else { "" };
        format!("cannot compare {} with {}{fix}", self.describe(), other.describe())
    }
}

/// Above 2⁵³ neighbouring ints round to one float, so the float is what gets converted.
fn compare_exactly(int: i64, float: f64) -> Ordering {
    let by_fraction = || 0.0.partial_cmp(&float.fract()).unwrap_or(Ordering::Equal);
    i128::from(int).cmp(&(float as i128)).then_with(by_fraction)
}

pub(super) fn in_turn<T>(left: &[T], right: &[T], order: impl Fn(&T, &T) -> Ordering) -> Ordering {
    let first_difference = left.iter().zip(right).map(|(a, b)| order(a, b)).find(|order| order.is_ne());
    first_difference.unwrap_or_else(|| left.len().cmp(&right.len()))
}

/// What an object is compared by: the order of fields does not count, and a null one is a missing one.
pub(super) fn present_fields(object: &Record) -> Vec<(&str, &Value)> {
    let present = object.iter().filter(|(_, value)| !value.is_null());
    let mut fields: Vec<_> = present.map(|(name, value)| (name.as_str(), value)).collect();
    fields.sort_unstable_by_key(|(name, _)| *name);
    fields
}

#[cfg(test)]
mod tests {
    use super::super::json::parse;
    use super::*;

    fn compare(left: &str, right: &str) -> Result<Ordering, Fault> {
        parse(left).unwrap().compare(&parse(right).unwrap())
    }

    #[test]
    fn ints_are_compared_with_floats_exactly() {
        assert_eq!(compare("9007199254740993", "9007199254740992.0"), Ok(Ordering::Greater));
        assert_eq!(compare("9223372036854775807", "9223372036854775808.0"), Ok(Ordering::Less));
        assert_eq!(compare("-1", "-1.5"), Ok(Ordering::Greater));
        assert_eq!(compare("0", "-0.0"), Ok(Ordering::Equal));
    }

    #[test]
    fn objects_are_equal_in_any_order_of_fields() {
        assert_eq!(compare(r#"{"a":1,"b":[2],"c":null}"#, r#"{"b":[2.0],"a":1}"#), Ok(Ordering::Equal));
    }

    #[test]
    fn text_is_not_compared_with_a_number() {
        assert!(compare(r#""10""#, "9").unwrap_err().contains("`fields`"));
    }
}
