use std::time::Duration;

use super::late::LateRoute;
use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::operators::dedupe::Exact;
use crate::operators::dedupe::bloom::{self, Bloom, Filters, Hashed};

/// The options of [`KeyedStream::dedupe_with`].
#[must_use]
pub struct Dedupe<T> {
    within: Duration,
    bloom: Option<Bloom>,
    late: LateRoute<T>,
}

impl<T> Dedupe<T> {
    /// An exact dedupe, which remembers each key for `within` of event time.
    pub fn within(within: Duration) -> Self {
        Self { within, bloom: None, late: None }
    }

    /// Remembers keys in Bloom filters, at a few bytes each. It still never keeps two records of a key that are
    /// less than `within` apart. But it may drop one that comes up to twice `within` after the last, and now and
    /// then one whose key is new.
    pub fn bloom(self, bloom: Bloom) -> Self {
        Self { bloom: Some(bloom), ..self }
    }

    /// Hands late records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Drops each record whose event time is below that of its key's last kept record plus `within`. It goes by
    /// source order, and passes records on at once. One whose time is below the watermark is late.
    pub fn dedupe(self, within: Duration) -> Stream<T> {
        self.dedupe_with(Dedupe::within(within))
    }

    /// Like [`dedupe`](Self::dedupe), with every option.
    pub fn dedupe_with(self, options: Dedupe<T>) -> Stream<T> {
        let (Self { stream, key }, Dedupe { within, bloom, late }) = (self, options);
        stream.require_event_time("a dedupe");
        if within < Duration::from_micros(1) {
            stream.refuse(format!("a dedupe is within {within:?}; it must be at least 1µs"));
        }
        let on_time = Self { stream: stream.without_late(late, |_, _| true), key };
        match bloom {
            Some(bloom) => on_time.dedupe_by_bloom(bloom, within),
            None => {
                let node = Node::new("dedupe", move || Exact::<K, T>::new(within))
                    .detail(format!("within {within:?}"));
                on_time.shuffled().then(node.in_source_order())
            }
        }
    }

    fn dedupe_by_bloom(self, bloom: Bloom, within: Duration) -> Stream<T> {
        let Self { stream, key } = self;
        if let Err(mistake) = bloom.check() {
            stream.refuse(mistake);
        }
        let (blocks, hashes) = bloom.blocks_and_hashes();
        let hash = Node::stateless("hash", move |turn| bloom::hash(turn, &*key, blocks));
        let detail = format!("within {within:?}, {blocks} blocks, {hashes} hashes");
        let node = Node::new("dedupe", move || Filters::<T>::new(within, hashes)).detail(detail);
        stream.then::<Hashed<T>>(hash.assists()).shuffle().then(node.in_source_order())
    }
}
