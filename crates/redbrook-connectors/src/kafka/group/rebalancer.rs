//! Takes partitions up, commits their offsets, and hands them over.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use redbrook_core::broker::Notice;
use redbrook_core::{ErrorKind, Result};

use super::state::{Lane, Phase, Shared, State};
use super::terms::Terms;
use crate::kafka::error::{Witness, code_of};
use crate::kafka::metadata_client::{Mark, MetadataClient};
use crate::kafka::threads::lock;

const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) type Client = BaseConsumer<Rebalancer>;

/// librdkafka calls it from inside a poll, and the rebalance waits until it returns.
pub(super) struct Rebalancer {
    pub shared: Arc<Shared>,
    pub terms: Arc<Terms>,
    pub metadata_client: MetadataClient,
    pub witness: Witness,
    /// Held during a commit, so that an older one never overtakes a newer. It says whether the broker refuses notes.
    pub committing: Mutex<bool>,
}

impl Rebalancer {
    /// Commits each partition that has moved since its last commit.
    pub(super) fn commit(&self, client: &Client) -> Result<()> {
        let mut refuses_notes = lock(&self.committing);
        let news = |(&number, lane): (&u32, &Lane)| {
            let mark = lane.ledger.mark();
            let mark = if *refuses_notes { Mark::at(mark.offset) } else { mark };
            (lane.committed.as_ref() != Some(&mark)).then_some((number, lane.epoch, mark))
        };
        let marks: Vec<_> = match &*self.shared.lock() {
            State { phase: Phase::Dropped, .. } => Vec::new(),
            state => state.lanes.iter().filter_map(news).collect(),
        };
        if marks.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (number, _, mark) in &marks {
            let (topic, partition) = self.terms.partition(*number);
            mark.add_to(&mut list, topic, partition)?;
        }
        match client.commit(&list, CommitMode::Sync) {
            Ok(()) => {}
            Err(error)
                if code_of(&error) == Some(RDKafkaErrorCode::OffsetMetadataTooLarge) && !*refuses_notes =>
            {
                tracing::warn!("offset.metadata.max.bytes is below 4096, so a handover may repeat messages");
                *refuses_notes = true;
                drop(refuses_notes);
                return self.commit(client);
            }
            Err(error) => return Err(self.witness.explain("commit offsets", &error)),
        }
        let mut state = self.shared.lock();
        for (number, epoch, mark) in marks {
            if let Some(lane) = state.lanes.get_mut(&number).filter(|lane| lane.epoch == epoch) {
                lane.committed = Some(mark);
            }
        }
        Ok(())
    }

    /// The partitions, each with the offset to read it from. It keeps trying while the cluster is unavailable.
    fn take_up(&self, assigned: &TopicPartitionList) -> Option<TopicPartitionList> {
        while self.shared.lock().phase < Phase::Closing {
            match self.open_lanes(assigned) {
                Ok(list) => return Some(list),
                Err(error) => {
                    let passes = error.kind() == ErrorKind::Unavailable;
                    self.shared.report(error);
                    if !passes {
                        break;
                    }
                }
            }
            drop(self.shared.wait(&self.shared.for_poller, RETRY_AFTER, |_| false));
        }
        None
    }

    fn open_lanes(&self, assigned: &TopicPartitionList) -> Result<TopicPartitionList> {
        let (mut list, mut lanes, mut losses) = (TopicPartitionList::new(), Vec::new(), Vec::new());
        for (number, committed) in
            self.numbers(assigned).into_iter().zip(self.metadata_client.committed_of(assigned.clone())?)
        {
            let (topic, partition) = self.terms.partition(number);
            let (ledger, loss) = self.terms.resume(
                number,
                committed.as_ref(),
                &self.metadata_client.extent(topic, partition)?,
            )?;
            Mark::at(ledger.mark().offset).add_to(&mut list, topic, partition)?;
            lanes.push((number, ledger, committed));
            losses.extend(loss);
        }
        let mut state = self.shared.lock();
        state.epoch += 1;
        let epoch = state.epoch;
        for (number, ledger, committed) in lanes {
            state.lanes.insert(number, Lane { epoch, ledger, held: 0, committed, is_leaving: false });
        }
        state.notices.extend(losses);
        self.shared.for_fetch.notify_one();
        Ok(list)
    }

    /// Lets the running handlers finish and commits them, unless the partitions are another member's already.
    fn hand_over(&self, client: &Client, revoked: &TopicPartitionList) {
        let (shared, numbers) = (&*self.shared, self.numbers(revoked));
        let tell = |state: &mut State, notice: fn(u32, u64) -> Notice| {
            let busy = state.lanes.iter().filter(|(_, lane)| lane.is_leaving && lane.held > 0);
            let notices: Vec<_> = busy.map(|(&number, lane)| notice(number, lane.epoch)).collect();
            state.notices.extend(notices);
            shared.for_fetch.notify_one();
        };
        {
            let mut state = shared.lock();
            state.lanes.iter_mut().for_each(|(number, lane)| lane.is_leaving = numbers.contains(number));
            state.drop_leaving();
        }
        if !client.assignment_lost() {
            tell(&mut shared.lock(), |partition, epoch| Notice::Yield { partition, epoch });
            let is_settled =
                |state: &State| state.lanes.values().all(|lane| !lane.is_leaving || lane.held == 0);
            // The group waits for this member for the whole interval, and the commit needs its share.
            drop(shared.wait(&shared.for_poller, self.terms.max_poll_interval / 2, is_settled));
            if let Err(error) = self.commit(client) {
                tracing::warn!("the next owner of a partition may repeat some messages: {error}");
            }
        }
        let mut state = shared.lock();
        tell(&mut state, |partition, epoch| Notice::Revoked { partition, epoch });
        state.lanes.retain(|_, lane| !lane.is_leaving);
    }

    fn numbers(&self, list: &TopicPartitionList) -> Vec<u32> {
        list.elements().iter().map(|entry| self.terms.lane(entry.topic(), entry.partition())).collect()
    }
}

impl ConsumerContext for Rebalancer {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_cooperative = matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            // A member that is about to leave must still answer. With no lanes, it drops whatever it is sent.
            let taken_up = self.take_up(partitions);
            let list = taken_up.as_ref().unwrap_or(partitions);
            if is_cooperative { client.incremental_assign(list) } else { client.assign(list) }
        } else {
            self.hand_over(client, partitions);
            if is_cooperative { client.incremental_unassign(partitions) } else { client.unassign() }
        };
        if let Err(error) = answered {
            self.shared.report(self.witness.explain("follow a rebalance", &error));
        }
    }
}

impl ClientContext for Rebalancer {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.witness.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}
