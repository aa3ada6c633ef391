//! Keeps a consumer, its messages and its leases alive. Retention in the background rides along.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::broker::{Delivery, Notice};
use redbrook_core::{Error, Result};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::Member;
use super::holds::Grip;
use super::partition::{Partition, Status};
use crate::queue::scripts::RENEW;
use crate::queue::{BATCH, try_each};

impl Member {
    /// Enters the consumer in each partition's roster. The first goes alone, so that a refusal leaves no trace.
    pub(super) async fn announce(&self) -> Result<()> {
        let view = self.view();
        let (first, rest) = view.partitions.split_at(1);
        for partitions in [first, rest] {
            try_each(partitions.iter().map(|partition| self.beat(partition, &[], true))).await?;
        }
        Ok(())
    }

    pub(super) async fn renew(&self, held: &[Arc<Delivery>]) -> Result<Vec<Notice>> {
        // One silent node must not hold up the next renewal on the others, or hide that a lease has run out.
        let patience = Instant::now() + (self.claim_after / 3).max(Duration::from_secs(1));
        let deadline = self.expire_leases().map_or(patience, |soonest| soonest.min(patience));
        let working = async {
            let (renewed, tended) = tokio::join!(self.renew_all(held), self.tend());
            renewed.and(tended)
        };
        let outcome = timeout_at(deadline, working).await;
        self.expire_leases();

        let view = self.view();
        let notices =
            view.partitions.iter().flat_map(|partition| std::mem::take(&mut partition.state().notices));
        let notices: Vec<_> = notices.collect();
        // The notices cannot wait, and an error that matters will come again.
        if notices.is_empty() {
            outcome.map_err(|_| Error::unavailable("the server has not answered a renewal in time"))??;
        }
        Ok(notices)
    }

    /// Returns when the next of the other leases ends.
    fn expire_leases(&self) -> Option<Instant> {
        let (view, now) = (self.view(), Instant::now());
        let ends = view.partitions.iter().filter_map(|partition| {
            let mut state = partition.state();
            if state.lease?.until <= now {
                state.lose_lease();
            }
            Some(state.lease?.until)
        });
        ends.min()
    }

    async fn tend(&self) -> Result<()> {
        self.follow_layout().await?;
        let policy = &self.membership.dead_letters;
        if policy.max_age.is_some() {
            self.dead_letters.retain(policy).await?;
        }
        Ok(())
    }

    /// Messages that come and go quickly are never renewed.
    async fn renew_all(&self, held: &[Arc<Delivery>]) -> Result<()> {
        let (view, now) = (self.view(), Instant::now());
        let mut aging = vec![Vec::new(); view.partitions.len()];
        for delivery in held {
            let index = delivery.partition as usize;
            if let (Some(partition), Some(grip)) = (view.partitions.get(index), Grip::of(delivery))
                && partition.state().holds.is_older_than(grip, self.claim_after / 10, now)
            {
                aging[index].push((grip, &*delivery.id));
            }
        }
        let renewing =
            view.partitions.iter().zip(&aging).map(|(partition, aging)| self.renew_in(partition, aging));
        try_each(renewing).await.map(drop)
    }

    async fn renew_in(&self, partition: &Partition, aging: &[(Grip, &str)]) -> Result<()> {
        let (first, rest) = aging.split_at(aging.len().min(BATCH));
        self.beat(partition, first, false).await?;
        for batch in rest.chunks(BATCH) {
            self.beat(partition, batch, false).await?;
        }
        Ok(())
    }

    /// Runs `renew.lua`, which also hands over a partition that has been yielded and is settled.
    pub(super) async fn beat(
        &self,
        partition: &Partition,
        aging: &[(Grip, &str)],
        is_joining: bool,
    ) -> Result<()> {
        let _turn = partition.turn.lock().await;
        let (view, sent_at) = (self.view(), Instant::now());
        let command = {
            let state = partition.state();
            let mut options = partition.introduction(self, &state);
            options["joining"] = is_joining.into();
            options["hand_over"] = (state.is_yielding() && state.holds.is_empty()).into();
            options["retention"] = json!(view.layout.settings.retention);
            options["after_ack"] = json!(view.layout.settings.after_ack);
            let tickets: Vec<_> = aging.iter().map(|(grip, _)| grip.ticket.to_string()).collect();
            partition.place.command(&RENEW, options).arg(tickets)
        };
        let (status, gone): (Vec<u8>, HashSet<String>) = self.broker.call(command).await?;

        let (mut state, mut ids) = (partition.state(), Vec::new());
        let had_lease = state.lease.is_some();
        state.heed(&Status::read(&status)?, sent_at + self.claim_after);
        if had_lease && state.lease.is_none() {
            self.wake.notify_one();
        }
        for &(grip, id) in aging {
            if gone.is_empty() || !gone.contains(&grip.ticket.to_string()) {
                state.holds.renew(grip, sent_at);
            } else if state.holds.get(grip).is_some_and(|hold| !hold.is_ending) {
                state.holds.end(grip);
                ids.push(id.to_owned());
            }
        }
        if !ids.is_empty() {
            state.notices.push(Notice::Taken { partition: partition.index, ids });
        }
        Ok(())
    }
}
