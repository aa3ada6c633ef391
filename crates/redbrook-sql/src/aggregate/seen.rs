//! The different values of a group whose records are never taken back. Most are ids, so ints take the least room.

use foldhash::HashSet;
use redbrook_flow::aggregate::Parts;
use serde::{Deserialize, Serialize, Serializer};

use crate::value::{Key, Value};

/// So many ints are searched in turn, and stored whole.
const FEW: usize = 16;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Listed")]
pub(super) enum Seen {
    /// One that was decoded may be longer than `FEW`, since most are only merged into another.
    Few(Vec<i64>),
    Many(Box<Many>),
}

type Listed = (Vec<i64>, Vec<Key>);

#[derive(Debug, Default)]
pub(super) struct Many {
    ints: HashSet<i64>,
    others: HashSet<Key>,
    /// Those that `parts` has not given out, or `None` if that is all.
    unsaved: Option<Listed>,
}

impl Seen {
    #[inline]
    pub(super) fn add(&mut self, value: &Value) {
        match value.to_i64() {
            Some(int) => self.add_int(int),
            None => self.many().add_other(Key::of(value)),
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        match other {
            Self::Few(ints) => ints.iter().for_each(|int| self.add_int(*int)),
            Self::Many(other) => {
                other.ints.iter().for_each(|int| self.add_int(*int));
                other.others.iter().for_each(|key| self.many().add_other(key.clone()));
            }
        }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        match self {
            Self::Few(ints) => ints.len(),
            Self::Many(many) => many.ints.len() + many.others.len(),
        }
    }

    pub(super) fn parts(&mut self) -> Parts<Self> {
        if matches!(self, Self::Few(ints) if ints.len() <= FEW) {
            return Parts { head: self.clone(), growth: None };
        }
        let Many { ints, others, unsaved } = self.many();
        let all = || (ints.iter().copied().collect(), others.iter().cloned().collect());
        let growth = Self::from(unsaved.replace(Listed::default()).unwrap_or_else(all));
        Parts { head: Self::default(), growth: (growth.count() > 0).then_some(growth) }
    }

    #[inline]
    fn add_int(&mut self, int: i64) {
        match self {
            Self::Few(ints) if ints.len() <= FEW && ints.contains(&int) => {}
            Self::Few(ints) if ints.len() < FEW => ints.push(int),
            _ => {
                let many = self.many();
                if let (true, Some((unsaved, _))) = (many.ints.insert(int), &mut many.unsaved) {
                    unsaved.push(int);
                }
            }
        }
    }

    #[inline]
    fn many(&mut self) -> &mut Many {
        if let Self::Few(ints) = self {
            *self = Self::Many(Box::new(Many { ints: ints.drain(..).collect(), ..Many::default() }));
        }
        let Self::Many(many) = self else { unreachable!("it has just been made so") };
        many
    }
}

impl Many {
    fn add_other(&mut self, key: Key) {
        if let (true, Some((_, unsaved))) = (self.others.insert(key.clone()), &mut self.unsaved) {
            unsaved.push(key);
        }
    }
}

impl Default for Seen {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

/// Nothing of a copy has been stored.
impl Clone for Many {
    fn clone(&self) -> Self {
        Self { ints: self.ints.clone(), others: self.others.clone(), unsaved: None }
    }
}

impl From<Listed> for Seen {
    #[inline]
    fn from((ints, others): Listed) -> Self {
        let mut seen = Self::Few(ints);
        if !others.is_empty() {
            seen.many().others.extend(others);
        }
        seen
    }
}

impl Serialize for Seen {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Few(ints) => (ints, <&[Key]>::default()).serialize(serializer),
            Self::Many(many) => (&many.ints, &many.others).serialize(serializer),
        }
    }
}
