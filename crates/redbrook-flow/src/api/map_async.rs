use std::sync::Arc;

use futures_util::FutureExt;
use redbrook_core::{Cause, Result};

use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::operators::map_async::calls::Calls;
use crate::operators::map_async::{Call, MapAsync};

impl<T: Data + Clone> Stream<T> {
    /// Replaces each record with the result of an async call, such as a look-up in a service. Calls overlap, and
    /// their results keep the order and the event times of the records.
    ///
    /// Each result is passed on exactly once, but after a crash or a stop a call may be made again. The calls are
    /// made by the task that has the record: for a source, one for each split or pattern. To spread them over the job's
    /// partitions, use [`KeyedStream::map_async`].
    pub fn map_async<U, E, F>(self, calls: Calls, call: impl Fn(T) -> F + Send + Sync + 'static) -> Stream<U>
    where
        F: Future<Output = Result<U, E>> + Send + 'static,
        U: Send + 'static,
        E: Into<Cause> + 'static,
    {
        if let Err(mistake) = calls.check() {
            self.refuse(mistake);
        }
        let attempt = Arc::new(call);
        let call: Call<T, U> = Arc::new(move |record| {
            let attempt = attempt.clone();
            async move { calls.make(move || attempt(record.clone())).await }.boxed()
        });
        self.then(Node::new("async", move || MapAsync::new(calls, call.clone())))
    }
}

impl<K: Key, T: Data + Clone> KeyedStream<K, T> {
    /// Like [`Stream::map_async`], in the task that owns the record's key, so that all of the job's workers share
    /// the calls. A key's results keep their order, though its calls overlap too.
    pub fn map_async<U, E, F>(self, calls: Calls, call: impl Fn(T) -> F + Send + Sync + 'static) -> Stream<U>
    where
        F: Future<Output = Result<U, E>> + Send + 'static,
        U: Send + 'static,
        E: Into<Cause> + 'static,
    {
        self.shuffled().prepare(|(_, record)| Some(record)).map_async(calls, call)
    }
}
