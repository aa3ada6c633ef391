//! What one call of a user's function can reach, whatever the types of its key and output.

use std::cell::OnceCell;

use bytes::Bytes;
use redbrook_core::{Error, Result, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handles::Handle;
use crate::data;
use crate::event::Event;
use crate::state::{Collection, Edit, Entry, KindId};
use crate::ttl::TimeDomain;

/// The occasion of a call.
#[derive(Clone)]
pub(super) struct Moment {
    /// The stamp and the watermark of whatever it emits.
    pub event: Event<()>,
    pub now: Timestamp,
    pub is_timed: bool,
    pub input_has_ended: bool,
    /// Whether it is for a processing-time timer that the end of input has brought forward.
    pub clock_has_stopped: bool,
}

pub(super) struct Scope<'a> {
    pub moment: Moment,
    pub owner: u64,
    pub state: Edit<'a>,
    /// A mistake that is not the record's, such as state that cannot be stored. It fails the job when the call
    /// returns, which spares the user a `Result` from every handle.
    pub fault: OnceCell<Error>,
}

pub(crate) fn read<V: DeserializeOwned>(stored: &[u8]) -> Result<V> {
    crate::codec::Decoder::plain(stored).decode().map_err(data::unreadable)
}

pub(super) fn write(value: &(impl Serialize + ?Sized)) -> Result<Bytes> {
    let mut bytes = Vec::new();
    data::append(value, &mut bytes)?;
    Ok(bytes.into_boxed_slice().into())
}

impl Scope<'_> {
    pub(super) fn or_fail<V>(&self, outcome: Result<V>) -> Option<V> {
        outcome.map_err(|fault| self.fault.set(fault)).ok()
    }

    /// What a handle stands for, if it is one of this step's.
    pub(super) fn index<V>(&self, handle: Handle<V>) -> Option<KindId> {
        let foreign = || Error::failed("it uses a handle of another step; declare each step's own");
        self.or_fail((handle.owner == self.owner).then_some(handle.index).ok_or_else(foreign))
    }

    pub(super) fn collection<V>(&self, handle: Handle<V>) -> Option<&Collection> {
        self.state.get(self.index(handle)?)
    }

    pub(super) fn len<V>(&self, handle: Handle<V>) -> usize {
        self.collection(handle).map_or(0, Collection::len)
    }

    pub(super) fn entries<V>(&self, handle: Handle<V>) -> impl DoubleEndedIterator<Item = (&Bytes, &Entry)> {
        self.collection(handle).into_iter().flat_map(Collection::named)
    }

    pub(super) fn decode<V: DeserializeOwned>(&self, stored: &[u8]) -> Option<V> {
        self.or_fail(read(stored))
    }

    pub(super) fn encode(&self, value: &(impl Serialize + ?Sized)) -> Option<Bytes> {
        self.or_fail(write(value))
    }

    pub(super) fn get<H, V: DeserializeOwned>(&self, handle: Handle<H>, name: &[u8]) -> Option<V> {
        let Entry(_, value) = self.collection(handle)?.get(name)?;
        self.decode(value)
    }

    /// Says whether it replaced an entry. A record that is out of order does not shorten that one's life.
    pub(super) fn set<H>(&mut self, handle: Handle<H>, name: Bytes, value: &impl Serialize) -> Option<bool> {
        let kind = self.index(handle)?;
        let expiry = self.expiry(handle).map(|expiry| {
            self.state.entry(kind, &name).and_then(|Entry(old, _)| *old).map_or(expiry, |old| old.max(expiry))
        });
        let entry = Entry(expiry, self.encode(value)?);
        Some(self.state.put(kind, name, Some(entry)))
    }

    pub(super) fn push<V: Serialize>(&mut self, handle: Handle<V>, value: &V) {
        if let (Some(kind), Some(value)) = (self.index(handle), self.encode(value)) {
            self.state.push(kind, &[], Entry(self.expiry(handle), value));
        }
    }

    /// Says whether there was an entry.
    pub(super) fn remove<H>(&mut self, handle: Handle<H>, name: Bytes) -> bool {
        self.index(handle).is_some_and(|kind| self.state.put(kind, name, None))
    }

    pub(super) fn clear<H>(&mut self, handle: Handle<H>) {
        if let Some(kind) = self.index(handle) {
            self.state.clear(kind);
        }
    }

    fn expiry<H>(&self, handle: Handle<H>) -> Option<Timestamp> {
        let Moment { event, now, .. } = &self.moment;
        handle.ttl.map(|ttl| match ttl.domain {
            TimeDomain::Event => event.stamp.time.max(event.watermark) + ttl.duration,
            TimeDomain::Processing => *now + ttl.duration,
        })
    }
}
