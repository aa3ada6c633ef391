mod listener;

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use listener::Listener;
use tokio::sync::mpsc;

use crate::resp::Cursor;
use crate::{Address, Client, Command, Deployment, Error, Feed, Result, key_slot};

/// How many notices wait for a slow reader before its connections stop being read.
const BACKLOG: usize = 256;

/// Something to subscribe to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// The channel of this name.
    Channel(Bytes),
    /// Every channel that matches this glob pattern.
    Pattern(Bytes),
    /// The shard channel of this name, which is fed by `SPUBLISH` and needs Redis 7 or Valkey.
    Shard(Bytes),
}

impl Topic {
    /// A [`Topic::Channel`].
    pub fn channel(name: impl AsRef<[u8]>) -> Self {
        Self::Channel(Bytes::copy_from_slice(name.as_ref()))
    }

    /// A [`Topic::Pattern`].
    pub fn pattern(glob: impl AsRef<[u8]>) -> Self {
        Self::Pattern(Bytes::copy_from_slice(glob.as_ref()))
    }

    /// A [`Topic::Shard`].
    pub fn shard(name: impl AsRef<[u8]>) -> Self {
        Self::Shard(Bytes::copy_from_slice(name.as_ref()))
    }

    fn command(&self) -> Command {
        match self {
            Self::Channel(name) => Command::new("SUBSCRIBE").arg(&name[..]),
            Self::Pattern(glob) => Command::new("PSUBSCRIBE").arg(&glob[..]),
            Self::Shard(name) => Command::new("SSUBSCRIBE").arg(&name[..]),
        }
    }
}

/// What a subscription delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A published message.
    Message(Message),
    /// These topics deliver nothing for now, for this reason. The client is subscribing again.
    Interrupted(Vec<Topic>, Error),
    /// These topics deliver again. Messages published since the interruption may have been missed.
    Resubscribed(Vec<Topic>),
}

/// A published message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The subscription that it matched.
    pub topic: Topic,
    /// The channel that it was published on.
    pub channel: Bytes,
    /// Its content.
    pub payload: Bytes,
}

/// A RESP3 push message that belongs to no subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Push {
    /// A message from a server.
    #[non_exhaustive]
    Received {
        /// The server.
        node: Address,
        /// The message's first element, such as `invalidate`.
        kind: String,
        /// The whole message as RESP bytes, which [`decode`](crate::resp::decode) reads as an array.
        raw: Bytes,
    },
    /// The reader fell behind, and this many messages were dropped.
    Missed(u64),
}

impl Push {
    pub(crate) fn read(node: &Address, raw: &Bytes) -> Self {
        let mut cursor = Cursor::new(raw);
        let kind = cursor.array().and_then(|_| cursor.bytes()).unwrap_or_default();
        Self::Received {
            node: node.clone(),
            kind: String::from_utf8_lossy(kind).into_owned(),
            raw: raw.clone(),
        }
    }
}

pub(crate) async fn subscribe(client: &Client, topics: Vec<Topic>) -> Result<Feed<Notice>> {
    if topics.is_empty() {
        return Err(Error::invalid_command("a subscription needs at least one topic"));
    }
    let may_be_cluster = client.deployment().is_none_or(|deployment| deployment == Deployment::Cluster);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for topic in topics {
        let slot = match &topic {
            Topic::Shard(name) if may_be_cluster => Some(key_slot(name)),
            _ => None,
        };
        groups.entry(slot).or_default().push(topic);
    }
    let (notices, mut receiver) = mpsc::channel(BACKLOG);
    let listeners = groups.into_iter().map(|(slot, topics)| Listener {
        client: client.clone(),
        slot,
        topics,
        notices: notices.clone(),
    });
    try_join_all(listeners.map(Listener::start).collect::<Vec<_>>()).await?;
    Ok(Feed::new(stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}
