//! Makes any number of results from each record, a turn's worth at a time.
//!
//! A commit may fall in the middle of a record. It then stores the records that are left, and how many results of the
//! first have been given. After a restore the function is called on that one again, and so many results are passed over.

use std::sync::Arc;

use redbrook_core::{Cause, Result};
use serde::Serialize;

use super::backlog::Backlog;
use super::contract::{Operator, Quota, RESULTS_PER_TURN, Turn};
use crate::data::{self, Data};
use crate::event::Event;
use crate::state::{Table, Values};

/// So many results of a record are not weighed. They are at most a small multiple of a batch.
const FEW: u64 = 8;

pub(crate) type Function<T, I> = Arc<dyn Fn(&T) -> Result<I, Cause> + Send + Sync>;

pub(crate) struct Explode<T, I> {
    function: Function<T, I>,
    backlog: Backlog<T>,
    /// How many results the first record of the backlog had given when the last turn ended, if any.
    given: Values<(), u64>,
    /// Its other results, unless it has been restored since.
    rest: Option<I>,
}

impl<T: Data, I: Iterator<Item: Serialize>> Explode<T, I> {
    pub(crate) fn new(function: Function<T, I>) -> Self {
        Self { function, backlog: Backlog::default(), given: Values::default(), rest: None }
    }

    fn work(&mut self, turn: &mut Turn<'_>, results: &mut Vec<Event<I::Item>>) -> Result<()> {
        let mut quota = Quota::new(turn, FEW as usize * RESULTS_PER_TURN);
        let mut given = self.given.remove(&()).unwrap_or(0);
        while let Some(record) = self.backlog.front().map(|waiting| &waiting.event) {
            let rest = self.rest.take().map(Ok).unwrap_or_else(|| {
                (self.function)(&record.value).map(|mut all| {
                    all.by_ref().take(given as usize).for_each(drop);
                    all
                })
            });
            match rest {
                Err(cause) => turn.reject(record.stamp, &record.value, cause)?,
                Ok(mut rest) => {
                    while !quota.is_spent()
                        && let Some(result) = rest.next()
                    {
                        given += 1;
                        quota.spend(if given > FEW { data::size_of(&result) } else { 0 });
                        results.push(record.with(result));
                    }
                    if quota.is_spent() {
                        self.rest = Some(rest);
                        self.given.insert((), given);
                        break;
                    }
                }
            }
            self.backlog.pop();
            given = 0;
        }
        Ok(())
    }
}

impl<T: Data, I: Iterator<Item: Serialize + Send + 'static> + Send + 'static> Operator for Explode<T, I> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        // The commit that is being made is large enough already.
        let must_wait = turn.task.is_committing && self.backlog.len() > 0;
        let mut results = Vec::with_capacity(self.backlog.take_in(turn).count());
        if !must_wait && self.backlog.len() > 0 {
            self.work(turn, &mut results)?;
        }
        turn.emit(0, results);
        self.backlog.hold_back(turn);
        // While it is full, an earlier step that is unfinished too makes nothing more.
        let is_midway = self.backlog.len() > 0;
        (turn.requests.unfinished, turn.requests.full) = (is_midway, is_midway);
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.backlog, self.given.table()]
    }
}
