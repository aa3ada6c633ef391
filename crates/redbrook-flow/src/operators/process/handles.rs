//! Typed handles to a key's state. It is kept encoded, so reading gives a copy, and only writing changes it.

use std::borrow::Borrow;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;

use super::Context;
use crate::data::Data;
use crate::state::Entry;
use crate::ttl::Ttl;

/// Implements `Clone` and `Copy` without asking them of the type's parameters, as deriving would.
macro_rules! copyable {
    ($handle:ident<$($parameter:ident),+>) => {
        impl<$($parameter),+> Clone for $handle<$($parameter),+> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),+> Copy for $handle<$($parameter),+> {}
    };
}
pub(crate) use copyable;

pub(crate) struct Handle<V> {
    pub owner: u64,
    pub index: usize,
    pub ttl: Option<Ttl>,
    holds: PhantomData<fn(V) -> V>,
}

impl<V> Handle<V> {
    pub(crate) fn new(owner: u64, index: usize, ttl: Option<Ttl>) -> Self {
        Self { owner, index, ttl, holds: PhantomData }
    }
}

/// One value for each key. It is stored whole whenever it is set, so keep what grows in a list, map or set.
pub struct ValueState<V>(pub(crate) Handle<V>);

/// A list for each key. A commit writes only the items that were added or removed.
pub struct ListState<V>(pub(crate) Handle<V>);

/// A map from `N` to `V` for each key. A commit writes only the entries that changed.
///
/// Entries are told apart, and ordered, by the serialised bytes of `N`. That order is the same on every run.
pub struct MapState<N, V>(pub(crate) Handle<(N, V)>);

/// A set for each key. Its members are told apart, and ordered, as the entries of a [`MapState`] are.
pub struct SetState<V>(pub(crate) MapState<V, ()>);

copyable!(Handle<V>);
copyable!(ValueState<V>);
copyable!(ListState<V>);
copyable!(MapState<N, V>);
copyable!(SetState<V>);

impl<V: Data> ValueState<V> {
    /// The value, if there is one.
    pub fn get<K, U>(self, cx: &Context<'_, K, U>) -> Option<V> {
        cx.scope.get(self.0, &[])
    }

    /// Sets the value.
    pub fn set<K, U>(self, cx: &mut Context<'_, K, U>, value: &V) {
        cx.scope.set(self.0, Bytes::new(), value);
    }

    /// Changes the value, which starts as the default, and gives the result.
    pub fn update<K, U>(self, cx: &mut Context<'_, K, U>, change: impl FnOnce(&mut V)) -> V
    where
        V: Default,
    {
        let mut value = self.get(cx).unwrap_or_default();
        change(&mut value);
        self.set(cx, &value);
        value
    }

    /// Removes the value, and gives it.
    pub fn take<K, U>(self, cx: &mut Context<'_, K, U>) -> Option<V> {
        self.get(cx).inspect(|_| self.clear(cx))
    }

    /// Removes the value.
    pub fn clear<K, U>(self, cx: &mut Context<'_, K, U>) {
        cx.scope.clear(self.0);
    }
}

impl<V: Data> ListState<V> {
    /// Adds an item at the end.
    pub fn push<K, U>(self, cx: &mut Context<'_, K, U>, item: &V) {
        cx.scope.push(self.0, item);
    }

    /// Removes the oldest item, and gives it.
    pub fn pop_front<K, U>(self, cx: &mut Context<'_, K, U>) -> Option<V> {
        let name = cx.scope.entries(self.0).next()?.0.clone();
        cx.scope.get(self.0, &name).inspect(|_| _ = cx.scope.remove(self.0, name))
    }

    /// The items, oldest first. Each is decoded when it is reached, so either end is cheap to read.
    pub fn iter<K, U>(self, cx: &Context<'_, K, U>) -> impl DoubleEndedIterator<Item = V> {
        cx.scope.entries(self.0).filter_map(|(_, Entry(_, item))| cx.scope.decode(item))
    }

    /// The number of items.
    pub fn len<K, U>(self, cx: &Context<'_, K, U>) -> usize {
        cx.scope.len(self.0)
    }

    /// Whether there are no items.
    pub fn is_empty<K, U>(self, cx: &Context<'_, K, U>) -> bool {
        self.len(cx) == 0
    }

