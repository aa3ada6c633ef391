//! Sessions by event time that have no trigger, and so give one row each.
//!
//! Records that touch are [combined](combine) before the shuffle. What crosses it is a part of a session, and parts that
//! touch are merged here.

pub(crate) mod combine;

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Result, Timestamp};

use super::rows::{Rows, missed, result_time};
use super::{Span, Windowed};
use crate::aggregate::{Aggregate, Parts};
use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Accumulators, Agenda, KeyId, Table};

/// A record at a session's very end still joins it, so it closes this much later.
const TICK: Duration = Duration::from_micros(1);

/// A session or a part of one: its span, the number of its records, and their accumulator.
pub(crate) type Session<C> = (Span, u64, C);

/// The start of a session's first part. The session grows without moving in the store.
type SessionId = Timestamp;

pub(crate) struct Sessions<K, T, A: Aggregate<T>> {
    aggregate: Arc<Spanning<A>>,
    /// Sessions do not overlap and each holds its id, so they are in order.
    open: Accumulators<K, SessionId, T, Spanning<A>>,
    /// A time for each session at which it closes, unless it has grown since.
    closings: Agenda<SessionId>,
}

impl<K: Key, T: 'static, A: Aggregate<T>> Sessions<K, T, A> {
    pub(crate) fn new(aggregate: Arc<A>) -> Self {
        let aggregate = Arc::new(Spanning(aggregate));
        Self { open: Accumulators::new(aggregate.clone()), aggregate, closings: Agenda::default() }
    }

    /// Of the sessions that `part` touches, the one with the most records takes in the others. So a record moves in
    /// the store only when its session at least doubles.
    fn add(&mut self, key: K, part: Session<A::Accumulator>) {
        let (key_id, span) = (self.open.find(&key), part.0);
        let mut touched = key_id.map(|key| self.touched(key, span)).unwrap_or_default();
        touched.sort_unstable();
        let Some((key_id, (_, id))) = key_id.zip(touched.pop()) else {
            // Merging, rather than taking it as it is, lets an accumulator that grows note all of it as growth.
            let mut session = self.aggregate.start();
            self.aggregate.merge(&mut session, &part);
            let key_id = self.open.add(key_id, key, span.start(), session);
            return self.closings.add(span.end() + TICK, key_id, span.start());
        };
        let absorbed =
            Vec::from_iter(touched.iter().filter_map(|(_, other)| self.open.remove_at(key_id, other)));
        if let Some(session) = self.open.get_mut_at(key_id, &id) {
            absorbed.iter().for_each(|(_, other)| self.aggregate.merge(session, other));
            self.aggregate.merge(session, &part);
        }
    }

    /// The sizes and the ids of a key's sessions that touch `span`.
    #[inline]
    fn touched(&self, key: KeyId, span: Span) -> smallvec::SmallVec<[(u64, SessionId); 2]> {
        let Some((_, sessions)) = self.open.at(key) else { return Default::default() };
        let before =
            sessions.range(..span.start()).rev().take_while(|(_, other)| other.0.end() >= span.start());
        let after = sessions.range(span.start()..).take_while(|(_, other)| other.0.start() <= span.end());
        before.chain(after).map(|(&id, &(_, records, _))| (records, id)).collect()
    }

    /// Takes a session whose time has come, unless it has grown. Moving its time only now costs less than moving it
    /// with each part.
    fn close(&mut self, time: Timestamp, key: KeyId, id: SessionId) -> Option<(K, Session<A::Accumulator>)> {
        let closes = self.open.at(key)?.1.get(&id)?.0.end() + TICK;
        if closes > time {
            self.closings.add(closes, key, id);
            return None;
        }
        self.open.remove_at(key, &id)
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Sessions<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut parts = turn.take::<(K, Session<A::Accumulator>)>(0).into_iter();
        let budget = RESULTS_PER_TURN + parts.len();
        while let Some(Event { stamp, value: (key, part @ (span, records, _)), .. }) =
            self.open.next_of(&mut parts, |part| &part.value.0)
        {
            // Even if its end is still open, its start may belong to a session that has been given.
            if span.start() < turn.previous_watermark {
                missed(turn, stamp, records, &Windowed::on_time(key, span, part.2))?;
            } else {
                self.add(key, part);
            }
        }
        let mut rows = Rows::new();
        for _ in 0..budget {
            let Some((time, key, id)) = self.closings.pop_due(turn.watermark, &self.open) else { break };
            if let Some((key, (span, _, accumulator))) = self.close(time, key, id) {
                let stamp = rows.stamp(&key, span)?;
                rows.push(turn, &*self.aggregate.0, stamp, Windowed::on_time(key, span, &accumulator))?;
            }
        }
        rows.emit(turn);
        match self.closings.due(turn.watermark) {
            Some(time) => turn.unfinished(result_time(time - TICK)),
            None => turn.hold(result_time(turn.watermark)),
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.open]
    }

    fn restored(&mut self) -> Result<()> {
        for (key, _, sessions) in self.open.iter() {
            sessions.range(..).for_each(|(&id, (span, ..))| self.closings.add(span.end() + TICK, key, id));
        }
        Ok(())
    }
}

/// Keeps a session's span and size with its accumulator, so that the three are one entry of state.
struct Spanning<A>(Arc<A>);

impl<T, A: Aggregate<T>> Aggregate<T> for Spanning<A> {
    type Accumulator = Session<A::Accumulator>;
    type Output = A::Output;

    fn start(&self) -> Self::Accumulator {
        (Span::NO_TIME, 0, self.0.start())
    }

    fn add(&self, (_, records, accumulator): &mut Self::Accumulator, record: &T, stamp: Stamp) {
        *records += 1;
        self.0.add(accumulator, record, stamp);
    }

    #[inline]
    fn merge(&self, (span, records, accumulator): &mut Self::Accumulator, other: &Self::Accumulator) {
        (*span, *records) = (span.with(other.0), records.saturating_add(other.1));
        self.0.merge(accumulator, &other.2);
    }

    fn finish(&self, (.., accumulator): &Self::Accumulator) -> Result<A::Output, Cause> {
        self.0.finish(accumulator)
    }

    fn parts(
        &self,
        (span, records, accumulator): &mut Self::Accumulator,
    ) -> Option<Parts<Self::Accumulator>> {
        let Parts { head, growth } = self.0.parts(accumulator)?;
        Some(Parts { head: (*span, *records, head), growth: growth.map(|growth| (*span, 0, growth)) })
    }

    fn is_worth_rewriting(&self, (.., accumulator): &Self::Accumulator) -> bool {
        self.0.is_worth_rewriting(accumulator)
    }
}
