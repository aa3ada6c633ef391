//! The values that `order by` goes by.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Value, key, order};

const DESCENDING: u8 = 1;
const NULLS_FIRST: u8 = 2;

/// Values, each with its direction, so that the least key is that of the row which sorts first.
///
/// As in a [`Key`](super::Key) the values are canonical: rows that SQL calls peers have equal keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SortKey(SmallVec<[(Value, u8); 2]>);

impl SortKey {
    /// Each part is a value, whether it is descending, and whether nulls come first.
    #[inline]
    pub fn new(parts: impl IntoIterator<Item = (Value, bool, bool)>) -> Self {
        let part = |(value, is_descending, nulls_first): (Value, bool, bool)| {
            let direction = u8::from(is_descending) * DESCENDING + u8::from(nulls_first) * NULLS_FIRST;
            (key::into_canonical(value), direction)
        };
        Self(parts.into_iter().map(part).collect())
    }

    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = &Value> + DoubleEndedIterator + Clone {
        self.0.iter().map(|(value, _)| value)
    }
}

impl Eq for SortKey {}

impl Hash for SortKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values().for_each(|value| key::hash(value, state));
    }
}

impl Ord for SortKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        order::in_turn(&self.0, &other.0, |(left, direction), (right, others)| {
            // Directions differ only between the keys of two versions of a job.
            direction.cmp(others).then_with(|| directed(left, right, *direction))
        })
    }
}

impl PartialOrd for SortKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[inline]
fn directed(left: &Value, right: &Value, direction: u8) -> Ordering {
    let (ascending, reversing) = match (left, right) {
        (Value::Int(left), Value::Int(right)) => (left.cmp(right), DESCENDING),
        (Value::Timestamp(left), Value::Timestamp(right)) => (left.cmp(right), DESCENDING),
        (Value::Null, _) | (_, Value::Null) => (left.is_null().cmp(&right.is_null()), NULLS_FIRST),
        _ => (key::order(left, right), DESCENDING),
    };
    if direction & reversing == 0 { ascending } else { ascending.reverse() }
}

#[cfg(test)]
mod tests {
    use super::super::json::parse;
    use super::*;

    #[test]
    fn nulls_keep_their_end_in_either_direction() {
        for (is_descending, nulls_first, expected) in [
            (false, false, "[1,2.5,3,null]"),
            (false, true, "[null,1,2.5,3]"),
            (true, false, "[3,2.5,1,null]"),
            (true, true, "[null,3,2.5,1]"),
        ] {
            let key = |text| SortKey::new([(parse(text).unwrap(), is_descending, nulls_first)]);
            let mut keys = ["3", "null", "1.0", "2.5"].map(key);
            keys.sort();
            assert_eq!(Value::list(keys.iter().flat_map(SortKey::values).cloned()).to_string(), expected);
            let stored = rmp_serde::to_vec(&keys).unwrap();
            assert_eq!(rmp_serde::from_slice::<[SortKey; 4]>(&stored).unwrap(), keys);
        }
    }

    #[test]
    fn a_later_value_settles_a_tie() {
        let key = |first, second| SortKey::new([(first, false, false), (Value::Int(second), true, false)]);
        assert!(key(Value::Float(1.0), 9) < key(Value::Int(1), 2));
        assert_eq!(key(Value::Float(1.0), 2), key(Value::Int(1), 2));
    }
}
