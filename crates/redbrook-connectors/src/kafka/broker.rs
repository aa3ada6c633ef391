use async_trait::async_trait;
use redbrook_core::broker::{Ability, Broker, DeadLetterQueue, DeadMessage, Membership, Subscription};
use redbrook_core::{Outgoing, Published, Result};

use super::Kafka;
use super::dead::DeadLetters;
use super::group::Member;

#[async_trait]
impl Broker for Kafka {
    fn name(&self) -> String {
        self.config().to_string()
    }

    fn can(&self, ability: Ability) -> bool {
        matches!(ability, Ability::Tombstones | Ability::Order | Ability::History)
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        let producer = match self.producer_for(topic).await {
            Ok(producer) => producer,
            Err(error) => return vec![Err(error); messages.len()],
        };
        let lacking = |outgoing: &Outgoing| {
            outgoing.due.map(|_| Ability::Delay).or(outgoing.dedupe_id.as_ref().map(|_| Ability::Dedupe))
        };
        let fit: Vec<_> = messages.iter().filter(|it| lacking(it).is_none()).map(|it| &it.message).collect();
        let mut sent = producer.send_all(topic, &fit).await.into_iter();
        let result = |outgoing| match lacking(outgoing) {
            Some(ability) => Some(Err(ability.missing_from(&self.name()))),
            None => Some(sent.next()?.map(|position| Published::new(&*position.id(), position.partition))),
        };
        messages.iter().filter_map(result).collect()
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
        DeadLetters::of(self, queue)?.page(after, limit).await
    }

    async fn dead_letter(&self, queue: &DeadLetterQueue, id: &str) -> Result<Option<DeadMessage>> {
        Ok(DeadLetters::of(self, queue)?.find(&[id.to_owned()]).await?.pop())
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        DeadLetters::of(self, queue)?.replay(ids).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        let letters = DeadLetters::of(self, queue)?;
        letters.strike_off(&letters.find(ids).await?).await
    }
}
