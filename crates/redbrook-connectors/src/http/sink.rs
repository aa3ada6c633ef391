use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::future::join_all;
use redbrook_core::sink::{Delivery, Opening, Receipt, Refusal, Sink};
use redbrook_core::{Backoff, Cause, Encoder, Error, Json, Marker, Result, TaskId};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{Endpoint, Verdict};

/// Posts each record, at least once. A repeat has the same `Idempotency-Key` header.
///
/// | [`Verdict`] of the status | What follows |
/// |---|---|
/// | `Accept` | The next record |
/// | `Retry`, or no answer | The job pauses, and tries again, after `Retry-After` if there is one |
/// | `Stop` | The job stops, since every record would fare the same |
/// | `Reject` | The record goes to the dead letters |
#[must_use = "a sink does nothing until a job writes to it"]
pub struct HttpSink<T> {
    endpoint: Endpoint,
    encoder: Box<dyn Encoder<T>>,
    content_type: String,
    concurrency: usize,
    backoff: Backoff,
    interrupted: Mutex<HashMap<(TaskId, String), Progress>>,
}

/// How far a delivery has come, so that a pause does not send its start again.
struct Progress {
    of: (u64, Marker),
    /// The records that are left, the next one last, each with the number of times that it has failed.
    left: Vec<(usize, u32)>,
    refusals: Vec<Refusal>,
    not_before: Instant,
}

impl<T: 'static> HttpSink<T> {
    /// Posts what `encoder` makes, which is of this `content_type`.
    pub fn new(endpoint: Endpoint, encoder: impl Encoder<T>, content_type: impl Into<String>) -> Self {
        let (encoder, content_type, backoff) =
            (Box::new(encoder), content_type.into(), Backoff::exponential().forever());
        Self { endpoint, encoder, content_type, concurrency: 1, backoff, interrupted: Mutex::default() }
    }

    /// Posts JSON, through serde.
    pub fn json(endpoint: Endpoint) -> Self
    where
        T: Serialize,
    {
        Self::new(endpoint, Json, "application/json")
    }

    /// How many requests each task makes at once. With more than 1, the default, they can overtake one another.
    pub fn concurrency(self, requests: usize) -> Self {
        Self { concurrency: requests, ..self }
    }

    /// The waits after the server has answered that it failed, and the attempts after which the record goes to the dead
    /// letters. Default: 1 s, doubling to a minute, for ever. A request that gets no answer spends no attempt.
    pub fn retry(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    fn interrupted(&self) -> MutexGuard<'_, HashMap<(TaskId, String), Progress>> {
        self.interrupted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn post(&self, delivery: &Delivery, progress: &mut Progress) -> Result<()> {
        let records: Vec<Bytes> =
            delivery.records.iter().map(|record| delivery.records.bytes().slice_ref(record)).collect();
        let records = &records;
        let post = |&(index, _): &(usize, u32)| async move {
            let key = delivery.record_id(index);
            let headers =
                [("content-type", self.content_type.as_bytes()), ("idempotency-key", key.as_bytes())];
            self.endpoint.post(&headers, records[index].clone()).await
        };
        sleep_until(progress.not_before).await;
        while !progress.left.is_empty() {
            let group = progress.left.split_off(progress.left.len().saturating_sub(self.concurrency));
            let (answers, mut trouble) = (join_all(group.iter().map(post)).await, Ok(()));
            for ((index, mut failures), answer) in group.into_iter().zip(answers) {
                let error = match answer {
                    Ok(answer) if answer.is_success() => continue,
                    Ok(answer) if answer.verdict() == Verdict::Stop => {
                        return Err(self.endpoint.refusal(&answer));
                    }
                    Ok(answer) => {
                        failures = failures.saturating_add(1);
                        let Some(wait) = self.backoff.after(failures).filter(|_| answer.is_transient())
                        else {
                            progress.refusals.push(Refusal::new(&records[index], answer));
                            continue;
                        };
                        progress.not_before =
                            progress.not_before.max(Instant::now() + answer.retry_after.unwrap_or(wait));
                        Error::unavailable(answer).at(&self.endpoint)
                    }
                    Err(error) => error,
                };
                progress.left.push((index, failures));
                trouble = Err(error);
            }
            trouble?;
        }
        Ok(())
    }
}

impl<T: Send + 'static> Sink for HttpSink<T> {
    type Item = T;

    fn name(&self) -> String {
        format!("http {}", self.endpoint)
    }

    fn may_refuse(&self) -> bool {
        true
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.encoder.encode(record, out)
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        if self.concurrency == 0 {
            return Err(Error::invalid("`concurrency` must be above zero").at(self.name()));
        }
        self.backoff.check()
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let (sender, of) =
            ((delivery.task, delivery.step.clone()), (delivery.job.generation, delivery.marker));
        let earlier = self.interrupted().remove(&sender).filter(|progress| progress.of == of);
        let mut progress = earlier.unwrap_or_else(|| {
            let left = (0..delivery.records.len()).rev().map(|index| (index, 0)).collect();
            Progress { of, left, refusals: Vec::new(), not_before: Instant::now() }
        });
        match self.post(delivery, &mut progress).await {
            Ok(()) => Ok(Receipt::without(progress.refusals)),
            Err(error) => {
                self.interrupted().insert(sender, progress);
                Err(error)
            }
        }
    }
}

impl<T> fmt::Debug for HttpSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSink").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
