//! Each key's aggregate so far, after every record.

use std::sync::Arc;

use redbrook_core::{Cause, Result, Timestamp};

use super::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::aggregate::Aggregate;
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Accumulators, Deadlines, Table};
use crate::ttl::{TimeDomain, Ttl};

pub(crate) struct Running<K, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    ttl: Option<Ttl>,
    totals: Accumulators<K, (), T, A>,
    deadlines: Deadlines<K>,
}

impl<K: Key, T: Data, A: Aggregate<T>> Operator for Running<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut results = Vec::new();
        let mut events = turn.take::<(K, T)>(0).into_iter();
        while let Some(Event { stamp, watermark, value: (key, record) }) =
            self.totals.next_of(&mut events, |event| &event.value.0)
        {
            // By its own watermark a late record finds its key expired whether or not that is cleaned up yet.
            match self.add(&key, &record, stamp, self.time(stamp.time.max(watermark), turn)) {
                Ok(so_far) => results.push(Event { stamp, watermark, value: (key, so_far) }),
                Err(cause) => turn.reject(stamp, &record, cause)?,
            }
        }
        turn.emit(0, results);
        if (0..RESULTS_PER_TURN).all(|_| self.forget_one(turn))
            || (has_ended(turn) && !self.totals.clear_some())
        {
            turn.unfinished(turn.watermark);
        }
        if let (true, Some(deadline)) = (self.goes_by_clock(), self.deadlines.earliest()) {
            turn.wake_at(deadline);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.totals, self.deadlines.table()]
    }

    fn restored(&mut self) -> Result<()> {
        self.deadlines.restored();
        Ok(())
    }
}

impl<K: Key, T: Data, A: Aggregate<T>> Running<K, T, A> {
    pub(crate) fn new(aggregate: Arc<A>, ttl: Option<Ttl>) -> Self {
        Self { totals: Accumulators::new(aggregate.clone()), aggregate, ttl, deadlines: Deadlines::default() }
    }

    fn goes_by_clock(&self) -> bool {
        self.ttl.is_some_and(|ttl| ttl.domain == TimeDomain::Processing)
    }

    /// The time that the TTL goes by.
    fn time(&self, event_time: Timestamp, turn: &Turn<'_>) -> Timestamp {
        if self.goes_by_clock() { turn.task.now } else { event_time }
    }

    /// The key's aggregate with this record. One that is rejected neither counts nor keeps the key alive.
    fn add(&mut self, key: &K, record: &T, stamp: Stamp, now: Timestamp) -> Result<A::Output, Cause> {
        let deadline = self.ttl.and_then(|_| self.deadlines.get(key));
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.totals.remove(key, &());
        }
        let mut is_new = false;
        let total = self.totals.get_or_start(key, &(), || {
            is_new = true;
            self.aggregate.start()
        });
        if let Err(cause) = self.aggregate.admit(total, record, stamp) {
            if is_new {
                self.totals.remove(key, &());
            }
            return Err(cause);
        }
        if let Some(ttl) = self.ttl.filter(|ttl| deadline < Some(now + ttl.duration)) {
            self.deadlines.set(key.clone(), now + ttl.duration);
        }
        self.aggregate.add(total, record, stamp);
        self.aggregate.finish(total)
    }

    /// Says whether there was a key to forget.
    fn forget_one(&mut self, turn: &Turn<'_>) -> bool {
        let now = if has_ended(turn) { Timestamp::MAX } else { self.time(turn.watermark, turn) };
        self.deadlines.pop_due(now).map(|key| self.totals.remove(&key, &())).is_some()
    }
}

fn has_ended(turn: &Turn<'_>) -> bool {
    turn.watermark == Timestamp::MAX
}
