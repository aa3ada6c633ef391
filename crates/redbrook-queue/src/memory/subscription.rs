use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redbrook_core::broker::{Delivery, Fetched, Membership, Notice, Settlement, Subscription};
use redbrook_core::{Error, Result};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::MemoryBroker;
use super::group::Group;
use super::topic::{Log, Topic};
use crate::later;

pub(super) struct MemorySubscription {
    broker: MemoryBroker,
    membership: Membership,
    member: u64,
    interrupted: CancellationToken,
}

impl MemorySubscription {
    pub(super) fn new(broker: MemoryBroker, membership: Membership, member: u64) -> Self {
        Self { broker, membership, member, interrupted: CancellationToken::new() }
    }

    fn group<'a>(&self, topic: &'a mut Topic) -> Result<(&'a mut Group, &'a [Log])> {
        let group = topic.groups.get_mut(&self.membership.group);
        Ok((group.ok_or_else(|| Error::damaged("the group is gone"))?, &topic.logs))
    }

    fn leave(&self) {
        self.broker.change(&self.membership.topic, |topic| {
            if let Some(group) = topic.groups.get_mut(&self.membership.group) {
                group.leave(self.member);
            }
        });
    }
}

#[async_trait]
impl Subscription for MemorySubscription {
    async fn fetch(&self, limit: usize, wait: Duration) -> Result<Fetched> {
        let deadline = later(Instant::now(), wait);
        loop {
            let changed = self.broker.shared.changed.notified();
            let (fetched, wake_at) = self.broker.look(&self.membership.topic, |topic| {
                let delayed = topic.next_due();
                let (group, logs) = self.group(topic)?;
                let fetched = group.fetch(self.member, logs, limit)?;
                Ok((fetched, delayed.into_iter().chain(group.next_due()).fold(deadline, Instant::min)))
            })?;
            if !fetched.deliveries.is_empty() || !fetched.notices.is_empty() || Instant::now() >= deadline {
                return Ok(fetched);
            }
            tokio::select! {
                biased;
                () = self.interrupted.cancelled() => return Ok(fetched),
                () = changed => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    async fn interrupt(&self) {
        self.interrupted.cancel();
    }

    async fn extend(&self, held: &[Arc<Delivery>]) -> Result<Vec<Notice>> {
        self.broker.change(&self.membership.topic, |topic| {
            self.group(topic)?.0.extend(self.member, held.iter().map(Arc::as_ref))
        })
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<()> {
        self.broker.change(&self.membership.topic, |topic| {
            self.group(topic)?.0.settle(self.member, &self.membership, settlements);
            Ok(())
        })
    }

    async fn is_empty(&self) -> Result<bool> {
        self.broker
            .look(&self.membership.topic, |topic| self.group(topic).map(|(group, logs)| group.is_empty(logs)))
    }

    async fn close(&self) -> Result<()> {
        self.leave();
        Ok(())
    }
}

impl Drop for MemorySubscription {
    fn drop(&mut self) {
        self.leave();
    }
}
