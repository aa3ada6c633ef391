use async_trait::async_trait;
use redbrook_core::broker::{Ability, Broker, DeadLetterQueue, DeadMessage, Membership, Subscription};
use redbrook_core::{Error, Message, Outgoing, Published, Result};

use super::dead::Morgue;
use super::declare::short;
use super::group::Member;
use super::publisher::Fate;
use super::topology::ExchangeChoice;
use super::wire::{self, Publication};
use super::{RabbitMq, Retries};

#[async_trait]
impl Broker for RabbitMq {
    fn name(&self) -> String {
        self.shared.endpoint.to_string()
    }

    fn can(&self, ability: Ability) -> bool {
        match ability {
            Ability::Order => true,
            Ability::Requeue => self.queue.retry_place() != Retries::Held,
            Ability::DeadLetterRetention => !self.queue.rejects,
            _ => false,
        }
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        let checked = messages.iter().map(|outgoing| match outgoing {
            Outgoing { due: Some(_), .. } => Err(Ability::Delay.missing_from(&self.name())),
            Outgoing { dedupe_id: Some(_), .. } => Err(Ability::Dedupe.missing_from(&self.name())),
            Outgoing { message, .. } => self.pack(topic, message),
        });
        let mut publications = Vec::with_capacity(messages.len());
        let checks: Vec<_> = checked
            .map(|publication| publication.map(|publication| publications.push(publication)))
            .collect();
        let mut sent = self.send(topic, &publications).await.into_iter();
        checks
            .into_iter()
            .filter_map(|check| check.map_or_else(|error| Some(Err(error)), |()| sent.next()))
            .collect()
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(Member::join(self, membership).await?))
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        Morgue::new(self, queue)?.list(after, limit).await
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        Morgue::new(self, queue)?.remove(ids, true).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        Morgue::new(self, queue)?.remove(ids, false).await
    }
}

impl RabbitMq {
    pub(super) fn pack(&self, topic: &str, message: &Message) -> Result<Publication> {
        let payload =
            message.payload.as_ref().ok_or_else(|| Ability::Tombstones.missing_from(&self.name()))?;
        self.check_size(payload.len())?;
        wire::pack(message, &short("a topic", topic)?, self.exchange.kind == ExchangeChoice::None)
    }

    /// A payload that the broker refuses would close the channel, and fail its whole batch.
    pub(super) fn check_size(&self, size: usize) -> Result<()> {
        match self.shared.endpoint.max_message_size {
            most if size > most => Err(Error::invalid(format!(
                "a payload of {size} bytes is over the limit of {most}; raise max_message_size, on RabbitMQ and in the URL"
            ))),
            _ => Ok(()),
        }
    }

    /// Publishes what was packed for `topic`.
    pub(super) async fn send(&self, topic: &str, publications: &[Publication]) -> Vec<Result<Published>> {
        let Some(first) = publications.first() else { return Vec::new() };
        let fates = self.shared.publisher.send(publications, Some((&first.exchange, &*self.exchange))).await;
        let result = |(fate, publication): (Result<Fate>, &Publication)| match fate? {
            Fate::Confirmed => {
                Ok(Published::new(publication.properties.message_id().clone().unwrap_or_default(), 0))
            }
            Fate::Returned => Err(Error::failed(format!(
                "RabbitMQ returned a message, since no queue of `{topic}` takes the routing key `{}`; \
                 start the group's consumer first, or bind a queue",
                publication.routing_key
            ))),
        };
        fates.into_iter().zip(publications).map(result).collect()
    }
}
