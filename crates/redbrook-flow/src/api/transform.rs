//! Steps that look at one record at a time.

use std::sync::Arc;

use redbrook_core::Cause;
use serde::Serialize;

use super::stream::Stream;
use crate::data::Data;
use crate::event::Event;
use crate::graph::Node;
use crate::operators::explode::{Explode, Function};

impl<T: Send + 'static> Stream<T> {
    /// Replaces each record.
    pub fn map<U: Send + 'static>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.then_each_turn("map", move |turn| {
            let events = turn.take(0).into_iter().map(|event| event.map(&f)).collect();
            turn.emit(0, events);
            Ok(())
        })
    }

    /// Like [`try_map`](Self::try_map), for a function that takes the record apart. With the cause of a rejection it
    /// gives what the dead letter is to show.
    pub fn map_or_reject<U: Send + 'static, R: Serialize, E: Into<Cause>>(
        self,
        f: impl Fn(T) -> Result<U, Box<(R, E)>> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then_each_turn("map", move |turn| {
            let inputs = turn.take(0);
            let mut events = Vec::with_capacity(inputs.len());
            for Event { stamp, watermark, value } in inputs {
                match f(value) {
                    Ok(value) => events.push(Event { stamp, watermark, value }),
                    Err(rejected) => {
                        let (record, cause) = *rejected;
                        turn.reject(stamp, &record, cause.into())?;
                    }
                }
            }
            turn.emit(0, events);
            Ok(())
        })
    }

    /// Keeps the records for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.then_each_turn("filter", move |turn| {
            let mut events = turn.take(0);
            events.retain(|event| keep(&event.value));
            turn.emit(0, events);
            Ok(())
        })
    }

    /// Replaces each record with a few others, which keep its event time. All that a batch gives goes into one commit, so
    /// where that can be much, use [`explode`](Self::explode).
    pub fn flat_map<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.expand("flat_map", f)
    }

    /// A [`flat_map`](Self::flat_map) that is part of the next step, and goes by its id.
    pub(crate) fn prepare<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        let prepared = self.expand("prepare", f);
        prepared.graph.lock().nodes[prepared.outlet.node].assists = true;
        prepared
    }

    pub(crate) fn expand<I>(
        self,
        kind: &'static str,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.then_each_turn(kind, move |turn| {
            let mut events = Vec::new();
            for Event { stamp, watermark, value } in turn.take(0) {
                events.extend(f(value).into_iter().map(|value| Event { stamp, watermark, value }));
            }
            turn.emit(0, events);
            Ok(())
        })
    }
}

impl<T: Data> Stream<T> {
    /// Like [`try_flat_map`](Self::try_flat_map), for a record that may give more than fits in memory or in a commit.
    /// Results are taken from the iterator only as fast as the job passes them on, and commits are made in between.
    ///
    /// For one record, `f` must give the same results in the same order each time. After a crash it is called again, and
    /// the results that were committed are passed over.
    ///
    /// ```
    /// # use std::convert::Infallible;
    /// # use redbrook_flow::{Items, Job};
    /// # let job = Job::new("seats");
    /// let seats = job.read(Items::new([(7_u32, 90_000_u32)]));
    /// seats.explode(|&(match_id, seats)| Ok::<_, Infallible>((0..seats).map(move |seat| (match_id, seat)))).discard();
    /// ```
    pub fn explode<I, E>(self, f: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Serialize + Send + 'static, IntoIter: Send + 'static>,
        E: Into<Cause>,
    {
        let function: Function<T, I::IntoIter> =
            Arc::new(move |record| f(record).map(I::into_iter).map_err(Into::into));
        self.then(Node::new("flat_map", move || Explode::new(function.clone())))
    }
}

/// The fallible forms. An error rejects the record, so they only borrow it: it may have to go to the dead letters.
impl<T: Serialize + Send + 'static> Stream<T> {
    /// Replaces each record, or rejects it.
    pub fn try_map<U, E>(self, f: impl Fn(&T) -> Result<U, E> + Send + Sync + 'static) -> Stream<U>
    where
        U: Send + 'static,
        E: Into<Cause>,
    {
        self.try_expand("map", move |record| f(record).map(Some))
    }

    /// Replaces each record with any number of others, or rejects it.
    pub fn try_flat_map<I, E>(self, f: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
        E: Into<Cause>,
    {
        self.try_expand("flat_map", f)
    }

    /// Keeps, drops or rejects each record.
    pub fn try_filter<E: Into<Cause>>(
        self,
        keep: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.try_retain("filter", move |record| keep(record))
    }

    /// Changes each record in place, or rejects it.
    pub fn try_update<E: Into<Cause>>(
        self,
        f: impl Fn(&mut T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.try_retain("update", move |record| f(record).map(|()| true))
    }

    fn try_expand<I, E>(
        self,
        kind: &'static str,
        f: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
        E: Into<Cause>,
    {
        self.then_each_turn(kind, move |turn| {
            let inputs = turn.take(0);
            let mut events = Vec::with_capacity(inputs.len());
            for event in &inputs {
                match f(&event.value) {
                    Ok(values) => events.extend(values.into_iter().map(|value| event.with(value))),
                    Err(cause) => turn.reject(event.stamp, &event.value, cause.into())?,
                }
            }
            turn.emit(0, events);
            Ok(())
        })
    }

    /// Changes, drops or rejects each record, as a step of this kind.
    #[doc(hidden)]
    pub fn try_retain<E: Into<Cause>>(
        self,
        kind: &'static str,
        keep: impl Fn(&mut T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.then_each_turn(kind, move |turn| {
            turn.pass_on(|event| keep(&mut event.value).map_err(Into::into))
        })
    }
}
