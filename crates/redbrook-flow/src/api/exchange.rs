//! The ways to end a stage.

use bytes::Bytes;
use redbrook_core::Result;

use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::event::Chunk;
use crate::graph::{Node, Role};
use crate::operators::exchange::{self, ByKey, ByOptionalKey, Route, ToOneTask};

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Each record with its key, in the task that owns the key.
    pub(crate) fn shuffled(self) -> Stream<(K, T)> {
        let Self { stream, key } = self;
        stream.prepare(move |record| Some((key(&record), record))).shuffle()
    }
}

/// Gives a record's key, or `None` if it is to match nothing.
pub(crate) type OptionalKey<K, T> = Box<dyn Fn(&T) -> Option<K> + Send + Sync>;

impl<K: Key, T: Data> Stream<(K, T)> {
    /// Sends each record to the task that owns its key. The next node starts a stage, and so all of its inputs
    /// must come from here.
    pub(crate) fn shuffle(self) -> Self {
        self.exchange::<ByKey>()
    }
}

impl<T: Data> Stream<T> {
    /// Sends every record to one task.
    pub(crate) fn gather(self) -> Self {
        self.exchange::<ToOneTask>()
    }

    /// Like [`shuffle`](Stream::shuffle), for records that may have no key. Those are dropped, or else spread over
    /// all tasks, so they must not be kept as state. The tuple keeps a key that serialises as null apart from none.
    pub(crate) fn shuffle_by<K: Key>(
        self,
        key: OptionalKey<K, T>,
        keeps_keyless: bool,
    ) -> Stream<(Option<(K,)>, T)> {
        let keyed = self.prepare(move |record| {
            let key = key(&record).map(|key| (key,));
            (keeps_keyless || key.is_some()).then_some((key, record))
        });
        keyed.exchange::<ByOptionalKey>()
    }

    fn exchange<R: Route<T>>(self) -> Self {
        self.exchange_with::<R>(exchange::receive::<T>)
    }

    /// `receive` decodes a batch.
    pub(super) fn exchange_with<R: Route<T>>(self, receive: fn(&Bytes) -> Result<Chunk>) -> Self {
        let role =
            Role::Exchange { to_one_task: R::TO_ONE_TASK, receive, regroup: exchange::regroup::<T, R> };
        self.then(Node::stateless("exchange", exchange::send::<T, R>).assists().role(role))
    }
}
