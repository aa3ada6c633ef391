//! Decides which partitions to ask, for how much, and when to wait.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redbrook_client::Client;
use redbrook_core::broker::Fetched;
use redbrook_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use super::Member;
use super::bells::Bells;
use super::partition::{Partition, State};
use super::take::Way;
use crate::entries::Pager;
use crate::queue::each;

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Fetcher {
    bells: Bells,
    /// The partition to ask first, so that all get their turn.
    next: usize,
    /// An error that had to wait, since the same fetch had taken hold of messages.
    failure: Option<Error>,
}

impl Fetcher {
    pub(super) fn new(client: Client) -> Self {
        Self { bells: Bells::new(client), next: 0, failure: None }
    }

    pub(super) async fn fetch(&mut self, member: &Member, limit: usize, wait: Duration) -> Result<Fetched> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (deadline, is_ordered) = (Instant::now() + wait.min(LONGEST_WAIT), member.membership.ordered);
        // No bell can answer in no time.
        let mut must_look_everywhere = wait.is_zero();
        loop {
            let partitions = &member.view().partitions;
            let mut fetched = Fetched::default();
            let outcome = self.gather(member, partitions, limit, &mut fetched).await;
            if !(fetched.deliveries.is_empty() && fetched.notices.is_empty()) {
                self.failure = outcome.err().filter(|error| error.kind() != ErrorKind::Unavailable);
                if self.bells.is_due_while_busy() {
                    self.bells.set(partitions, is_ordered, &member.wake);
                }
                return Ok(fetched);
            }
            outcome?;
            if std::mem::take(&mut must_look_everywhere) {
                partitions.iter().for_each(|partition| partition.state().look_at = None);
            } else if member.is_interrupted.load(Ordering::Acquire) || Instant::now() >= deadline {
                return Ok(fetched);
            } else {
                self.bells.set(partitions, is_ordered, &member.wake);
                let next_look = partitions.iter().map(|partition| partition.state().look_at).min().flatten();
                let until = next_look.map_or_else(Instant::now, |next_look| next_look.min(deadline));
                // Woken or not, it is time to see what is due.
                timeout_at(until, member.wake.notified()).await.ok();
            }
        }
    }

    /// Takes what is at hand, in rounds that share the room among the partitions. Looks go before plain reads, since
    /// they bring the older messages.
    async fn gather(
        &mut self,
        member: &Member,
        partitions: &[Arc<Partition>],
        limit: usize,
        fetched: &mut Fetched,
    ) -> Result<()> {
        let (started, is_ordered) = (Instant::now(), member.membership.ordered);
        let needs = |way, state: &State| match way {
            Way::Look => state.look_at.is_none_or(|due| due <= started) || (is_ordered && state.is_unread),
            Way::Read => state.is_unread && !is_ordered,
        };
        let mut bytes = 0;
        while fetched.deliveries.len() < limit && bytes < Pager::REPLY_BYTES {
            let room = limit - fetched.deliveries.len();
            let (served, waiting) = partitions.split_at(self.next.min(partitions.len()));
            let choose = |way| {
                let needy = waiting.iter().chain(served).filter(|partition| needs(way, &partition.state()));
                let chosen: Vec<_> = needy.take(room).collect();
                Some((way, chosen.last()?.index, chosen))
            };
            let Some((way, last, chosen)) = choose(Way::Look).or_else(|| choose(Way::Read)) else { break };
            self.next = last as usize + 1;

            let mut outcome = Ok(());
            for haul in
                each(chosen.iter().map(|partition| member.take(partition, way, room / chosen.len()))).await
            {
                match haul {
                    Ok(mut haul) => {
                        fetched.notices.append(&mut haul.fetched.notices);
                        fetched.deliveries.append(&mut haul.fetched.deliveries);
                        bytes += haul.bytes;
                    }
                    Err(error) => outcome = Err(error),
                }
            }
            outcome?;
        }
        Ok(())
    }
}
