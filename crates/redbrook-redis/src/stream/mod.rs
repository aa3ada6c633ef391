//! Streams as sources and sinks.

mod format;
mod sink;
mod source;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use format::{FieldsDecoder, FieldsEncoder, FieldsWriter, Payload, SerdeFields};
use redbrook_core::{Error, Json, Result};
pub use source::{Start, StreamPosition, StreamReader};

pub use crate::entries::{EntryId, Fields};
use crate::keys::{self, Destination};
use crate::server::Server;

/// As many as a cluster has slots.
const MOST_PARTITIONS: usize = 16_384;

/// A stream of `T`s in the format `F`: an exactly-once [`Source`](redbrook_core::Source) and an exactly-once
/// [`Sink`](redbrook_core::Sink). Made by [`Redis::stream`](crate::Redis::stream).
///
/// ```
/// # use redbrook_redis::{Redis, stream::Start};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Order { shop: String }
/// let redis = Redis::new("redis://localhost")?;
/// let source = redis.stream("orders").json::<Order>().start(Start::End);
/// let sink = redis.stream("checked").json().partitions(4).by(|order: &Order| order.shop.clone());
/// # Ok::<(), redbrook_core::Error>(())
/// ```
///
/// An option for reading on a sink, or one for writing on a source, is refused when the job starts.
#[must_use = "a stream does nothing until a job reads or writes it"]
pub struct Stream<T = (), F = ()> {
    options: Options,
    format: Arc<F>,
    hash_of_key: Option<HashOfKey<T>>,
}

type HashOfKey<T> = Arc<dyn Fn(&T) -> u32 + Send + Sync>;

#[derive(Clone, Debug)]
struct Options {
    server: Arc<Server>,
    key: String,
    partitions: Option<usize>,
    start: Option<Start>,
    allow_gaps: bool,
    max_record_size: Option<usize>,
    max_len: Option<u64>,
    max_age: Option<Duration>,
    destinations: OnceLock<Vec<Destination>>,
    has_group: bool,
    lag_warning: OnceLock<()>,
}

impl Stream {
    pub(crate) fn new(server: Arc<Server>, key: String) -> Self {
        let (partitions, start, allow_gaps, max_len, max_age, destinations, lag_warning) = Default::default();
        let options = Options {
            server,
            key,
            partitions,
            start,
            allow_gaps,
            max_record_size: None,
            max_len,
            max_age,
            destinations,
            has_group: true,
            lag_warning,
        };
        Self { options, format: Arc::new(()), hash_of_key: None }
    }

    /// Each entry holds a record as JSON, in the field `data`.
    pub fn json<T>(self) -> Stream<T, Payload<Json>> {
        self.payload(Json)
    }

    /// Each entry holds a record in the field `data`, as a [`Decoder`](redbrook_core::Decoder) reads it or an
    /// [`Encoder`](redbrook_core::Encoder) writes it.
    pub fn payload<T, C>(self, codec: C) -> Stream<T, Payload<C>> {
        self.fields_with(Payload::new("data".into(), Arc::new(codec)))
    }

    /// An entry's fields are those of a struct or a map; see [`SerdeFields`].
    pub fn fields<T>(self) -> Stream<T, SerdeFields> {
        self.fields_with(SerdeFields)
    }

    /// A [`FieldsDecoder`] reads an entry's fields, or a [`FieldsEncoder`] writes them.
    pub fn fields_with<T, F>(self, format: F) -> Stream<T, F> {
        Stream { options: self.options, format: Arc::new(format), hash_of_key: None }
    }
}

impl<T, C> Stream<T, Payload<C>> {
    /// The field that holds the record, in place of `data`.
    pub fn field(self, name: impl Into<String>) -> Self {
        Self { format: Arc::new(self.format.renamed(name.into())), ..self }
    }
}

impl<T, F> Stream<T, F> {
    /// Stands for the streams `key:0` to `key:count-1`. A sink needs [`by`](Self::by) too.
    pub fn partitions(mut self, count: usize) -> Self {
        self.options.partitions = Some(count);
        self.options.destinations.take();
        self
    }

    /// Where a job's first run starts to read. Default: the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Warns and reads on when entries were removed before the job read them. By default the job fails.
    pub fn allow_gaps(mut self) -> Self {
        self.options.allow_gaps = true;
        self
    }

    /// Reads without the consumer group that shows a job's lag, and so writes nothing to the server.
    #[doc(hidden)]
    pub fn without_group(mut self) -> Self {
        self.options.has_group = false;
        self
    }

    /// The size, in bytes, past which an entry is rejected. The default is 4 MiB.
    pub fn max_record_size(mut self, bytes: usize) -> Self {
        self.options.max_record_size = Some(bytes);
        self
    }

    /// After each write, removes the oldest entries beyond this many in the stream, whether or not they were read.
    pub fn max_len(mut self, entries: u64) -> Self {
        self.options.max_len = Some(entries);
        self
    }

    /// After each write, removes the entries that are older than this, whether or not they were read.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.options.max_age = Some(age);
        self
    }

    /// The key of a record, whose CRC-32 modulo the number of [`partitions`](Self::partitions) is its partition.
    pub fn by<K: AsRef<[u8]>>(mut self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self
    where
        F: FieldsEncoder<T>,
    {
        self.hash_of_key = Some(Arc::new(move |record| crc32fast::hash(key(record).as_ref())));
        self
    }
}

impl Options {
    fn name(&self) -> String {
        match self.partitions {
            Some(count) => format!("stream {} ({count} partitions)", self.key),
            None => format!("stream {}", self.key),
        }
    }

    fn keys(&self) -> Vec<String> {
        keys::partitions(&self.key, self.partitions.map(|count| count.clamp(1, MOST_PARTITIONS)))
    }

    /// Refuses what is wrong on either side, and the first of one side's `problems` that holds.
    fn check<const N: usize>(&self, problems: [(bool, &str); N]) -> Result<()> {
        self.server.keys().check()?;
        let refuse = |problem: &str| Err(Error::invalid(problem).at(format!("stream {}", self.key)));
        if self.partitions.is_some_and(|count| !(1..=MOST_PARTITIONS).contains(&count)) {
            return refuse(&format!("partitions must be from 1 to {MOST_PARTITIONS}"));
        }
        problems.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, problem)| refuse(problem))
    }
}

impl<T, F> Clone for Stream<T, F> {
    fn clone(&self) -> Self {
        let Self { options, format, hash_of_key } = self;
        Self { options: options.clone(), format: Arc::clone(format), hash_of_key: hash_of_key.clone() }
    }
}

impl<T, F> fmt::Debug for Stream<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.options).finish()
    }
}
