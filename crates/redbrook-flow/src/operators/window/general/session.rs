//! Merging sessions that have a trigger, or go by the clock.

use super::open::OpenWindows;
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::operators::window::Span;
use crate::operators::window::trigger::Trigger;

impl<K: Key, T: 'static, A: Aggregate<T>, G: Trigger<T>> OpenWindows<K, T, A, G> {
    /// Makes one session of `span` and all that it touches, and gives its id: `span` itself if it touches none.
    ///
    /// The session with the most records stays where it is stored and takes in the others, so a record moves only
    /// when its session at least doubles.
    pub(super) fn join_sessions(&mut self, key: &K, span: Span) -> Span {
        let Some(sessions) = self.windows.of(key) else { return span };
        // Sessions do not overlap and each holds its id, so they are in order.
        let before = sessions.range(..span).rev().take_while(|(_, other)| other.span.end() >= span.start());
        let after = sessions.range(span..).take_while(|(_, other)| other.span.start() <= span.end());
        let mut touched: Vec<_> = before.chain(after).map(|(&id, other)| (other.records, id)).collect();
        touched.sort_unstable();
        let Some((_, id)) = touched.pop() else { return span };

        let absorbed: Vec<_> = touched.into_iter().filter_map(|(_, other)| self.forget(key, other)).collect();
        let Some(session) = self.windows.get_mut(key, &id) else { return span };
        session.span = session.span.with(span);
        for (other, accumulator) in absorbed {
            session.span = session.span.with(other.span);
            session.records += other.records;
            session.rows += other.rows;
            if let Some(trigger) = &self.rules.trigger {
                trigger.merge(&mut session.trigger, other.trigger);
            }
            self.accumulators.merge(key, &id, &accumulator);
        }
        id
    }
}
