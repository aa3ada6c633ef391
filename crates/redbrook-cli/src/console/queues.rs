//! The API's routes for topics, groups and their dead letters.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, stream};
use redbrook::broker::{Broker, DeadLetterQueue};
use redbrook::redis::Redis;
use redbrook::redis::queue::TopicStats;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Paging, Reply, page, shortened};
use super::{Console, Shared};
use crate::report;

const TOPICS_AT_ONCE: usize = 16;

/// A topic may have any name, so names are in the query.
#[derive(Deserialize)]
struct Group {
    topic: String,
    group: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    ids: Vec<String>,
}

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/topics", get(topics))
        .route("/topics/dead-letters", get(dead_letters))
        .route("/topics/dead-letters/replay", post(replay))
        .route("/topics/dead-letters/delete", post(delete))
}

impl Console {
    /// Up to `limit` topics whose names follow `after`.
    pub(super) async fn topic_stats(
        &self,
        redis: &Redis,
        after: Option<&str>,
        limit: usize,
    ) -> redbrook::Result<Vec<TopicStats>> {
        let broker = redis.broker();
        let names = self.topics.get(broker.topics("*")).await?;
        let wanted = names.iter().filter(|name| Some(name.as_str()) > after).take(limit);
        let topics: Vec<_> = wanted.map(|name| broker.topic(name)).collect();
        stream::iter(topics)
            .map(|topic| async move { topic.stats().await })
            .buffered(TOPICS_AT_ONCE)
            .try_collect()
            .await
    }
}

async fn topics(State(console): Shared, Query(paging): Query<Paging>) -> Reply {
    let limit = paging.limit()?;
    let stats = console.topic_stats(console.redis()?, paging.after.as_deref(), limit + 1).await?;
    Ok(page(stats.iter().map(|topic| json!(topic)).collect(), limit, "topic"))
}

async fn dead_letters(
    State(console): Shared,
    Query(of): Query<Group>,
    Query(paging): Query<Paging>,
) -> Reply {
    let (broker, queue, limit) =
        (console.redis()?.broker(), DeadLetterQueue::new(of.topic, of.group), paging.limit()?);
    let (mut items, mut after) = (Vec::new(), paging.after);
    // The broker gives fewer than it is asked for where they are large.
    while items.len() <= limit {
        let letters = broker.dead_letters(&queue, after.as_deref(), limit + 1 - items.len()).await?;
        let Some(last) = letters.last() else { break };
        after = Some(last.id.clone());
        for letter in letters {
            let mut item = json!({
                "id": letter.id, "at": letter.at, "message_id": letter.message_id, "attempts": letter.attempts,
                "cause": letter.cause, "payload_omitted": letter.payload_omitted,
            });
            item.as_object_mut()
                .into_iter()
                .for_each(|fields| fields.extend(report::contents(&letter.message)));
            items.push(shortened(item));
        }
    }
    Ok(page(items, limit, "id"))
}

async fn replay(
    State(console): Shared,
    Query(of): Query<Group>,
    Json(Selection { ids }): Json<Selection>,
) -> Reply {
    let queue = DeadLetterQueue::new(of.topic, of.group);
    Ok(counted("replayed", console.redis()?.broker().replay_dead_letters(&queue, &ids).await?, &queue))
}

async fn delete(
    State(console): Shared,
    Query(of): Query<Group>,
    Json(Selection { ids }): Json<Selection>,
) -> Reply {
    let queue = DeadLetterQueue::new(of.topic, of.group);
    Ok(counted("deleted", console.redis()?.broker().delete_dead_letters(&queue, &ids).await?, &queue))
}

/// A group has no audit log, so this goes to the console's own.
fn counted(done: &str, count: u64, queue: &DeadLetterQueue) -> Json<Value> {
    crate::terminal::say_line(format_args!(
        "{count} dead letters of group {} of topic {} {done}",
        queue.group, queue.topic
    ));
    Json(json!({ done: count }))
}
