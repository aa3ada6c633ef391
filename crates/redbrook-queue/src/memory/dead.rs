use std::collections::BTreeMap;

use redbrook_core::Timestamp;
use redbrook_core::broker::{DeadLetterPolicy, DeadMessage, Delivery, Membership};
use tokio::time::Instant;

/// One group's dead letters at one destination, by id.
#[derive(Default)]
pub(super) struct DeadLetters {
    letters: BTreeMap<u64, Letter>,
    added: u64,
    /// That of the latest consumer to add one.
    policy: DeadLetterPolicy,
}

pub(super) struct Letter {
    pub(super) dead: DeadMessage,
    pub(super) offset: u64,
    added: Instant,
}

impl DeadLetters {
    pub(super) fn add(&mut self, membership: &Membership, delivery: &Delivery, attempts: u32, cause: &str) {
        self.added += 1;
        self.policy = membership.dead_letters.clone();
        let mut dead = DeadMessage::default();
        (dead.id, dead.at) = (self.added.to_string(), Timestamp::now());
        (dead.topic, dead.group) = (membership.topic.clone(), membership.group.clone());
        (dead.partition, dead.message_id) = (delivery.partition, delivery.id.to_string());
        (dead.attempts, dead.cause) = (attempts, cause.to_owned());
        dead.message = delivery.message.clone();
        if self.policy.omit_payload {
            (dead.message.payload, dead.payload_omitted) = (None, true);
        }
        self.letters.insert(self.added, Letter { dead, offset: delivery.receipt, added: Instant::now() });
        self.expire();
    }

    pub(super) fn expire(&mut self) {
        let DeadLetterPolicy { max_len, max_age, .. } = self.policy;
        while let Some((_, oldest)) = self.letters.first_key_value()
            && (max_len.is_some_and(|most| self.letters.len() as u64 > most)
                || max_age.is_some_and(|age| oldest.added.elapsed() > age))
        {
            self.letters.pop_first();
        }
    }

    pub(super) fn from(&self, first: u64) -> impl Iterator<Item = &DeadMessage> {
        self.letters.range(first..).map(|(_, letter)| &letter.dead)
    }

    pub(super) fn get(&self, id: u64) -> Option<&DeadMessage> {
        self.letters.get(&id).map(|letter| &letter.dead)
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Letter> {
        self.letters.remove(&id)
    }
}
