//! Patterns: sequences of records to look for among those of each key.

use std::sync::Arc;

use super::late::LateRoute;
use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::graph::Node;
pub use crate::operators::pattern::{Follows, Match, Overlap, Pattern, SoFar, Stage};
use crate::operators::pattern::{Matcher, TIMED_OUT};

type TimedOutRoute<K, T> = Option<Box<dyn FnOnce(Stream<Match<K, T>>) + Send>>;

/// A keyed stream and a pattern to look for in it, from [`KeyedStream::pattern`].
#[must_use = "a pattern does nothing until `matches` is called"]
pub struct PatternStream<K, T> {
    keyed: KeyedStream<K, T>,
    pattern: Pattern<T>,
    late: LateRoute<T>,
    timed_out: TimedOutRoute<K, T>,
}

impl<K: Key, T: Data + Clone> KeyedStream<K, T> {
    /// Looks for a pattern among each key's records, in the order of event time and then of their source.
    pub fn pattern(self, pattern: Pattern<T>) -> PatternStream<K, T> {
        PatternStream { keyed: self, pattern, late: None, timed_out: None }
    }
}

impl<K: Key, T: Data + Clone> PatternStream<K, T> {
    /// Hands late records to `route` as a stream, instead of sending them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }

    /// Hands to `route` the partial matches that got no further, and were still waiting when
    /// [`within`](Pattern::within) ran out. That time is their `end`.
    pub fn timed_out(self, route: impl FnOnce(Stream<Match<K, T>>) + Send + 'static) -> Self {
        Self { timed_out: Some(Box::new(route)), ..self }
    }

    /// The matches. Each comes when the watermark has passed its end, which is its event time.
    pub fn matches(self) -> Stream<Match<K, T>> {
        let Self { keyed: KeyedStream { stream, key }, pattern, late, timed_out } = self;
        stream.require_event_time("a pattern");
        if let Err(mistake) = pattern.check() {
            stream.refuse(mistake);
        }
        let reports_timeouts = timed_out.is_some();
        if reports_timeouts && pattern.within.is_none() {
            stream
                .refuse("a pattern without `within` never times out; give it one, or leave out `timed_out`");
        }
        let (detail, pattern) = (pattern.to_string(), Arc::new(pattern));
        let matcher = Node::new("match", move || Matcher::<K, T>::new(pattern.clone(), reports_timeouts));
        let on_time = KeyedStream { stream: stream.without_late(late, |_, _| true), key };
        let matches: Stream<_> = on_time.shuffled().then(matcher.detail(detail).outputs(2));
        if let Some(route) = timed_out {
            route(matches.side(TIMED_OUT));
        }
        matches
    }
}