    /// Removes all items, and gives them.
    pub fn take<K, U>(self, cx: &mut Context<'_, K, U>) -> Vec<V> {
        let items = self.iter(cx).collect();
        self.clear(cx);
        items
    }

    /// Removes all items.
    pub fn clear<K, U>(self, cx: &mut Context<'_, K, U>) {
        cx.scope.clear(self.0);
    }
}

impl<N: Data, V: Data> MapState<N, V> {
    /// The value of an entry, if there is one.
    pub fn get<K, U, Q: Serialize + ?Sized>(self, cx: &Context<'_, K, U>, name: &Q) -> Option<V>
    where
        N: Borrow<Q>,
    {
        cx.scope.get(self.0, &cx.scope.encode(name)?)
    }

    /// Whether there is such an entry.
    pub fn contains<K, U, Q: Serialize + ?Sized>(self, cx: &Context<'_, K, U>, name: &Q) -> bool
    where
        N: Borrow<Q>,
    {
        cx.scope.encode(name).and_then(|name| cx.scope.collection(self.0)?.get(&name)).is_some()
    }

    /// Sets an entry, and says whether it is new.
    pub fn insert<K, U, Q: Serialize + ?Sized>(self, cx: &mut Context<'_, K, U>, name: &Q, value: &V) -> bool
    where
        N: Borrow<Q>,
    {
        cx.scope.encode(name).and_then(|name| cx.scope.set(self.0, name, value)) == Some(false)
    }

    /// Removes an entry, and gives its value.
    pub fn remove<K, U, Q: Serialize + ?Sized>(self, cx: &mut Context<'_, K, U>, name: &Q) -> Option<V>
    where
        N: Borrow<Q>,
    {
        let name = cx.scope.encode(name)?;
        cx.scope.get(self.0, &name).inspect(|_| _ = cx.scope.remove(self.0, name))
    }

    /// The entries.
    pub fn iter<K, U>(self, cx: &Context<'_, K, U>) -> impl Iterator<Item = (N, V)> {
        let entries = cx.scope.entries(self.0);
        entries.filter_map(|(name, Entry(_, value))| cx.scope.decode(name).zip(cx.scope.decode(value)))
    }

    /// The number of entries.
    pub fn len<K, U>(self, cx: &Context<'_, K, U>) -> usize {
        cx.scope.len(self.0)
    }

    /// Whether there are no entries.
    pub fn is_empty<K, U>(self, cx: &Context<'_, K, U>) -> bool {
        self.len(cx) == 0
    }

    /// Removes all entries.
    pub fn clear<K, U>(self, cx: &mut Context<'_, K, U>) {
        cx.scope.clear(self.0);
    }
}

impl<V: Data> SetState<V> {
    /// Adds a member, and says whether it is new. Either way its TTL starts again.
    pub fn insert<K, U, Q: Serialize + ?Sized>(self, cx: &mut Context<'_, K, U>, member: &Q) -> bool
    where
        V: Borrow<Q>,
    {
        self.0.insert(cx, member, &())
    }

    /// Whether it is a member.
    pub fn contains<K, U, Q: Serialize + ?Sized>(self, cx: &Context<'_, K, U>, member: &Q) -> bool
    where
        V: Borrow<Q>,
    {
        self.0.contains(cx, member)
    }

    /// Removes a member, and says whether it was one.
    pub fn remove<K, U, Q: Serialize + ?Sized>(self, cx: &mut Context<'_, K, U>, member: &Q) -> bool
    where
        V: Borrow<Q>,
    {
        self.0.remove(cx, member).is_some()
    }

    /// The members.
    pub fn iter<K, U>(self, cx: &Context<'_, K, U>) -> impl Iterator<Item = V> {
        self.0.iter(cx).map(|(member, ())| member)
    }

    /// The number of members.
    pub fn len<K, U>(self, cx: &Context<'_, K, U>) -> usize {
        self.0.len(cx)
    }

    /// Whether there are no members.
    pub fn is_empty<K, U>(self, cx: &Context<'_, K, U>) -> bool {
        self.0.is_empty(cx)
    }

    /// Removes all members.
    pub fn clear<K, U>(self, cx: &mut Context<'_, K, U>) {
        self.0.clear(cx);
    }
}
