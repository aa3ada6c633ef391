//! A regular expression that many threads use at once.
//!
//! Threads that share a [`Regex`] take its scratch space under a lock, and allocate for the groups of each match. So each
//! thread gets a copy, which shares only the compiled program.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use regex::{CaptureLocations, Regex};

thread_local! {
    /// By the address of the original, which the `Weak` keeps from being used again.
    static COPIES: RefCell<foldhash::HashMap<*const Regex, (Weak<Regex>, Matcher)>> = RefCell::default();
}

pub(super) struct Matcher {
    pub(super) regex: Regex,
    pub(super) groups: CaptureLocations,
}

impl Matcher {
    pub(super) fn new(regex: Regex) -> Self {
        Self { groups: regex.capture_locations(), regex }
    }

    /// Calls `f` with this thread's copy of `shared`.
    #[inline]
    pub(super) fn with_copy<T>(shared: &Arc<Regex>, f: impl FnOnce(&mut Self) -> T) -> T {
        COPIES.with_borrow_mut(|copies| {
            if let Some((_, copy)) = copies.get_mut(&Arc::as_ptr(shared)) {
                return f(copy);
            }
            copies.retain(|_, (original, _)| original.strong_count() > 0);
            let copy = (Arc::downgrade(shared), Self::new(Regex::clone(shared)));
            f(&mut copies.entry(Arc::as_ptr(shared)).or_insert(copy).1)
        })
    }
}
