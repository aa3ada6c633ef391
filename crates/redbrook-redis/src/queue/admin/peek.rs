//! Reads messages without taking them from any group.

use std::time::Duration;

use redbrook_client::Command;
use redbrook_client::resp::Cursor;
use redbrook_core::Result;
use redbrook_core::broker::Delivery;

use super::Topic;
use crate::entries::{Entry, EntryId};
use crate::queue::format::read_delivery;
use crate::queue::try_each;

const PAGE: usize = 100;
const POLL: Duration = Duration::from_millis(100);

type Found = (EntryId, Delivery);

impl Topic {
    /// Up to `limit` messages, oldest first, from the first or from the one that follows `after`. No group notices.
    pub async fn peek(&self, after: Option<EntryId>, limit: usize) -> Result<Vec<Delivery>> {
        let streams = self.existing_layout().await?.partitions;
        let reads = (0..)
            .zip(&streams)
            .map(|(index, keys)| self.read_after(index, &keys.stream, after.unwrap_or_default(), limit));
        Ok(merge(try_each(reads).await?).take(limit).collect())
    }

    /// Follows the topic, from its newest `count` messages on. No group notices.
    pub async fn tail(&self, count: usize) -> Result<Tail> {
        let streams = self.existing_layout().await?.partitions;
        let reads = (0..).zip(&streams).map(|(index, keys)| {
            self.read(index, Command::new("XREVRANGE").key(&keys.stream).arg(("+", "-")), count.max(1))
        });
        let found = try_each(reads).await?;
        let seen = found.iter().map(|newest| newest.first().map(|(id, _)| *id).unwrap_or_default()).collect();
        let mut newest: Vec<_> = merge(found).collect();
        newest.drain(..newest.len().saturating_sub(count));
        Ok(Tail { topic: self.clone(), seen, newest: Some(newest) })
    }

    async fn read_after(
        &self,
        partition: u32,
        stream: &str,
        after: EntryId,
        limit: usize,
    ) -> Result<Vec<Found>> {
        self.read(partition, Command::new("XRANGE").key(stream).arg((format!("({after}"), "+")), limit).await
    }

    async fn read(&self, partition: u32, range: Command, limit: usize) -> Result<Vec<Found>> {
        let range = range.arg(("COUNT", limit.min(i32::MAX as usize))).safe_to_repeat();
        let reply = self.broker.client().await?.call_raw(range).await?;
        let mut cursor = Cursor::new(&reply);
        let found = (0..cursor.array()?).map(|_| {
            let entry = Entry::read(&mut cursor)?;
            let mut delivery = read_delivery(&entry);
            delivery.partition = partition;
            Ok((entry.id, delivery))
        });
        found.collect()
    }
}

fn merge(partitions: Vec<Vec<Found>>) -> impl Iterator<Item = Delivery> {
    let mut all: Vec<_> = partitions.into_iter().flatten().collect();
    all.sort_by_key(|(id, _)| *id);
    all.into_iter().map(|(_, delivery)| delivery)
}

/// The end of a topic. Made by [`Topic::tail`].
#[derive(Debug)]
pub struct Tail {
    topic: Topic,
    /// The last id given from each partition.
    seen: Vec<EntryId>,
    newest: Option<Vec<Delivery>>,
}

impl Tail {
    /// The first call gives the newest messages at once, and each later one waits for more. It is safe to drop.
    pub async fn next(&mut self) -> Result<Vec<Delivery>> {
        if let Some(newest) = self.newest.take() {
            return Ok(newest);
        }
        loop {
            let streams = self.topic.streams().await?;
            self.seen.resize(streams.len(), EntryId::default());
            let places = (0..).zip(streams.iter().zip(&self.seen));
            let found = try_each(
                places.map(|(index, (stream, seen))| self.topic.read_after(index, stream, *seen, PAGE)),
            )
            .await?;
            for (seen, page) in self.seen.iter_mut().zip(&found) {
                *seen = page.last().map_or(*seen, |(id, _)| *id);
            }
            let added: Vec<_> = merge(found).collect();
            if !added.is_empty() {
                return Ok(added);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
