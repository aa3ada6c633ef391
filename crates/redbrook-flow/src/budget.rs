//! The bytes that a worker's buffers may hold.
//!
//! Each buffer, such as a task's read-ahead or its commits in flight, keeps an [`Account`]. An empty buffer may always
//! take one more item, so no stage ever waits for memory that another holds, and a record of any size gets through.
//! What gives way when memory is short is first the depth of the queues, and then the size of their items.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use redbrook_core::source::DEFAULT_BATCH_BYTES;

use crate::watched::Watched;

/// Smaller batches and commits would cost more than they save.
const SMALLEST_ITEM: usize = 16 << 10;
/// A reader holds what it has fetched, a batch as it was read, and the same decoded.
const BATCHES_PER_READER: usize = 4;

/// How many bytes a worker's buffers may hold: input that is read ahead, output that is not yet delivered, and records
/// that wait in async and rate-limit steps. The state of steps is not part of it.
///
/// Clones are one budget, which the jobs that are given it share.
///
/// ```
/// # use redbrook_flow::{Job, MemoryBudget};
/// let budget = MemoryBudget::new(256 << 20);
/// let (orders, refunds) = (Job::new("orders").memory(budget.clone()), Job::new("refunds").memory(budget));
/// ```
#[derive(Clone)]
pub struct MemoryBudget(Arc<Pool>);

struct Pool {
    limit: usize,
    used: AtomicUsize,
    /// The accounts that hold anything.
    holders: AtomicUsize,
}

impl MemoryBudget {
    /// 64 MiB.
    pub const DEFAULT: usize = 64 << 20;
    /// A job refuses to start with less than this, 1 MiB.
    pub const SMALLEST: usize = 1 << 20;

    /// A budget of so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Pool { limit: bytes, used: AtomicUsize::new(0), holders: AtomicUsize::new(0) }))
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.limit
    }

    /// How much of it the buffers hold now.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// The last quarter is left for the first items of buffers that are empty.
    fn is_short(&self) -> bool {
        self.used() >= self.bytes() / 4 * 3
    }

    /// The size that one item, such as a commit, should keep to just now.
    pub(crate) fn share(&self) -> usize {
        let holders = if self.is_short() { self.0.holders.load(Relaxed) } else { 0 };
        (self.bytes() / holders.max(8)).max(SMALLEST_ITEM)
    }

    /// The size of a source's batches, if so many readers are open. Together they get half of the budget.
    pub(crate) fn batch_bytes(&self, readers: usize) -> usize {
        (self.bytes() / 2 / BATCHES_PER_READER / readers.max(2)).clamp(SMALLEST_ITEM, DEFAULT_BATCH_BYTES)
    }

    pub(crate) fn account(&self) -> Account {
        Account(Arc::new(Ledger { budget: self.clone(), held: Watched::new(0) }))
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(Self::DEFAULT)
    }
}

impl From<usize> for MemoryBudget {
    fn from(bytes: usize) -> Self {
        Self::new(bytes)
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBudget").field("bytes", &self.bytes()).field("used", &self.used()).finish()
    }
}

/// What one buffer holds of a budget.
#[derive(Clone)]
pub(crate) struct Account(Arc<Ledger>);

struct Ledger {
    budget: MemoryBudget,
    held: Watched<usize>,
}

impl Account {
    /// Whether the buffer may take another item.
    pub(crate) fn has_room(&self) -> bool {
        *self.0.held.lock() == 0 || !self.0.budget.is_short()
    }

    /// Waits until it may. It looks again only when one of its own items leaves, which is bound to happen.
    pub(crate) async fn room(&self) {
        loop {
            let released = self.0.held.changed();
            if self.has_room() {
                return;
            }
            released.await;
        }
    }

    /// Counts an item until the charge is dropped. The memory is taken already, so this never refuses.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// The bytes of one item in a buffer.
#[must_use = "the bytes count only until the charge is dropped"]
pub(crate) struct Charge {
    account: Account,
    bytes: usize,
}

impl Charge {
    /// For an item that has grown or shrunk.
    pub(crate) fn set(&mut self, bytes: usize) {
        let (before, Ledger { budget, held }) = (std::mem::replace(&mut self.bytes, bytes), &*self.account.0);
        if before == bytes {
            return;
        }
        held.change_if(|held| {
            let was_empty = std::mem::replace(held, *held - before + bytes) == 0;
            // Atomics wrap, so these subtract where they should.
            budget.0.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
            budget.0.holders.fetch_add(usize::from(was_empty).wrapping_sub(usize::from(*held == 0)), Relaxed);
            bytes < before
        });
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MB: usize = 1 << 20;

    #[test]
    fn an_empty_buffer_has_room_whatever_the_others_hold() {
        let budget = MemoryBudget::new(8 * MB);
        let (first, second) = (budget.account(), budget.account());
        let small = second.charge(1);
        assert!(second.has_room());
        let large = first.charge(100 * MB);
        let mut room = Box::pin(second.room());
        assert!(!second.has_room() && (&mut room).now_or_never().is_none());
        drop(small);
        assert!(second.has_room() && room.now_or_never().is_some() && !first.has_room());
        drop(large);
        assert_eq!((budget.used(), budget.0.holders.load(Relaxed)), (0, 0));
    }

    #[test]
    fn items_shrink_only_while_memory_is_short() {
        let budget = MemoryBudget::default();
        let mut charges = Vec::from_iter((0..128).map(|_| budget.account().charge(1)));
        assert_eq!(budget.share(), 8 * MB);
        charges.iter_mut().for_each(|charge| charge.set(MB));
        assert_eq!(budget.share(), MB / 2);
    }
}
