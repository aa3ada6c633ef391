//! Windows: a result for each key and stretch of time.

mod combine;
mod merge;
mod tumbling;

use std::sync::Arc;

use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};
pub use tumbling::Tumbling;

use self::combine::{Combine, Partial};
use self::merge::Merge;
use crate::aggregate::{self, Aggregate};
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::ops::late::LateRoute;
use crate::stream::{KeyedStream, Stream};

/// The result of one window of one key. Its event time is 1 ms before `window_end`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// The key.
    pub key: K,
    /// The first instant in the window.
    pub window_start: Timestamp,
    /// The first instant after it.
    pub window_end: Timestamp,
    /// What the window made of its records.
    pub value: V,
}

/// A keyed stream cut into windows, waiting to be told what to make of each.
#[must_use = "windows do nothing until they are aggregated"]
pub struct WindowedStream<K, T> {
    keyed: KeyedStream<K, T>,
    windows: Tumbling,
    late: LateRoute<T>,
}

impl<K: Key, T: Serialize + Send + 'static> KeyedStream<K, T> {
    /// Cuts each key's records into windows of event time.
    pub fn window(self, windows: Tumbling) -> WindowedStream<K, T> {
        WindowedStream { keyed: self, windows, late: None }
    }
}

impl<K: Key, T: Serialize + Send + 'static> WindowedStream<K, T> {
    /// Hands late records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }

    /// Gives the aggregate of each window when the watermark reaches its end.
    pub fn aggregate<A: Aggregate<T>>(self, aggregate: A) -> Stream<Windowed<K, A::Output>> {
        let Self { keyed: KeyedStream { stream, key }, windows, late } = self;
        stream.require_event_time("a window");
        if let Err(mistake) = windows.check() {
            stream.refuse(mistake);
        }
        let aggregate = Arc::new(aggregate);
        let combine = {
            let aggregate = aggregate.clone();
            Node::new("combine", move || Combine::new(windows, key.clone(), aggregate.clone()))
        };
        let merge = Node::new("window", move || Merge::<K, T, A>::new(windows, aggregate.clone()));
        stream
            .without_late(late, move |time, watermark| windows.end_of(time) <= watermark)
            .then::<(K, Partial<A::Accumulator>)>(combine.assists())
            .shuffle()
            .then(merge.detail(windows))
    }

    /// Combines each window's records into one, two at a time and in any order.
    pub fn reduce(self, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Stream<Windowed<K, T>>
    where
        T: Data + Clone,
    {
        self.aggregate(aggregate::AtLeastOne(aggregate::reduce(combine)))
    }
}
