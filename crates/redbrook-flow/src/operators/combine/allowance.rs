//! How many records may be combined before their accumulators are sent on. Those go into one commit, so where they grow
//! with their records, their size decides.

use serde::Serialize;

use crate::data;

const FEWEST_RECORDS: usize = 1 << 10;
/// However seldom the task commits.
const MOST_RECORDS: usize = 1 << 18;
/// Leaves room in a commit for records that are larger than those weighed.
const BYTES: usize = 750_000;
/// Weighing costs as much as sending, so it is done once in so many times, while the answer is steady.
const WEIGH_EVERY: usize = 16;

pub(crate) struct Allowance {
    records: usize,
    /// How many times it may be spent before the next weighing, or `None` if accumulators do not grow.
    unweighed: Option<usize>,
}

impl Allowance {
    pub(crate) fn new(accumulators_grow: bool) -> Self {
        let records = if accumulators_grow { FEWEST_RECORDS } else { MOST_RECORDS };
        Self { records, unweighed: accumulators_grow.then_some(0) }
    }

    /// Whether `accumulators`, which have so many `records`, must go now.
    pub(crate) fn is_spent(&mut self, records: usize, accumulators: impl Iterator<Item: Serialize>) -> bool {
        if records < self.records {
            return false;
        }
        match &mut self.unweighed {
            None => {}
            Some(left @ 1..) => *left -= 1,
            Some(left) => {
                // One that cannot be encoded is not sent: the shuffle rejects it.
                let bytes: usize = accumulators.flat_map(|it| data::encode(&it)).map(|it| it.len()).sum();
                let fitting = records.saturating_mul(BYTES) / bytes.max(1);
                let fitting = fitting.clamp(FEWEST_RECORDS, MOST_RECORDS);
                if fitting.abs_diff(self.records) <= fitting / 4 {
                    *left = WEIGH_EVERY - 1;
                }
                self.records = fitting;
            }
        }
        true
    }
}
