//! Lists as sources and sinks.

mod sink;
mod source;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use redbrook_core::{Error, Json, Result};
pub use source::ListReader;

use crate::keys::Destination;
use crate::server::Server;

/// A list of `T`s, each encoded by `C`: an exactly-once [`Source`](redbrook_core::Source) and an exactly-once
/// [`Sink`](redbrook_core::Sink). Made by [`Redis::list`](crate::Redis::list).
///
/// A source takes the items out of the list, so jobs that read the same one share its items.
///
/// ```
/// # let redis = redbrook_redis::Redis::new("redis://localhost")?;
/// let source = redis.list("tasks").json::<u64>();
/// let sink = redis.list("latest").json::<u64>().newest_first().max_len(100);
/// # Ok::<(), redbrook_core::Error>(())
/// ```
#[must_use = "a list does nothing until a job reads or writes it"]
pub struct List<T = (), C = ()> {
    options: Options,
    codec: Arc<C>,
    items: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug)]
struct Options {
    server: Arc<Server>,
    list: Destination,
    is_newest_first: bool,
    max_len: Option<u32>,
    max_record_size: Option<usize>,
}

impl List {
    pub(crate) fn new(server: Arc<Server>, key: String) -> Self {
        let options = Options {
            server,
            list: Destination::new(key),
            is_newest_first: false,
            max_len: None,
            max_record_size: None,
        };
        Self { options, codec: Arc::new(()), items: PhantomData }
    }

    /// Each item is a record as JSON.
    pub fn json<T>(self) -> List<T, Json> {
        self.payload(Json)
    }

    /// Each item is a record as a [`Decoder`](redbrook_core::Decoder) reads it or an
    /// [`Encoder`](redbrook_core::Encoder) writes it.
    pub fn payload<T, C>(self, codec: C) -> List<T, C> {
        List { options: self.options, codec: Arc::new(codec), items: PhantomData }
    }
}

impl<T, C> List<T, C> {
    /// For a list that grows by `LPUSH`. By default it grows by `RPUSH`. A source reads the oldest item first either way.
    pub fn newest_first(mut self) -> Self {
        self.options.is_newest_first = true;
        self
    }

    /// The size, in bytes, past which an item is rejected. The default is 4 MiB.
    pub fn max_record_size(mut self, bytes: usize) -> Self {
        self.options.max_record_size = Some(bytes);
        self
    }

    /// After each write, removes the oldest items beyond this many.
    pub fn max_len(mut self, items: u32) -> Self {
        self.options.max_len = Some(items);
        self
    }
}

impl Options {
    fn name(&self) -> String {
        format!("list {}", self.list.key)
    }

    fn refuse_if(&self, holds: bool, problem: &str) -> Result<()> {
        if holds { Err(Error::invalid(problem).at(self.name())) } else { Ok(()) }
    }
}

impl<T, C> Clone for List<T, C> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), codec: Arc::clone(&self.codec), items: PhantomData }
    }
}

impl<T, C> fmt::Debug for List<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("List").field(&self.options).finish()
    }
}
