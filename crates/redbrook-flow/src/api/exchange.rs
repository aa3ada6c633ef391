//! The ways to end a stage.

use bytes::Bytes;
use redbrook_core::Result;

use super::stream::{KeyedStream, Stream};
use crate::codec::CodecError;
use crate::data::{Data, Key};
use crate::event::{Chunk, Event};
use crate::graph::{Node, Role};
use crate::operators::exchange::{self, ByKey, ByOptionalKey, Lanes, Route, ToOneTask};

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Each record with its key, in the task that owns the key.
    pub(crate) fn shuffled(self) -> Stream<(K, T)> {
        let Self { stream, key } = self;
        stream.exchange::<_, ByKey>(exchange::receive::<(K, T)>, move |event, lanes| {
            lanes.add_by_key(event, &key(&event.value), &event.value)
        })
    }
}

type Receive = fn(&Bytes) -> Result<Chunk>;

/// Gives a record's key, or `None` if it is to match nothing.
pub(crate) type OptionalKey<K, T> = Box<dyn Fn(&T) -> Option<K> + Send + Sync>;

impl<K: Key, T: Data> Stream<(K, T)> {
    /// Sends each record to the task that owns its key. The next node starts a stage, and so all of its inputs
    /// must come from here.
    pub(crate) fn shuffle(self) -> Self {
        self.exchange::<_, ByKey>(exchange::receive::<(K, T)>, ByKey::add)
    }
}

impl<T: Data> Stream<T> {
    /// Sends every record to one task.
    pub(crate) fn gather(self) -> Self {
        self.gather_with(exchange::receive::<T>)
    }

    /// `receive` decodes a batch.
    pub(super) fn gather_with(self, receive: Receive) -> Self {
        self.exchange::<_, ToOneTask>(receive, ToOneTask::add)
    }

    /// Like [`shuffle`](Stream::shuffle), for records that may have no key. Those are dropped, or else spread over
    /// all tasks, so they must not be kept as state. The tuple keeps a key that serialises as null apart from none.
    pub(crate) fn shuffle_by<K: Key>(
        self,
        key: OptionalKey<K, T>,
        keeps_keyless: bool,
    ) -> Stream<(Option<(K,)>, T)> {
        let receive = exchange::receive::<(Option<(K,)>, T)>;
        self.exchange::<_, ByOptionalKey>(receive, move |event, lanes| match key(&event.value) {
            None if !keeps_keyless => Ok(()),
            key => lanes.add_by_optional_key(event, key.as_ref(), &event.value),
        })
    }

    /// `add` sends a record as a `U`, and where `R` would.
    fn exchange<U: Data, R: Route<U>>(
        self,
        receive: Receive,
        add: impl Fn(&Event<T>, &mut Lanes<'_>) -> Result<(), CodecError> + Send + Sync + 'static,
    ) -> Stream<U> {
        let role =
            Role::Exchange { to_one_task: R::TO_ONE_TASK, receive, regroup: exchange::regroup::<U, R> };
        self.then(Node::stateless("exchange", move |turn| exchange::send(turn, &add)).assists().role(role))
    }
}
