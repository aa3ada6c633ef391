//! Where a job keeps its positions, its state and the batches on their way between its tasks.
//!
//! A [`Store`] has two jobs: it is the [log](TaskLog) of each task, and the means of [coordination](Coordination)
//! among workers.

mod coordination;
mod format1;
mod log;

use std::sync::Arc;

pub use self::coordination::{Coordination, Lease, Token};
#[doc(hidden)]
pub use self::format1::{Field, Format1, Page};
pub use self::log::{
    Batch, BatchId, Blob, Commit, Consumed, Head, Inbox, LetterId, PAGE_BYTES, PAGE_ITEMS, Posted, TaskLog,
};

/// Where jobs are kept. It is both of its parts at once, since a commit checks a lease in the same atomic step.
///
/// Three rules hold for every method of those parts:
///
/// - It is atomic, and safe to repeat. After an [`Unavailable`](crate::ErrorKind::Unavailable) error it may or
///   may not have happened, and the job calls it again with the same arguments.
/// - Unless it says otherwise, it returns only once its effect is durable, even when it was a repeat. A store whose
///   crashes end the worker too, and lose only its latest writes, need wait only where the world outside may act on the
///   answer: in `commit`, `acquire`, `swap_manifest` and `remove_dead_letters`.
/// - Given a task that does not exist, it makes nothing and fails with [`Damaged`](crate::ErrorKind::Damaged).
///   Given a [`Lease`] whose token is not the stored one, it changes nothing and fails with
///   [`Fenced`](crate::ErrorKind::Fenced). A lease that has run out is good until another takes the task.
pub trait Store: TaskLog + Coordination {
    /// What it is, for messages. It holds no password.
    fn name(&self) -> String;

    /// Who can see what it holds.
    fn reach(&self) -> Reach;

    /// Whether what it holds outlives this process.
    fn is_lasting(&self) -> bool {
        self.reach() != Reach::Process
    }

    /// The way to what format 1 stored, if the store may hold any of it.
    #[doc(hidden)]
    fn format1(&self) -> Option<&dyn Format1> {
        None
    }
}

/// A store, or one that is already shared.
pub trait IntoStore {
    /// The store, shared.
    fn into_store(self) -> Arc<dyn Store>;
}

impl<S: Store> IntoStore for S {
    fn into_store(self) -> Arc<dyn Store> {
        Arc::new(self)
    }
}

impl IntoStore for Arc<dyn Store> {
    fn into_store(self) -> Arc<dyn Store> {
        self
    }
}

/// Who can see what a store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This process, until it exits.
    Process,
    /// One process at a time, across restarts.
    Disk,
    /// Workers on any machine.
    Network,
}
