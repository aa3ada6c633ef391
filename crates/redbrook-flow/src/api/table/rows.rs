use super::{Table, rule_node};
use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::operators::table::replacement::Replacement;
use crate::operators::table::rows::{Change, EXPOSED, Exposed};
use crate::operators::table::upserts::Upserts;
use crate::state::Values;

impl<K: Key, V: Data + Clone> Table<K, V> {
    /// A record for each insert, update and delete, with the time of the record that caused it.
    pub fn into_stream(self) -> Stream<Change<K, V>> {
        self.into_changes(|key, replacement| [Change::of(key, replacement)])
    }

    /// What `view` makes of the weighted rows of each update.
    pub(super) fn into_changes<O>(self, view: fn(&K, Replacement<V>) -> O) -> Stream<O::Item>
    where
        O: IntoIterator<Item: Send + 'static> + 'static,
    {
        let rows = rule_node("table", self.updates.is_timed(), move || Upserts::new(view));
        self.updates.shuffle().then(rows)
    }
}

impl<K: Key, V: Data> Table<K, V> {
    /// Keeps the rows in the store, where [`StoredJob::get`](crate::StoredJob::get) reads them under `name`. They
    /// stay when the job has finished. The name is a step's id, so no other step may have it.
    pub fn expose(self, name: impl Into<String>) {
        let rows = rule_node(EXPOSED, self.updates.is_timed(), || Exposed::<K, V>(Values::default()));
        self.updates.shuffle().then::<()>(rows).id(name).discard();
    }
}
