//! What an embedded store needs of the place where it keeps its bytes.

use std::fmt::Display;

use bytes::Bytes;
use redbrook_core::Result;
use redbrook_core::store::PAGE_ITEMS;

use super::catalog::{Catalog, Change};

/// Whether a call's changes, and those of earlier calls of its kind, must outlast a power cut by the time it returns.
/// Any change does once a later one does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durable {
    Now,
    Later,
}

/// Lets the calls of a store at its medium, one at a time.
pub(super) trait Backend: Display + Send + Sync + 'static {
    type Medium: Medium;

    fn run<R: Send + 'static>(
        &self,
        durable: Durable,
        work: impl FnOnce(&mut Self::Medium) -> Result<R> + Send + 'static,
    ) -> impl Future<Output = Result<R>> + Send;
}

/// A catalog, and the payloads that it lists.
pub(super) trait Medium {
    type Payload: Payload;

    /// For each task. Any more are dropped.
    const MAX_DEAD_LETTERS: u64;

    fn catalog(&self) -> &Catalog<Self::Payload>;

    /// Makes a payload of some parts, for the change that is applied next.
    fn stage(&mut self, parts: Vec<Bytes>, purpose: Purpose) -> Self::Payload;

    /// Makes a change whole, or fails and makes none of it.
    fn apply(&mut self, change: Change<Self::Payload>) -> Result<()>;

    fn load(&self, payload: &Self::Payload) -> Result<Bytes>;
}

/// Stands for some bytes that a medium holds.
pub(super) trait Payload {
    fn size(&self) -> usize;
}

/// What will become of a payload, by which a medium may choose what to keep at hand.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// Its parts are about to be posted.
    Outbox,
    /// It is about to be read.
    Inbox,
    /// It is seldom read.
    Keeping,
}

/// The first of `items`, up to the one that brings their size to `max_bytes`.
pub(super) fn page<T>(
    items: impl IntoIterator<Item = T>,
    max_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut room = Some(max_bytes);
    items.into_iter().take(PAGE_ITEMS).map_while(move |item| {
        room = room?.checked_sub(size(&item)).filter(|&left| left > 0);
        Some(item)
    })
}
