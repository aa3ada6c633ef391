use std::sync::Arc;
use std::time::Duration;

use redbrook_core::Cause;

use super::exchange::OptionalKey;
use super::late::LateRoute;
use super::stream::Stream;
use crate::data::{self, Data, Key};
use crate::graph::Node;
use crate::operators::join::{Condition, Join, Reach, Rows};

/// Two streams about to be joined, from [`Stream::interval_join`].
///
/// A pair comes as soon as both of its records are there, and has the later one's time. A record with no partner
/// comes once, with its own time, when the watermark shows that it can get none.
#[must_use = "a join does nothing until `inner`, `left`, `right` or `full` is called"]
pub struct IntervalJoin<K, L, R> {
    left: Input<K, L>,
    right: Input<K, R>,
    before: Duration,
    after: Duration,
    condition: Condition<L, R>,
}

struct Input<K, T> {
    stream: Stream<T>,
    key: OptionalKey<K, T>,
    late: LateRoute<T>,
}

impl<L: Data + Clone> Stream<L> {
    /// Pairs each record with those of `right` that have the same key and a time near its own. A record whose
    /// key is `None` matches nothing.
    pub fn interval_join<K: Key, R: Data + Clone>(
        self,
        right: Stream<R>,
        left_key: impl Fn(&L) -> Option<K> + Send + Sync + 'static,
        right_key: impl Fn(&R) -> Option<K> + Send + Sync + 'static,
    ) -> IntervalJoin<K, L, R> {
        IntervalJoin {
            left: Input { stream: self, key: Box::new(left_key), late: None },
            right: Input { stream: right, key: Box::new(right_key), late: None },
            before: Duration::ZERO,
            after: Duration::ZERO,
            condition: Arc::new(|_, _| Ok(true)),
        }
    }
}

impl<K: Key, L: Data + Clone, R: Data + Clone> IntervalJoin<K, L, R> {
    /// The right record may be up to this much earlier than the left one, the bound included. The default is zero.
    pub fn before(self, before: Duration) -> Self {
        Self { before, ..self }
    }

    /// The right record may be up to this much later than the left one, the bound included. The default is zero.
    pub fn after(self, after: Duration) -> Self {
        Self { after, ..self }
    }

    /// Pairs only the records for which `condition` is true as well. Unlike a filter after an outer join, it
    /// leaves the others unmatched.
    pub fn matching(self, condition: impl Fn(&L, &R) -> bool + Send + Sync + 'static) -> Self {
        self.try_matching(move |left, right| Ok::<_, Cause>(condition(left, right)))
    }

    /// Like [`matching`](Self::matching). An error rejects the pair, which is then no match.
    pub fn try_matching<E: Into<Cause>>(
        self,
        condition: impl Fn(&L, &R) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.condition;
        let both = move |left: &L, right: &R| {
            Ok(earlier(left, right)? && condition(left, right).map_err(Into::into)?)
        };
        Self { condition: Arc::new(both), ..self }
    }

    /// Hands late left records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_left(mut self, route: impl FnOnce(Stream<L>) + Send + 'static) -> Self {
        self.left.late = Some(Box::new(route));
        self
    }

    /// Hands late right records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_right(mut self, route: impl FnOnce(Stream<R>) + Send + 'static) -> Self {
        self.right.late = Some(Box::new(route));
        self
    }

    /// The pairs.
    pub fn inner(self) -> Stream<(L, R)> {
        self.join("inner", Rows { pair: |left, right| (left, right), left: None, right: None })
    }

    /// The pairs, and the left records that have no partner.
    pub fn left(self) -> Stream<(L, Option<R>)> {
        let pair = |left, right| (left, Some(right));
        self.join("left", Rows { pair, left: Some(|left| (left, None)), right: None })
    }

    /// The pairs, and the right records that have no partner.
    pub fn right(self) -> Stream<(Option<L>, R)> {
        let pair = |left, right| (Some(left), right);
        self.join("right", Rows { pair, left: None, right: Some(|right| (None, right)) })
    }

    /// The pairs, and the records of either side that have no partner.
    pub fn full(self) -> Stream<(Option<L>, Option<R>)> {
        let rows = Rows {
            pair: |left, right| (Some(left), Some(right)),
            left: Some(|left| (Some(left), None)),
            right: Some(|right| (None, Some(right))),
        };
        self.join("full", rows)
    }

    fn join<O: Send + 'static>(self, kind: &str, rows: Rows<L, R, O>) -> Stream<O> {
        let Self { left, right, before, after, condition } = self;
        let (left, right) = (left.shuffled(rows.left.is_some()), right.shuffled(rows.right.is_some()));
        let reach = Reach { back: before, ahead: after };
        let join = Node::new("join", move || Join::<K, L, R, O>::new(reach, &rows, condition.clone()));
        let join = Node { reencode: Some(data::reencode::<K>), ..join };
        left.then_with(right, join.detail(format!("{kind}, before {before:?}, after {after:?}")))
    }
}

impl<K: Key, T: Data> Input<K, T> {
    fn shuffled(self, keeps_keyless: bool) -> Stream<(Option<(K,)>, T)> {
        self.stream.require_event_time("a join");
        self.stream.without_late(self.late, |_, _| true).shuffle_by(self.key, keeps_keyless)
    }
}
