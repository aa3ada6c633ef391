use std::ops::{AddAssign, Sub};

use serde::{Deserialize, Serialize};

/// Numbers of records. Only committed work counts, so a crash adds nothing to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Taken from sources, the unreadable ones too.
    pub read: u64,
    /// Accepted by sinks.
    pub written: u64,
    /// Too late for their step.
    pub late: u64,
    /// Could not be read, evaluated or written.
    pub rejected: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.late += other.late;
        self.rejected += other.rejected;
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            read: self.read.saturating_sub(earlier.read),
            written: self.written.saturating_sub(earlier.written),
            late: self.late.saturating_sub(earlier.late),
            rejected: self.rejected.saturating_sub(earlier.rejected),
        }
    }
}
