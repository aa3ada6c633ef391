//! The ways to end a stage.

use redbrook_core::Result;

use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::event::Event;
use crate::graph::{Node, Role};
use crate::operators::exchange::{self, group_of, unpack};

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
        self.exchange(false, |event, scratch| group_of(&event.value.0, scratch))
    }
}

impl<T: Data> Stream<T> {
    /// Sends every record to one task.
    pub(crate) fn gather(self) -> Self {
        self.exchange(true, |_, _| Ok(0))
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
        keyed.exchange(false, |event, scratch| match &event.value.0 {
            Some((key,)) => group_of(key, scratch),
            None => group_of(&event.stamp, scratch),
        })
    }

    fn exchange(
        self,
        to_one_task: bool,
        key_group: impl Fn(&Event<T>, &mut Vec<u8>) -> Result<u8> + Copy + Send + Sync + 'static,
    ) -> Self {
        let send = Node::stateless("exchange", move |turn| exchange::send(turn, key_group));
        let repack = Box::new(move |bytes: &[u8], count| exchange::repack(bytes, count, key_group));
        self.then(send.assists().role(Role::Exchange { to_one_task, unpack: unpack::<T>, repack }))
    }
}
