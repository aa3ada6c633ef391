use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::str::FromStr;

use redbrook_client::{Command, Dedicated, FromRedisValue, Value};
use redbrook_core::{Error, Result};

use super::position::{Skip, StreamPosition};
use super::summary::Summary;
use crate::entries::EntryId;
use crate::error::explain;

/// Where the first run of a job starts to read a stream. Later runs go on from where it stopped.
///
/// It parses from `beginning`, `latest` or an id. Any other text names a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest entry.
    #[default]
    Beginning,
    /// After the newest entry.
    End,
    /// After this id, which need not be in the stream.
    After(EntryId),
    /// With what this consumer group has left: its pending entries, and those that it has not been given. Stop its
    /// consumers first. The group itself is not changed.
    Group(String),
}

impl FromStr for Start {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text {
            "beginning" => Self::Beginning,
            "latest" => Self::End,
            _ => text.parse().map_or_else(|_| Self::Group(text.into()), Self::After),
        })
    }
}

impl Start {
    pub(super) async fn find(
        &self,
        key: &str,
        now: &Summary,
        connection: &mut Dedicated,
    ) -> Result<StreamPosition> {
        let (until, oldest_pending, group) = match self {
            Self::Beginning => (EntryId::default(), None, None),
            Self::End => (now.last, None, None),
            Self::After(id) => (*id, None, None),
            Self::Group(group) => {
                let delivered = last_delivered(key, group, now, connection).await?;
                let pending = pending(key, group, "-", delivered, 1, connection).await?;
                (delivered, pending.into_iter().next(), Some(group.clone()))
            }
        };
        let from = oldest_pending.unwrap_or(until);
        let is_trimmed_past = from < now.last && now.passed_at(from).is_some_and(|removed| removed > 0);
        if is_trimmed_past && from != EntryId::default() {
            tracing::warn!(
                "stream {key} has been trimmed past {from}, so the job starts at its oldest entry"
            );
        }
        let after = oldest_pending.map_or(until, EntryId::previous);
        Ok(StreamPosition::new(after, Some(Skip { until, unless_pending_in: group }), now))
    }
}

impl Skip {
    /// The entries from `after` to `last` that are read although they are not beyond `until`.
    pub(super) async fn exceptions(
        &self,
        key: &str,
        after: EntryId,
        last: EntryId,
        connection: &mut Dedicated,
    ) -> Result<HashSet<EntryId>> {
        let Some(group) = &self.unless_pending_in else { return Ok(HashSet::new()) };
        pending(key, group, &after.to_string(), last, u32::MAX, connection).await
    }
}

async fn last_delivered(
    key: &str,
    group: &str,
    now: &Summary,
    connection: &mut Dedicated,
) -> Result<EntryId> {
    let list = Command::new("XINFO").arg("GROUPS").key(key).safe_to_repeat();
    let groups: Vec<HashMap<String, Value>> = match connection.call(list).await {
        Err(error) if *now == Summary::default() && error.code() == Some("ERR") => Vec::new(),
        reply => reply.map_err(explain)?,
    };
    let text = |group: &HashMap<String, Value>, field| {
        group.get(field).and_then(|value| String::from_redis_value_ref(value).ok()).unwrap_or_default()
    };
    match groups.iter().find(|it| text(it, "name") == group) {
        Some(group) => text(group, "last-delivered-id").parse(),
        None => Err(Error::invalid(format!(
            "stream {key} has no group {group:?} to start from (it has {:?}); start is beginning, latest, an entry's \
             id or a group",
            groups.iter().map(|it| text(it, "name")).collect::<Vec<_>>()
        ))),
    }
}

async fn pending(
    key: &str,
    group: &str,
    first: &str,
    last: EntryId,
    most: u32,
    connection: &mut Dedicated,
) -> Result<HashSet<EntryId>> {
    let list = Command::new("XPENDING").key(key).arg((group, first, last.to_string(), most)).safe_to_repeat();
    let entries: Vec<(String, Value, Value, Value)> = connection.call(list).await.map_err(|error| {
        explain(error).at(format!("stream {key}: cannot take over the pending entries of the group {group}"))
    })?;
    entries.iter().map(|(id, ..)| id.parse()).collect()
}
