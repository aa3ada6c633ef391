use std::hash::Hash;
use std::sync::Arc;

use redbrook_core::Cause;

use crate::Weighted;
use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::event::Event;
use crate::graph::Node;
use crate::operators::changes::hash_join::{self, JoinKind, Joined, Make, Rules};
use crate::operators::changes::net;

/// Two tables about to be joined by equal keys. Its results have no event times, and their stamps depend on which of two
/// rows came last.
#[must_use = "a join does nothing until `appends` or `changes` is called"]
pub struct HashJoin<K, T, F> {
    /// Which rows it gives.
    pub kind: JoinKind,
    /// The left one and the right one.
    pub inputs: [JoinInput<K, T>; 2],
    /// Whether all rows have one key, and the right input has one row at most. Each change to that row visits every left
    /// one, so those that come in quick succession are applied together.
    pub is_scalar: bool,
    /// What else must hold of a left and a right row. An error rejects the pair, which is then no match.
    pub condition: F,
}

/// One side of a [`HashJoin`].
pub struct JoinInput<K, T> {
    /// A row with no key matches nothing. Equal rows have the same key, and no key serialises as null.
    pub rows: Stream<(Option<K>, Weighted<T>)>,
    /// Whether it has any weight but 1.
    pub changes: bool,
}

impl<K, T, F, E> HashJoin<K, T, F>
where
    K: Key,
    T: Data + Clone + Eq + Hash,
    F: Fn(&T, &T) -> Result<bool, E> + Send + Sync + 'static,
    E: Into<Cause>,
{
    /// The results of an inner or a semi join of inputs that only append. An error rejects one.
    pub fn appends<O: Send + 'static>(
        self,
        make: impl Fn(&Joined<'_, T>) -> Result<O, E> + Send + Sync + 'static,
    ) -> Stream<O> {
        if self.inputs.iter().any(|it| it.changes) || !matches!(self.kind, JoinKind::Inner | JoinKind::Semi) {
            self.inputs[0].rows.refuse("this join takes rows back; end it with `changes`");
        }
        self.join(Box::new(move |joined, _| make(joined).map_err(Into::into)), |_| {})
    }

    /// The changes to the results of any join. An error rejects one.
    pub fn changes<O: Eq + Hash + Send + 'static>(
        self,
        make: impl Fn(&Joined<'_, T>) -> Result<O, E> + Send + Sync + 'static,
    ) -> Stream<Weighted<O>> {
        self.join(
            Box::new(move |joined, weight| Ok(Weighted { row: make(joined).map_err(Into::into)?, weight })),
            net,
        )
    }

    fn join<O: Send + 'static>(self, make: Make<T, O>, net: fn(&mut Vec<Event<O>>)) -> Stream<O> {
        let Self { kind, inputs, is_scalar, condition } = self;
        let changes = inputs.each_ref().map(|input| input.changes);
        let condition = Arc::new(move |left: &T, right: &T| condition(left, right).map_err(Into::into));
        let rules = Arc::new(Rules { kind, changes, is_scalar, condition, make, net });
        // Rows with no key go to one task, so that a retraction follows its row.
        let [left, right] = inputs.map(|JoinInput { rows, .. }| match is_scalar {
            true => rows.without_event_time().gather(),
            false => rows.without_event_time().shuffle(),
        });
        let [of, with] = changes.map(|changes| if changes { "changes" } else { "appends" });
        let join = Node::new("join", move || hash_join::HashJoin::<K, T, O>::new(rules.clone()));
        left.then_with(right, join.detail(format!("{kind:?}, of {of} with {with}").to_lowercase()))
    }
}
