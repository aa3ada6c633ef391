//! What the steps from table to table share: the order of their updates, the size of their turns, and their end.

use std::vec::IntoIter;

use redbrook_core::{Result, Timestamp};

use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, RESULTS_PER_TURN, Turn};
use crate::state::{Queue, Table, Values};

/// What one step does with an update. Each of the step's inputs is a shuffle of `(Key, Input)`.
pub(crate) trait Rule: Send + 'static {
    type Key: Key;
    type Input: Data;
    type Output: Send + 'static;

    /// The next of the updates that have arrived. A rule may use it to [prefetch](crate::state::Sorted::next_of).
    #[inline]
    fn next_of(&self, updates: &mut IntoIter<Keyed<Self>>) -> Option<Keyed<Self>> {
        updates.next()
    }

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

type Keyed<R> = Event<(<R as Rule>::Key, <R as Rule>::Input)>;

pub(crate) struct Results<O> {
    /// Whether the key's next update has the same cause as this one, so that its row is only half changed.
    pub more_follows: bool,
    pub quota: Quota,
    cause: Event<()>,
    events: Vec<Event<O>>,
}

impl<O> Results<O> {
    pub(super) fn push(&mut self, result: O) {
        self.push_copy(result, 0);
    }

    /// For a result that holds a copy of so many bytes of state, as many others may.
    pub(super) fn push_copy(&mut self, result: O, bytes: usize) {
        self.push_all([result], bytes);
    }

    /// The same, for the few results of one update. They count as one.
    #[inline]
    pub(super) fn push_all(&mut self, results: impl IntoIterator<Item = O>, bytes: usize) {
        self.quota.spend(bytes);
        self.events.extend(results.into_iter().map(|result| self.cause.with(result)));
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
    waiting: Queue<(R::Key, Rank, R::Input)>,
    twins: Twins<R::Key>,
}

impl<R: Rule> InOrder<R> {
    pub(crate) fn new(rule: R, timed: bool) -> Self {
        let waiting = if timed { Queue::by_time() } else { Queue::by_arrival() };
        Self { rule, timed, waiting: waiting.ranked(|(_, rank, _)| *rank), twins: Twins(None) }
    }
}

/// Two inputs can bring one stamp, if they branch from one stream. The lower input goes first, but after what is left of
/// an update that is under way.
type Rank = u8;
const UNDER_WAY: Rank = 0;

/// How many waiting updates of each key have the stamp at hand. There can be very many, so they are counted once.
struct Twins<K>(Option<(Stamp, foldhash::HashMap<K, usize>)>);

impl<K: Key> Twins<K> {
    /// Whether the key of the update just taken has another with the same stamp.
    fn follow<I>(&mut self, stamp: Stamp, key: &K, waiting: &mut Queue<(K, Rank, I)>) -> bool {
        match &mut self.0 {
            _ if waiting.first().is_none_or(|next| next.stamp != stamp) => self.0 = None,
            Some((own, counts)) if *own == stamp => {
                counts.get_mut(key).into_iter().for_each(|count| *count -= 1)
            }
            _ => {
                let (_, counts) = self.0.insert((stamp, foldhash::HashMap::default()));
                waiting.visit_front(stamp, |(key, ..)| *counts.entry(key.clone()).or_default() += 1);
            }
        }
        self.0.as_ref().is_some_and(|(_, counts)| counts.get(key) > Some(&0))
    }

    fn put_back(&mut self, key: &K) {
        self.0.iter_mut().for_each(|(_, counts)| *counts.entry(key.clone()).or_default() += 1);
    }
}

impl<R: Rule> Operator for InOrder<R> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { rule, timed, waiting, twins } = self;
        let cause = Event::made(Stamp::first_at(Timestamp::MIN), ());
        let inputs =
            Vec::from_iter((0..turn.inputs.len()).map(|input| turn.take::<(R::Key, R::Input)>(input)));
        let arrived = inputs.iter().map(Vec::len).sum();
        let (quota, events) =
            (Quota::new(turn, arrived), Vec::with_capacity(if *timed { 0 } else { arrived }));
        let mut results = Results { more_follows: false, quota, cause, events };
        for (input, events) in inputs.into_iter().enumerate() {
            let mut events = events.into_iter();
            // An update that is behind the watermark is applied all the same: it may be the retraction of a row
            // that this step has counted. Late records were taken out where the table was made.
            while let Some(Event { stamp, watermark, value: (key, update) }) = rule.next_of(&mut events) {
                // Results are late only if their cause is, and was not put in order.
                results.cause =
                    if *timed { Event::made(stamp, ()) } else { Event { stamp, watermark, value: () } };
                let must_wait = *timed || waiting.first_time().is_some() || results.quota.is_spent();
                let left = if must_wait { Some(update) } else { rule.apply(&key, update, &mut results) };
                if let Some(left) = left {
                    let rank = UNDER_WAY + 1 + if *timed { input as Rank } else { 0 };
                    waiting.push(results.cause.with((key, rank, left)));
                    twins.0 = None;
                }
            }
        }
        let watermark = turn.watermark;
        let is_due = |time| !*timed || has_passed(watermark, time);
        let mut applied = 0;
        while applied < RESULTS_PER_TURN + arrived
            && !results.quota.is_spent()
            && let Some(Event { stamp, watermark, value: (key, _, value) }) = waiting.pop_if(is_due)
        {
            applied += 1;
            results.cause = Event { stamp, watermark, value: () };
            results.more_follows = *timed && twins.follow(stamp, &key, waiting);
            if let Some(left) = rule.apply(&key, value, &mut results) {
                twins.put_back(&key);
                waiting.push(results.cause.with((key, UNDER_WAY, left)));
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
