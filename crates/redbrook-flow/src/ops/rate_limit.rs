//! Slows a stream to a rate that all of a job's tasks share.
//!
//! Records wait in a [`Backlog`]. The step books the time that a small group of them is worth with the store, and
//! passes them on when that time begins. Bookings never overlap, so no task needs to know of any other.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Error, ErrorKind, Permits, Result};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::data::Data;
use crate::graph::Node;
use crate::operator::{Operator, Turn};
use crate::ops::calls::{Calls, OnFailure};
use crate::state::{Backlog, Table};
use crate::stream::Stream;

/// A group is worth this long, so the store gets about twenty calls a second, whatever the rate.
const GROUP_SECONDS: f64 = 0.05;
const LARGEST_GROUP: usize = 4_096;
const ASK_AGAIN: Duration = Duration::from_secs(2);

impl<T: Data> Stream<T> {
    /// Passes on at most `per_second` records a second, in all of the job's tasks and workers together. It keeps
    /// their order and drops nothing: the sources are read more slowly instead.
    ///
    /// Records leave in groups of up to a twentieth of a second's worth, and a quiet time earns no burst. The rate
    /// may be a fraction, from 0.00001 up, and can be changed between runs.
    pub fn rate_limit(self, per_second: f64) -> Self {
        if !(1e-5..f64::INFINITY).contains(&per_second) {
            self.refuse(Error::invalid(format!(
                "a rate limit is {per_second} a second; it must be a number from 0.00001 up"
            )));
        }
        let group = ((per_second * GROUP_SECONDS) as usize).clamp(1, LARGEST_GROUP);
        let step = move || RateLimit::<T> { per_second, group, backlog: Backlog::default(), booking: None };
        self.then(Node::new("rate_limit", step))
    }
}

impl<T: Data + Clone> Stream<T> {
    /// Has each record wait for a permit of its `key`, from a limiter that others may use too. Records keep their
    /// order, so one that waits holds up those behind it. A record may take a second permit after a crash.
    pub fn rate_limit_by(
        self,
        permits: impl Permits,
        key: impl Fn(&T) -> String + Send + Sync + 'static,
    ) -> Self {
        // With one call at a time no permit is taken by a record that must then wait for an earlier one.
        let calls = Calls::concurrent(1).timeout(Duration::MAX).on_failure(OnFailure::Fail);
        let permits = Arc::new(permits);
        self.map_async(calls, move |record| {
            let (permits, key) = (permits.clone(), key(&record));
            async move {
                loop {
                    match permits.permit(&key).await {
                        Err(error) if error.kind() == ErrorKind::Unavailable => {
                            tracing::warn!("a record waits for its rate limit: {error}");
                            tokio::time::sleep(ASK_AGAIN).await;
                        }
                        permit => return permit.map(|()| record),
                    }
                }
            }
        })
    }
}

struct RateLimit<T> {
    per_second: f64,
    group: usize,
    backlog: Backlog<T>,
    /// Only one at a time, so that a task that was held up has not saved up a burst.
    booking: Option<Booking>,
}

impl<T: Data> Operator for RateLimit<T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.backlog.take_in(turn).for_each(drop);
        if let Some(begun) = self.booking.as_mut().and_then(|booking| booking.begun.try_recv().ok()) {
            let group = std::iter::from_fn(|| self.backlog.pop()).take(begun?);
            turn.emit(0, group.map(|waiting| waiting.event).collect());
            self.booking = None;
        }
        let records = self.backlog.len().min(self.group);
        if self.booking.is_none() && records > 0 {
            self.booking = Some(Booking::make(turn, records, self.per_second));
        }
        self.backlog.hold_back(turn);
        turn.requests.full = self.backlog.len() >= 2 * self.group;
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.backlog]
    }
}

struct Booking {
    /// Gives the number of records that it is for, once their time has begun.
    begun: oneshot::Receiver<Result<usize>>,
    _waiting: AbortOnDropHandle<()>,
}

impl Booking {
    fn make(turn: &Turn<'_>, records: usize, per_second: f64) -> Self {
        // Each rate has its own bookings, or one that is raised would first wait out those of the old one.
        let step = format!("{}:{per_second}", turn.step);
        let booked = turn.task.book(&step, Duration::from_secs_f64(records as f64 / per_second));
        let (waker, (begin, begun)) = (turn.task.waker.clone(), oneshot::channel());
        let waiting = tokio::spawn(async move {
            let wait = booked.await;
            if let Ok(wait) = wait
                && !wait.is_zero()
            {
                tokio::time::sleep(wait).await;
            }
            // The receiver goes only together with this task.
            _ = begin.send(wait.map(|_| records));
            waker.notify_one();
        });
        Self { begun, _waiting: AbortOnDropHandle::new(waiting) }
    }
}
