//! Top-N and window functions.
//!
//! Each step is given `arrange`, which makes a record's key and its row. An error rejects the record.

use std::sync::Arc;

use redbrook_core::{Cause, Result};
use serde::Serialize;

use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::event::Event;
use crate::graph::Node;
pub use crate::operators::changes::ordered::{
    Affected, Changed, Ranking, Revise, Settle, Top, WindowFunction, follow,
};
use crate::operators::changes::ordered::{Leaders, Revising, Settling, ShortKey};
use crate::operators::contract::Turn;
pub use crate::state::{Ordered, Partition};
use crate::weighted::Weighted;

/// Gives a record's key and its row.
pub trait Arrange<R, K, T>: Fn(&R) -> Result<(K, T), Cause> + Send + Sync + 'static {}

impl<R, K, T, F: Fn(&R) -> Result<(K, T), Cause> + Send + Sync + 'static> Arrange<R, K, T> for F {}

/// A row of a top-N, with its place if results have them.
pub type Placed<T> = (<T as Ordered>::Row, Option<usize>);

#[doc(hidden)]
impl<R: Serialize + Send + 'static> Stream<R> {
    /// The first rows of each key, kept up to date.
    pub fn top<K: Key, T: Ordered>(
        self,
        top: Top,
        arrange: impl Arrange<R, K, T>,
    ) -> Stream<Weighted<Placed<T>>> {
        let records = self.without_event_time();
        if top.suits_leaders() {
            let rows = records.arranged(move |turn| {
                let mut scratch = Vec::new();
                arrange_appends(turn, Some(top), |record| {
                    let (key, row) = arrange(record)?;
                    Ok((ShortKey::of(&key, &mut scratch)?, row))
                })
            });
            return rows.then(Node::new("top", move || Leaders::<T>::new(top)));
        }
        let rows = records.arranged(move |turn| {
            let rows = arrange_appends(turn, Some(top), &arrange)?.into_iter();
            Ok(rows.map(|event| event.map(|(key, row)| (key, Weighted::added(row)))).collect())
        });
        rows.then(Node::new("top", move || Revising::<K, T, _>::new(Arc::new(top), Some(top))))
    }

    /// The first rows of each key, once the watermark has passed the one time that they all have.
    pub fn closing_top<K: Key, T: Ordered>(
        self,
        top: Top,
        arrange: impl Arrange<R, K, T>,
    ) -> Stream<Placed<T>> {
        self.settle("top", top, Some(top), arrange)
    }

    /// Each row with its result, once the watermark has passed it.
    pub fn over_in_time<K: Key, T: Ordered, F: Settle<T>>(
        self,
        function: F,
        arrange: impl Arrange<R, K, T>,
    ) -> Stream<(T::Row, F::Output)> {
        self.settle("over", function, None, arrange)
    }

    fn settle<K: Key, T: Ordered, F: Settle<T>>(
        self,
        kind: &'static str,
        function: F,
        limit: Option<Top>,
        arrange: impl Arrange<R, K, T>,
    ) -> Stream<(T::Row, F::Output)> {
        self.require_event_time("ordering by time");
        let on_time = self.without_late(None, |_, _| true);
        let (rows, function) =
            (on_time.arranged(move |turn| arrange_appends(turn, limit, &arrange)), Arc::new(function));
        rows.then(Node::new(kind, move || Settling::<K, T, F>::new(Arc::clone(&function), limit)))
    }

    /// What `arrange` makes of each turn's records, in the tasks that own their keys.
    fn arranged<K: Key, T: Data>(
        self,
        arrange: impl Fn(&mut Turn<'_>) -> Result<Vec<Event<(K, T)>>> + Send + Sync + 'static,
    ) -> Stream<(K, T)> {
        let node = Node::stateless("arrange", move |turn| arrange(turn).map(|rows| turn.emit(0, rows)));
        self.then::<(K, T)>(node.assists()).shuffle()
    }
}

#[doc(hidden)]
impl<R: Serialize + Send + 'static> Stream<Weighted<R>> {
    /// Each row with its result, kept up to date by a step of this kind.
    pub fn over_changes<K: Key, T: Ordered, F: Revise<T>>(
        self,
        kind: &'static str,
        function: F,
        arrange: impl Arrange<R, K, T>,
    ) -> Stream<Weighted<(T::Row, F::Output)>> {
        let rows = self.without_event_time().arranged(move |turn| {
            let changes = turn.take::<Weighted<R>>(0);
            let mut rows = Vec::with_capacity(changes.len());
            for event @ Event { stamp, value: change, .. } in &changes {
                match arrange(&change.row) {
                    Ok((key, row)) => rows.push(event.with((key, change.with(row)))),
                    Err(cause) if change.weight > 0 => turn.reject(*stamp, &change.row, cause)?,
                    // It was rejected when it came.
                    Err(_) => {}
                }
            }
            Ok(rows)
        });
        let function = Arc::new(function);
        rows.then(Node::new(kind, move || Revising::<K, T, F>::new(Arc::clone(&function), None)))
    }
}

fn arrange_appends<R: Serialize + 'static, K: Key, T: Ordered>(
    turn: &mut Turn<'_>,
    limit: Option<Top>,
    mut arrange: impl FnMut(&R) -> Result<(K, T), Cause>,
) -> Result<Vec<Event<(K, T)>>> {
    let records = turn.take::<R>(0);
    let mut rows = Vec::with_capacity(records.len());
    for record in &records {
        match arrange(&record.value) {
            Ok(row) => rows.push(record.with(row)),
            Err(cause) => turn.reject(record.stamp, &record.value, cause)?,
        }
    }
    limit.iter().for_each(|limit| limit.trim(&mut rows));
    Ok(rows)
}
