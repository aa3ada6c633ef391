//! Slows a stream to a rate that all of a job's tasks share.
//!
//! Records wait in a [`Backlog`]. The step books the time that a small group of them is worth with the store, and
//! passes them on when that time begins. Bookings never overlap, so no task needs to know of any other.

use std::time::Duration;

use redbrook_core::Result;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::backlog::Backlog;
use super::contract::{Operator, Turn};
use crate::data::Data;
use crate::state::Table;

/// A group is worth this long, so the store gets about twenty calls a second, whatever the rate.
const GROUP_SECONDS: f64 = 0.05;
const LARGEST_GROUP: usize = 4_096;

pub(crate) struct RateLimit<T> {
    per_second: f64,
    group: usize,
    backlog: Backlog<T>,
    /// Only one at a time, so that a task that was held up has not saved up a burst.
    booking: Option<Booking>,
}

impl<T> RateLimit<T> {
    pub(crate) fn new(per_second: f64) -> Self {
        let group = ((per_second * GROUP_SECONDS) as usize).clamp(1, LARGEST_GROUP);
        Self { per_second, group, backlog: Backlog::default(), booking: None }
    }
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
        turn.requests.full = self.backlog.is_too_large(turn) || self.backlog.len() >= 2 * self.group;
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
