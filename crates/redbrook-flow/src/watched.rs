use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// A value whose changes can be awaited. Tokio's `watch` wakes its waiters in a random order; this wakes them in
/// the order in which they came, so that a seed can reproduce a run.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    /// For reading, and for changes that no one waits for.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    /// Wakes the waiters only if `change` returns true.
    pub(crate) fn change_if(&self, change: impl FnOnce(&mut T) -> bool) -> bool {
        let has_changed = change(&mut self.lock());
        if has_changed {
            self.changed.notify_waiters();
        }
        has_changed
    }

    /// Ends at the first change after this call, even if it is first polled later.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(crate) async fn until(&self, is_met: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed();
            if is_met(&self.lock()) {
                return;
            }
            changed.await;
        }
    }
}
