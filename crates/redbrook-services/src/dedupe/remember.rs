use std::time::Duration;

use redbrook_core::Result;

use super::bloom::Filter;
use crate::script::check_duration;

/// How a [`Deduper`](super::Deduper) remembers ids.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Remember(Choice);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Choice {
    Set,
    Window(Duration),
    Bloom { window: Duration, capacity: u32, false_positives: f64 },
}

/// A choice that has been checked.
#[derive(Debug)]
pub(super) enum Memory {
    Set,
    Window(Duration),
    Bloom(Filter),
}

impl Remember {
    /// Exactly, in sets that grow until they are [cleared](super::Deduper::clear).
    pub fn forever() -> Self {
        Self(Choice::Set)
    }

    /// Exactly, for `window` after an id is marked. A duplicate does not make that longer.
    pub fn within(window: Duration) -> Self {
        Self(Choice::Window(window))
    }

    /// In a Bloom filter of fixed size, for between one and two `window`s. It never passes a duplicate, but takes some
    /// new ids for duplicates: a share of up to `false_positives` (from 1e-6 to 0.1), while at most `capacity` ids are
    /// marked in a window. Other settings make another filter, which starts empty.
    pub fn bloom(window: Duration, capacity: u32, false_positives: f64) -> Self {
        Self(Choice::Bloom { window, capacity, false_positives })
    }

    pub(super) fn check(self) -> Result<Memory> {
        let checked = |window| check_duration("the window", window);
        Ok(match self.0 {
            Choice::Set => Memory::Set,
            Choice::Window(window) => Memory::Window(checked(window)?),
            Choice::Bloom { window, capacity, false_positives } => {
                Memory::Bloom(Filter::new(checked(window)?, capacity, false_positives)?)
            }
        })
    }
}
