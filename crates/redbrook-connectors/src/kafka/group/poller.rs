//! A member's two threads. The poller never stops calling librdkafka, however slow the handlers are, and the committer
//! does what blocks: commits, and looking for replays.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Message as _};
use redbrook_core::{ErrorKind, Result};

use super::polled::Polled;
use super::rebalancer::{Client, Rebalancer};
use super::state::{Phase, Shared};
use crate::kafka::error::code_of;
use crate::kafka::metadata_client::absolute;
use crate::kafka::record::Copier;
use crate::kafka::threads::no_thread;

const POLL_WAIT: Duration = Duration::from_millis(50);
const BATCH: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
/// How long the inbox is full before the partitions are paused. A pause throws away what librdkafka has fetched.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
const COMMIT_EVERY: Duration = Duration::from_millis(100);
const LOOK_FOR_REPLAYS_EVERY: Duration = Duration::from_secs(5);

/// Runs a member until it closes, and gives the outcome of its last commit.
pub(super) fn run(client: &Client) -> Result<()> {
    let rebalancer = &**client.context();
    std::thread::scope(|scope| {
        let committer = std::thread::Builder::new().name("redbrook-kafka".into());
        committer.spawn_scoped(scope, || committer_work(client, rebalancer)).map_err(no_thread)?;
        // Whatever ends the poller, a panic too, must end the committer.
        let _closing = Closing(Arc::clone(&rebalancer.shared));
        Poller { client, rebalancer, copier: Copier::default(), paused: None, reads_replays: None }.run();
        last_commit(client, rebalancer)
    })
}

struct Closing(Arc<Shared>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.enter(Phase::Closing);
    }
}

fn committer_work(client: &Client, rebalancer: &Rebalancer) {
    let (shared, mut looked_at) = (&*rebalancer.shared, Instant::now());
    while shared.wait(&shared.for_committer, COMMIT_EVERY, |_| false).phase < Phase::Closing {
        match rebalancer.commit(client) {
            Err(error) if error.kind() == ErrorKind::Unavailable => tracing::debug!("{error}"),
            Err(error) => shared.report(error),
            Ok(()) => {}
        }
        if looked_at.elapsed() >= LOOK_FOR_REPLAYS_EVERY && !shared.lock().has_replays {
            let found = rebalancer.terms.has_replays(&rebalancer.metadata_client) == Ok(true);
            (shared.lock().has_replays, looked_at) = (found, Instant::now());
        }
    }
}

/// It sits out a rebalance or an outage, for as long as the consumer waits.
fn last_commit(client: &Client, rebalancer: &Rebalancer) -> Result<()> {
    loop {
        match rebalancer.commit(client) {
            Err(error) if error.kind() == ErrorKind::Unavailable => tracing::debug!("{error}"),
            committed => return committed,
        }
        let until = Instant::now() + COMMIT_EVERY;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            drop(client.poll(left));
        }
    }
}

struct Poller<'a> {
    client: &'a Client,
    rebalancer: &'a Rebalancer,
    copier: Copier,
    /// What is paused, and the epoch in which that was the whole assignment.
    paused: Option<(TopicPartitionList, u64)>,
    /// `None` while it is not subscribed.
    reads_replays: Option<bool>,
}

impl Poller<'_> {
    fn run(mut self) {
        let (shared, mut batch) = (&*self.rebalancer.shared, Vec::with_capacity(BATCH));
        while shared.lock().phase < Phase::Closing {
            if let Err(error) = self.turn(&mut batch) {
                self.heed(&error);
            }
        }
    }

    fn turn(&mut self, batch: &mut Vec<Polled>) -> KafkaResult<()> {
        self.subscribe()?;
        self.keep_pace()?;
        let (mut bytes, mut result) = (0, Ok(()));
        // A rebalance ends the batch, so none has messages of two epochs.
        while batch.len() < BATCH && bytes < BATCH_BYTES && result.is_ok() {
            match self.client.poll(if batch.is_empty() { POLL_WAIT } else { Duration::ZERO }) {
                Some(Ok(raw)) => {
                    let polled = Polled::new(self.lane_of(&raw), &raw, &mut self.copier);
                    bytes += polled.message.size();
                    batch.push(polled);
                }
                Some(Err(error)) => result = Err(error),
                None => break,
            }
        }
        if batch.is_empty() {
            return result.and_then(|()| self.pass_markers());
        }
        let shared = &self.rebalancer.shared;
        let mut state = shared.lock();
        batch.drain(..).for_each(|polled| state.admit(polled));
        drop(state);
        shared.for_fetch.notify_one();
        result
    }

    fn subscribe(&mut self) -> KafkaResult<()> {
        let (terms, has_replays) = (&self.rebalancer.terms, self.rebalancer.shared.lock().has_replays);
        if self.reads_replays.replace(has_replays) == Some(has_replays) {
            return Ok(());
        }
        let topics = [terms.membership.topic.as_str(), &terms.replay_topic];
        self.client.subscribe(&topics[..1 + usize::from(has_replays)])
    }

    /// Returns when there is room for a batch, or else with every partition paused.
    fn keep_pace(&mut self) -> KafkaResult<()> {
        let shared = &*self.rebalancer.shared;
        if let Some((_, epoch)) = self.paused {
            let state = shared.lock();
            // librdkafka would keep a partition paused even when it is revoked and given back.
            if !state.has_room(2) && state.epoch == epoch {
                return Ok(());
            }
        }
        if let Some((partitions, _)) = self.paused.take() {
            self.client.resume(&partitions)?;
        }
        let patience = PAUSE_AFTER.min(self.rebalancer.terms.max_poll_interval / 4);
        let state = shared.wait(&shared.for_poller, patience, |state| state.has_room(1));
        let (is_full, epoch) = (!state.has_room(1), state.epoch);
        drop(state);
        if is_full {
            let partitions = self.client.assignment()?;
            self.client.pause(&partitions)?;
            self.paused = Some((partitions, epoch));
        }
        Ok(())
    }

    /// The markers of transactions take up offsets, and no poll returns them. Without this, a group whose partition
    /// ends in one would never catch up.
    fn pass_markers(&self) -> KafkaResult<()> {
        let positions = self.client.position()?;
        let mut state = self.rebalancer.shared.lock();
        for entry in positions.elements() {
            let lane = state.lanes.get_mut(&self.rebalancer.terms.lane(entry.topic(), entry.partition()));
            if let Some((lane, offset)) = lane.zip(absolute(entry.offset())) {
                lane.ledger.skip_to(offset);
            }
        }
        Ok(())
    }

    fn lane_of(&self, raw: &BorrowedMessage<'_>) -> u32 {
        match self.reads_replays {
            Some(false) => raw.partition().cast_unsigned(),
            _ => self.rebalancer.terms.lane(raw.topic(), raw.partition()),
        }
    }

    fn heed(&mut self, error: &KafkaError) {
        match (error, code_of(error)) {
            // The assignment that follows finds the gap, and deals with it.
            (_, Some(Code::AutoOffsetReset | Code::LogTruncation)) => {
                self.client.unsubscribe();
                self.reads_replays = None;
            }
            // One broker's connection is no outage.
            (KafkaError::PartitionEOF(_), _) | (_, Some(Code::BrokerTransportFailure)) => {}
            _ => {
                let action = format!("read `{}`", self.rebalancer.terms.membership.topic);
                self.rebalancer.shared.report(self.rebalancer.witness.explain(action, error));
            }
        }
    }
}
