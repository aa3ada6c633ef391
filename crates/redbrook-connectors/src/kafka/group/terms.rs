//! What a member is told once: its topics, its start and its limits.

use std::ops::Range;
use std::time::Duration;

use rdkafka::ClientConfig;
use redbrook_core::broker::{Ability, Membership, Notice, Start};
use redbrook_core::{Error, ErrorKind, Result};

use super::ledger::Ledger;
use crate::kafka::metadata_client::{Mark, MetadataClient};
use crate::kafka::partition::gap;
use crate::kafka::{KafkaConfig, names};

/// What to do when the group's offset is no longer in the partition: `auto.offset.reset`.
#[derive(Clone, Copy)]
enum OnGap {
    Oldest,
    Newest,
    Stop,
}

pub(super) struct Terms {
    pub membership: Membership,
    pub dead_topic: String,
    pub replay_topic: String,
    pub max_poll_interval: Duration,
    on_gap: OnGap,
    /// For each partition, where a new group starts, if that is not the beginning.
    starts: Vec<u64>,
}

impl Terms {
    pub(super) fn new(config: &KafkaConfig, membership: &Membership) -> Result<Self> {
        let Membership { topic, group, start, claim_after, dead_letters, .. } = membership;
        let lacking = [
            (matches!(start, Some(Start::After(_))), Ability::StartAfter),
            (claim_after.is_some(), Ability::ClaimAfter),
            (dead_letters.max_len.is_some() || dead_letters.max_age.is_some(), Ability::DeadLetterRetention),
        ];
        if let Some((_, ability)) = lacking.into_iter().find(|(is_asked, _)| *is_asked) {
            return Err(ability.missing_from(&config.to_string()));
        }
        for property in ["enable.auto.commit", "enable.auto.offset.store"] {
            if config.get(property).is_some() && config.effective(property)? {
                let problem = "this consumer commits a message only once it is done";
                return Err(Error::invalid(format!("{config}: {problem}; leave {property} unset")));
            }
        }
        let on_gap = match config.get("auto.offset.reset").map(str::to_ascii_lowercase).as_deref() {
            Some("error") => OnGap::Stop,
            Some("latest" | "largest" | "end") => OnGap::Newest,
            _ => OnGap::Oldest,
        };
        Ok(Self {
            dead_topic: names::dead(topic, group, dead_letters.destination.as_deref())?,
            replay_topic: names::replay(topic, group)?,
            max_poll_interval: Duration::from_millis(config.effective("max.poll.interval.ms")?),
            membership: membership.clone(),
            on_gap,
            starts: Vec::new(),
        })
    }

    pub(super) fn client_config(&self, config: &KafkaConfig) -> Result<ClientConfig> {
        let mut client = config.for_member(&self.membership.group)?;
        // librdkafka would close a gap without saying how large it was.
        client.set("auto.offset.reset", "error").set("enable.auto.offset.store", "false");
        if config.get("client.id").is_none() {
            client.set("client.id", &self.membership.consumer);
        }
        // A consumer of several topics is a member for each, and those would fence one another.
        if let Some(instance) = config.get("group.instance.id") {
            client.set("group.instance.id", format!("{instance}-{}", self.membership.topic));
        }
        Ok(client)
    }

    /// Fixes where a new group starts, if that is the end. It is committed at once, or a consumer that stopped before
    /// its first assignment would leave the next one to start at a later end.
    pub(super) fn found_group(&mut self, metadata_client: &MetadataClient) -> Result<()> {
        let topic = &self.membership.topic;
        let unknown = || Error::unavailable(format!("the cluster does not know the new topic `{topic}` yet"));
        let partitions = 0..metadata_client.partitions(topic)?.ok_or_else(unknown)?;
        // This also finds out whether the user may use the group.
        let is_new = metadata_client.committed(topic, partitions.clone())?.iter().all(Option::is_none);
        if is_new && self.membership.start == Some(Start::End) {
            self.starts = partitions
                .map(|partition| Ok(metadata_client.extent(topic, partition)?.end))
                .collect::<Result<_>>()?;
            match metadata_client.commit(topic, (0..).zip(self.starts.iter().copied())) {
                // The group has members already, so it is left to the assignment.
                Err(error) if error.kind() == ErrorKind::Unavailable => tracing::debug!("{error}"),
                Err(error) => return Err(error),
                // If the offsets go, as they do with a deleted topic, these would pass over the new topic's messages.
                Ok(()) => self.starts.clear(),
            }
        }
        Ok(())
    }

    /// Whether the topic of replays exists. A user who may not see it gets none.
    pub(super) fn has_replays(&self, metadata_client: &MetadataClient) -> Result<bool> {
        match metadata_client.partitions(&self.replay_topic) {
            Err(error) if error.kind() != ErrorKind::Unavailable => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// Whether the group has committed every message of its topics.
    pub(super) fn is_all_committed(&self, metadata_client: &MetadataClient) -> Result<bool> {
        let replays = self.has_replays(metadata_client)?.then_some(&self.replay_topic);
        for topic in [&self.membership.topic].into_iter().chain(replays) {
            let marks =
                metadata_client.committed(topic, 0..metadata_client.partitions(topic)?.unwrap_or(0))?;
            for (partition, mark) in (0..).zip(marks) {
                let extent = metadata_client.extent(topic, partition)?;
                if mark.map_or(extent.start, |mark| mark.offset) != extent.end {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The number that the consumer knows a partition by. Those of the replays count down from the top.
    pub(super) fn lane(&self, topic: &str, partition: i32) -> u32 {
        if topic == self.membership.topic { partition.cast_unsigned() } else { !partition.cast_unsigned() }
    }

    /// The reverse of [`lane`](Self::lane).
    pub(super) fn partition(&self, lane: u32) -> (&str, u32) {
        if is_replay(lane) { (&self.replay_topic, !lane) } else { (&self.membership.topic, lane) }
    }

    /// Where to take up a partition that holds `extent`, and what the group has lost in it.
    pub(super) fn resume(
        &self,
        lane: u32,
        committed: Option<&Mark>,
        extent: &Range<u64>,
    ) -> Result<(Ledger, Option<Notice>)> {
        let start = self.starts.get(lane as usize).copied().unwrap_or(extent.start);
        let mark = committed.cloned().unwrap_or_else(|| Mark::at(start));
        let mut ledger = Ledger::from(&mark);
        let is_cut_short = ledger.frontier() > extent.end;
        let Some(gap) = gap(if is_cut_short { ledger.frontier() } else { mark.offset }, extent) else {
            return Ok((ledger, None));
        };
        let (topic, partition) = self.partition(lane);
        let gap = format!("partition {partition} of `{topic}`: {gap}");
        let (offset, place) = match self.on_gap {
            OnGap::Oldest => (extent.start, "its oldest message"),
            OnGap::Newest => (extent.end, "its end"),
            OnGap::Stop => {
                return Err(Error::damaged(format!(
                    "{gap}; to go on, set auto.offset.reset to earliest or latest"
                )));
            }
        };
        if is_cut_short {
            ledger = Ledger::from(&Mark::at(extent.start));
        }
        let count = ledger.skip_to(offset);
        Ok((ledger, Some(Notice::Lost { count, detail: format!("{gap}; going on from {place}") })))
    }
}

pub(super) fn is_replay(lane: u32) -> bool {
    lane.cast_signed() < 0
}
