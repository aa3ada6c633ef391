//! The shuffle: packs records into a buffer for each task of the next stage, and unpacks them there.

use redbrook_core::{Result, Timestamp};
use serde::Deserialize;

use crate::data::{self, Data, Key};
use crate::event::{Chunk, Event, Stamp};
use crate::graph::{Node, Role};
use crate::stream::Stream;

impl<K: Key, T: Data> Stream<(K, T)> {
    /// Sends each record to the task that owns its key. The next node starts a stage, and so all of its inputs
    /// must come from here.
    pub(crate) fn shuffle(self) -> Self {
        self.exchange(false, |(key, _), scratch| {
            scratch.clear();
            data::append(key, scratch)?;
            Ok(data::key_group(scratch))
        })
    }
}

impl<T: Data> Stream<T> {
    /// Sends every record to one task.
    pub(crate) fn gather(self) -> Self {
        self.exchange(true, |_, _| Ok(0))
    }

    fn exchange(
        self,
        to_one_task: bool,
        key_group: impl Fn(&T, &mut Vec<u8>) -> Result<u8> + Send + Sync + 'static,
    ) -> Self {
        let pack = Node::stateless("exchange", move |turn| {
            let mut scratch = Vec::new();
            let mut unsendable = Vec::new();
            let events = turn.take::<T>(0);
            let channel = turn.task.outgoing.channel(turn.node);
            channel.frontier = turn.requests.frontier;
            for event in &events {
                let packed = (event.stamp, event.watermark.as_micros(), &event.value);
                let sent = key_group(&event.value, &mut scratch)
                    .and_then(|group| channel.push(group, |out| data::append(&packed, out)));
                unsendable.extend(sent.err().map(|cause| (event, cause)));
            }
            unsendable
                .into_iter()
                .try_for_each(|(event, cause)| turn.reject(event.stamp, &event.value, cause))
        });
        self.then(pack.assists().role(Role::Exchange { to_one_task, unpack: unpack::<T> }))
    }
}

fn unpack<T: Data>(bytes: &[u8], count: usize) -> Result<Chunk> {
    let mut packed = rmp_serde::Deserializer::from_read_ref(bytes);
    let mut events = Vec::with_capacity(count.min(bytes.len()));
    for _ in 0..count {
        let (stamp, watermark, value) =
            <(Stamp, i64, T)>::deserialize(&mut packed).map_err(data::unreadable)?;
        events.push(Event { stamp, watermark: Timestamp::from_micros(watermark), value });
    }
    Ok(Chunk::new(events))
}
