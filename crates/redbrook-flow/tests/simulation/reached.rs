//! Counts the situations that the seeds are meant to reach, so that a change cannot quietly take them away.

use std::cell::RefCell;

/// What can befall a snapshot that is partly written.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Situation {
    /// Its owner has crashed, hung or stopped, and another takes the task.
    TakenOver,
    /// The reply to a commit of its blocks is lost, and the commit is repeated.
    Repeated,
    /// The primary is lost before such a commit is confirmed.
    FailedOver,
    /// Such a commit comes from an owner that has been replaced.
    Fenced,
}

thread_local! {
    static COUNTS: RefCell<[usize; Situation::ALL.len()]> = RefCell::default();
}

impl Situation {
    pub(crate) const ALL: [Self; 4] = [Self::TakenOver, Self::Repeated, Self::FailedOver, Self::Fenced];

    pub(crate) fn note_if(self, has_come: bool) {
        COUNTS.with_borrow_mut(|counts| counts[self as usize] += usize::from(has_come));
    }

    /// In this test.
    pub(crate) fn count(self) -> usize {
        COUNTS.with_borrow(|counts| counts[self as usize])
    }
}
