//! Puts records and deadlines in the order of event time, for the partial matches to take one by one.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::Pattern;
use super::partials::{Outcome, Partials};
use crate::data::{self, Data, Key};
use crate::event::{Event, Stamp, sort_by_time};
use crate::frontier::has_passed;
use crate::operators::contract::{Operator, Quota, RESULTS_PER_TURN, Turn};
use crate::state::{Queue, Table};

/// The output for partial matches that time out.
pub(crate) const TIMED_OUT: usize = 1;

pub(crate) struct Matcher<K, T> {
    /// The records that the watermark has not passed, so that an earlier one may still come.
    waiting: Queue<(K, T)>,
    partials: Partials<K, T>,
    reports_timeouts: bool,
}

impl<K: Key, T: Data + Clone> Matcher<K, T> {
    pub(crate) fn new(pattern: Arc<Pattern<T>>, reports_timeouts: bool) -> Self {
        Self { waiting: Queue::by_time(), partials: Partials::new(pattern), reports_timeouts }
    }

    /// The time of the next record or deadline, if the watermark has passed it.
    fn next_due(&self, watermark: Timestamp) -> Option<Timestamp> {
        let next = self.waiting.first_time().into_iter().chain(self.partials.next_deadline()).min();
        next.filter(|&time| has_passed(watermark, time))
    }
}

impl<K: Key, T: Data + Clone> Operator for Matcher<K, T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut arrived = turn.take::<(K, T)>(0);
        sort_by_time(&mut arrived);
        let budget = RESULTS_PER_TURN + arrived.len();
        for Event { stamp, value, .. } in arrived {
            if stamp.time < turn.previous_watermark {
                turn.late(stamp, &value.1, turn.previous_watermark)?;
            } else {
                self.waiting.push(Event::made(stamp, value));
            }
        }

        let (mut matches, mut timed_out, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        let mut outcome = Outcome { matches: Vec::new(), timed_out: Vec::new(), work: 0 };
        let mut quota = Quota::new(turn, budget);
        while outcome.work < budget
            && !quota.is_spent()
            && let Some(now) = self.next_due(turn.watermark)
        {
            outcome.work += 1;
            // A record at the very deadline is still in time, so it goes first.
            let stamp = if let Some(Event { stamp, value: (key, record), .. }) =
                self.waiting.pop_if(|time| time == now)
            {
                if let Err(cause) = self.partials.take(&key, now, &record, &mut outcome) {
                    turn.reject(stamp, &record, cause)?;
                }
                stamp
            } else {
                let Some(key) = self.partials.expire(self.reports_timeouts, &mut outcome) else { break };
                Stamp::of_key(now, &key, &mut scratch)?
            };
            outcome
                .matches
                .iter()
                .chain(&outcome.timed_out)
                .for_each(|found| quota.spend(data::size_of(found)));
            matches.extend(outcome.matches.drain(..).map(|found| Event::made(stamp, found)));
            timed_out.extend(outcome.timed_out.drain(..).map(|found| Event::made(stamp, found)));
        }
        turn.emit(0, matches);
        turn.emit(TIMED_OUT, timed_out);
        if let Some(time) = self.next_due(turn.watermark) {
            turn.unfinished(time);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        let [links, records] = self.partials.tables();
        vec![&mut self.waiting, links, records]
    }

    fn restored(&mut self) -> Result<()> {
        self.partials.restored()
    }
}
