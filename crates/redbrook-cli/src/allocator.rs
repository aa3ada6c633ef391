//! Batches are made on one thread and freed on another, which the system's allocator does slowly.

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, in milliseconds. The bindings have no name for it.
const PURGE_DELAY: mi_option_t = 15;

/// By default freed memory is kept for a second, which adds a quarter to a busy job's peak. With much less than
/// this, commits spend their time on page faults.
#[allow(unsafe_code)]
pub(crate) fn give_memory_back_soon() {
    // SAFETY: it only stores a number, and no other thread has been started.
    unsafe { mi_option_set_default(PURGE_DELAY, 10) }
}
