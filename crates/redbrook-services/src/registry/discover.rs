use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use tower::discover;

use super::{Change, Instance, View};

impl View {
    /// The view as a tower [`Discover`](discover::Discover), keyed by id, for `tower::balance` and its kin.
    ///
    /// It holds the instances that are healthy and have a weight above 0. `connect` makes the service for each, and
    /// again when its address changes or it is registered anew. `Balance` drops for good a service whose `poll_ready`
    /// fails, so make one that reconnects by itself.
    pub fn discover<S, F>(
        &self,
        mut connect: F,
    ) -> impl Stream<Item = Result<discover::Change<String, S>, Infallible>> + Send + Unpin + use<S, F>
    where
        S: Send,
        F: FnMut(&Instance) -> S + Send,
    {
        let mut connected = HashMap::<String, Arc<Instance>>::new();
        self.changes().filter_map(move |change| {
            let (instance, id) = (change.instance(), change.instance().id.clone());
            let change = if matches!(change, Change::Removed(_)) || !instance.takes_calls() {
                connected.remove(&id).map(|_| discover::Change::Remove(id))
            } else {
                let is_connected = connected
                    .insert(id.clone(), instance.clone())
                    .is_some_and(|old| old.is_reached_as(instance));
                (!is_connected).then(|| discover::Change::Insert(id, connect(instance)))
            };
            ready(change.map(Ok))
        })
    }
}
