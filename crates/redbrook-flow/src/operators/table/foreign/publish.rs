//! The half of a foreign-key join that has the right rows, and knows which left rows name each.

use std::marker::PhantomData;
use std::ops::Bound::{Excluded, Unbounded};

use serde::{Deserialize, Serialize};

use super::resolve::News;
use crate::data::{self, Data, Key};
use crate::operators::table::rule::{Results, Rule};
use crate::operators::table::update::Update;
use crate::state::{self, Sorted, Values};

#[derive(Serialize, Deserialize)]
pub(crate) enum Request<K, R> {
    Update(Update<R>),
    Subscribe(K),
    Unsubscribe(K),
    /// What is left of an update: to tell the subscribers that follow this one.
    TellAfter(K),
}

pub(crate) struct Publish<F, K, L, R> {
    rows: Values<F, R>,
    subscribers: Sorted<F, K, ()>,
    left: PhantomData<fn() -> L>,
}

impl<F: Key, K: Key, L, R: Data + Clone> Publish<F, K, L, R> {
    pub(crate) fn new() -> Self {
        Self { rows: Values::default(), subscribers: Sorted::default(), left: PhantomData }
    }

    fn answer(&self, key: &F) -> News<L, F, R> {
        News::Right(key.clone(), Update::of(self.rows.get(key).cloned()))
    }

    fn tell(
        &self,
        key: &F,
        after: Option<K>,
        results: &mut Results<(K, News<L, F, R>)>,
    ) -> Option<Request<K, R>> {
        let subscribers = self.subscribers.of(key)?.range((after.map_or(Unbounded, Excluded), Unbounded));
        let size = data::size_of(&self.rows.get(key));
        for (subscriber, ()) in subscribers {
            results.push_copy((subscriber.clone(), self.answer(key)), size);
            if results.quota.is_spent() {
                return Some(Request::TellAfter(subscriber.clone()));
            }
        }
        None
    }
}

impl<F: Key, K: Key, L: Data, R: Data + Clone> Rule for Publish<F, K, L, R> {
    type Key = F;
    type Input = Request<K, R>;
    type Output = (K, News<L, F, R>);

    fn apply(
        &mut self,
        key: &F,
        request: Self::Input,
        results: &mut Results<Self::Output>,
    ) -> Option<Self::Input> {
        match request {
            Request::Update(update) => {
                return update.changes(&mut self.rows, key).then(|| self.tell(key, None, results))?;
            }
            Request::TellAfter(told) => return self.tell(key, Some(told), results),
            Request::Subscribe(subscriber) => {
                self.subscribers.insert(key.clone(), subscriber.clone(), ());
                results.push_copy((subscriber, self.answer(key)), data::size_of(&self.rows.get(key)));
            }
            Request::Unsubscribe(subscriber) => {
                self.subscribers.remove(key, &subscriber);
                results.push((subscriber, News::Unsubscribed(key.clone())));
            }
        }
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![self.rows.table(), &mut self.subscribers]
    }

    fn clear_some(&mut self) -> bool {
        self.rows.clear_some() && self.subscribers.clear_some()
    }
}
