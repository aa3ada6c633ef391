//! What the steps from table to table share: the order of their updates, the size of their turns, and their end.

use redbrook_core::{Result, Timestamp};

use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, RESULTS_PER_TURN, Turn};
use crate::state::{Table, Values, Waiting};

/// What one step does with an update. Each of the step's inputs is a shuffle of `(Key, Input)`.
pub(crate) trait Rule: Send + 'static {
    type Key: Key;
    type Input: Data;
    type Output: Send + 'static;

    /// Applies an update. If that takes more than a turn, it gives what is left to do, and gets that next.
    fn apply(
        &mut self,
        key: &Self::Key,
        input: Self::Input,
        results: &mut Results<Self::Output>,
    ) -> Option<Self::Input>;

    fn tables(&mut self) -> Vec<&mut dyn Table>;

    /// Drops a turn's worth of its state, at the end of input. Says whether it is done.
    fn clear_some(&mut self) -> bool;
}

pub(crate) struct Results<O> {
    /// Whether the key's next update has the same cause as this one, so that its row is only half changed.
    pub more_follows: bool,
    pub quota: Quota,
    cause: Stamp,
    events: Vec<Event<O>>,
}

impl<O> Results<O> {
    pub(super) fn push(&mut self, result: O) {
        self.push_copy(result, 0);
    }

    /// For a result that holds a copy of so many bytes of state, as many others may.
    pub(super) fn push_copy(&mut self, result: O, bytes: usize) {
        self.quota.spend(bytes);
        self.events.push(Event::made(self.cause, result));
    }
}

/// The keys whose rows have changed, but are not shown until the rest of the same cause has been applied.
pub(super) type HalfChanged<K> = Values<K, ()>;

impl<K: Key> HalfChanged<K> {
    /// Whether to show a key's row after an update.
    pub(super) fn shows<O>(&mut self, key: &K, is_change: bool, results: &Results<O>) -> bool {
        if results.more_follows && is_change {
            self.insert(key.clone(), ());
        }
        !results.more_follows && (self.remove(key).is_some() || is_change)
    }
}

pub(crate) struct InOrder<R: Rule> {
    rule: R,
    timed: bool,
    waiting: Waiting<R::Key, R::Input>,
}

impl<R: Rule> InOrder<R> {
    pub(crate) fn new(rule: R, timed: bool) -> Self {
        Self { rule, timed, waiting: Waiting::new(timed) }
    }
}

impl<R: Rule> Operator for InOrder<R> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { rule, timed, waiting } = self;
        let cause = Stamp::first_at(Timestamp::MIN);
        let inputs =
            Vec::from_iter((0..turn.inputs.len()).map(|input| turn.take::<(R::Key, R::Input)>(input)));
        let arrived = inputs.iter().map(Vec::len).sum();
        let mut results =
            Results { more_follows: false, quota: Quota::new(turn, arrived), cause, events: Vec::new() };
        for (input, events) in inputs.into_iter().enumerate() {
            // An update that is behind the watermark is applied all the same: it may be the retraction of a row
            // that this step has counted. Late records were taken out where the table was made.
            for Event { stamp, value: (key, update), .. } in events {
                results.cause = stamp;
                let must_wait = *timed || waiting.first_time().is_some() || results.quota.is_spent();
                let left = if must_wait { Some(update) } else { rule.apply(&key, update, &mut results) };
                if let Some(left) = left {
                    waiting.push(key, Event::made(stamp, left), input);
                }
            }
        }
        let watermark = turn.watermark;
        let is_due = |time| !*timed || has_passed(watermark, time);
        let mut applied = 0;
        while applied < RESULTS_PER_TURN + arrived
            && !results.quota.is_spent()
            && let Some((place, key, Event { stamp, value, .. })) = waiting.pop_if(is_due)
        {
            applied += 1;
            (results.cause, results.more_follows) = (stamp, waiting.has_twin(place, &key));
            if let Some(left) = rule.apply(&key, value, &mut results) {
                waiting.put(place, key, Event::made(stamp, left));
            }
        }
        turn.emit(0, results.events);
        match waiting.first_time().filter(|&time| is_due(time)) {
            Some(time) => turn.unfinished(time),
            None if turn.requests.frontier.has_ended() && !rule.clear_some() => {
                turn.unfinished(Timestamp::MAX)
            }
            None => {}
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let mut tables: Vec<&mut dyn Table> = vec![&mut self.waiting];
        tables.extend(self.rule.tables());
        tables
    }
}
