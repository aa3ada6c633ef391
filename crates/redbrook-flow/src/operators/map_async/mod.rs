//! Calls an async function for each record, many at once, and passes the results on in order.
//!
//! The calls run in a Tokio task of their own, and their records wait in a [`Backlog`]. So the job's task never
//! waits for a call: it commits, reads ahead and stops while they go on.

pub(crate) mod calls;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use redbrook_core::{Error, Result};
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use self::calls::{Calls, OnFailure};
use super::backlog::Backlog;
use super::contract::{Operator, Turn};
use crate::data::Data;
use crate::event::Event;
use crate::state::Table;

/// With fewer records than this for each concurrent call, a task takes more input. The slack lets the other
/// calls go on behind a slow one.
const RECORDS_PER_CALL: usize = 8;

/// All attempts for one record.
pub(crate) type Call<T, U> = Arc<dyn Fn(T) -> BoxFuture<'static, Result<U, String>> + Send + Sync>;

pub(crate) struct MapAsync<T, U> {
    calls: Calls,
    call: Call<T, U>,
    backlog: Backlog<T>,
    /// Started in the first turn, when the backlog has been restored.
    caller: Option<Caller<T, U>>,
    skipped: u64,
}

impl<T: Data + Clone, U: Send + 'static> Operator for MapAsync<T, U> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let caller = self.caller.get_or_insert_with(|| {
            let caller = Caller::start(self.call.clone(), self.calls.concurrency, turn.task.waker.clone());
            self.backlog.iter().for_each(|waiting| caller.ask(waiting.number, waiting.event.value.clone()));
            caller
        });
        self.backlog
            .take_in(turn)
            .for_each(|waiting| caller.ask(waiting.number, waiting.event.value.clone()));

        let mut answered = Vec::new();
        while let Some(answer) = self.backlog.front().and_then(|oldest| caller.answer(oldest.number)) {
            answered.extend(self.backlog.pop().map(|waiting| (waiting.event, answer)));
        }
        let mut results = Vec::with_capacity(answered.len());
        for (event, answer) in answered {
            match answer {
                Ok(result) => results.push(event.with(result)),
                Err(cause) => self.give_up(turn, &event, &cause)?,
            }
        }
        turn.emit(0, results);
        self.backlog.hold_back(turn);
        turn.requests.full = self.backlog.is_too_large(turn)
            || self.backlog.len() >= self.calls.concurrency * RECORDS_PER_CALL;
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.backlog]
    }
}

impl<T: Data, U> MapAsync<T, U> {
    pub(crate) fn new(calls: Calls, call: Call<T, U>) -> Self {
        Self { calls, call, backlog: Backlog::default(), caller: None, skipped: 0 }
    }

    fn give_up(&mut self, turn: &mut Turn<'_>, event: &Event<T>, cause: &str) -> Result<()> {
        let (step, place) = (turn.step, turn.task.origin(event.stamp, || Ok(Vec::new())).place);
        match self.calls.on_failure {
            OnFailure::DeadLetter => turn.reject(event.stamp, &event.value, cause),
            OnFailure::Fail => Err(Error::failed(format!(
                "{place}: {cause}; step {step} is set to stop the job when a call fails"
            ))),
            OnFailure::Skip => {
                self.skipped += 1;
                if self.skipped.is_power_of_two() {
                    let skipped = self.skipped;
                    tracing::warn!("{place}: skipped by step {step} ({skipped} so far in its task): {cause}");
                }
                Ok(())
            }
        }
    }
}

/// Makes the calls. What it holds is bounded by the backlog.
struct Caller<T, U> {
    questions: mpsc::UnboundedSender<(u64, T)>,
    answers: Arc<Mutex<foldhash::HashMap<u64, Answer<U>>>>,
    _calling: AbortOnDropHandle<()>,
}

/// The outer error is a panic.
type Answer<U> = std::thread::Result<Result<U, String>>;

impl<T: Send + 'static, U: Send + 'static> Caller<T, U> {
    fn start(call: Call<T, U>, concurrency: usize, waker: Arc<Notify>) -> Self {
        let (questions, mut asked) = mpsc::unbounded_channel();
        let answers = Arc::new(Mutex::new(foldhash::HashMap::default()));
        let given = answers.clone();
        let calling = tokio::spawn(async move {
            let answer = |(number, record)| {
                AssertUnwindSafe(call(record)).catch_unwind().map(move |answer| (number, answer))
            };
            let mut calls =
                stream::poll_fn(|cx| asked.poll_recv(cx)).map(answer).buffer_unordered(concurrency);
            while let Some((number, answer)) = calls.next().await {
                given.lock().insert(number, answer);
                waker.notify_one();
            }
        });
        Self { questions, answers, _calling: AbortOnDropHandle::new(calling) }
    }

    fn ask(&self, number: u64, record: T) {
        // The receiver goes only when the runtime shuts down, which ends the job's task too.
        _ = self.questions.send((number, record));
    }

    /// A panic in the call goes on here, so that it fails the job as one in any other function does.
    fn answer(&self, number: u64) -> Option<Result<U, String>> {
        let answer = self.answers.lock().remove(&number)?;
        Some(answer.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}
