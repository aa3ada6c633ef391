use std::fmt;
use std::sync::Arc;

use redbrook_client::{Client, Config, WaitFor};
use redbrook_core::Result;

use crate::doctor::{self, Finding};
use crate::error::explain;
use crate::server::{Link, Server, Settings};
use crate::{Durability, Hash, List, RedisBroker, RedisStore, SortedSet, Stream};

/// A Redis or Valkey deployment, and how Redbrook uses it. Clones share their connections.
///
/// Settings that cannot be met, and a server that is too old or may evict keys, are refused at the first use of
/// a store, a stream or a broker, as [`Invalid`](redbrook_core::ErrorKind::Invalid).
#[derive(Clone)]
pub struct Redis(Arc<Server>);

impl Redis {
    /// Connects to a [URL](Config::from_url) now. A cluster is recognised from any one node.
    pub async fn connect(url: &str) -> Result<Self> {
        let redis = Self::new(url)?;
        redis.client().await?;
        Ok(redis)
    }

    /// Reads a [URL](Config::from_url), and connects on first use.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Config::from_url(url).map_err(explain)?.into())
    }

    /// The start of the names of Redbrook's own keys and consumer groups. Default: `rb`. It cannot hold braces.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.with(|settings| settings.prefix = prefix.into())
    }

    /// Accepts a server whose `maxmemory-policy` is not `noeviction`. A job whose keys are evicted fails, and has
    /// to be reset.
    #[must_use]
    pub fn allow_eviction(self) -> Self {
        self.with(|settings| settings.allow_eviction = true)
    }

    /// What a write must survive before a job builds on it, or a message counts as published. Default:
    /// [`Durability::Replica`] where the server has replicas.
    #[must_use]
    pub fn durability(self, durability: Durability) -> Self {
        self.with(|settings| settings.durability = Some(durability))
    }

    /// How many replicas must confirm each write. It replaces the number that is stored with a job, which is
    /// otherwise the number that the server had when the job first started.
    #[must_use]
    pub fn replicas(self, replicas: usize) -> Self {
        self.with(|settings| settings.replicas = Some(replicas))
    }

    /// Its [prefix](Self::prefix).
    pub fn key_prefix(&self) -> &str {
        &self.0.settings.prefix
    }

    /// What its [durability](Self::durability) and [replicas](Self::replicas) ask of a write that belongs to no job.
    pub fn wait_for(&self) -> WaitFor {
        self.0.wait_for()
    }

    /// Examines the deployment, and says what stands in the way of jobs and consumers or puts their data at risk.
    pub async fn doctor(&self) -> Result<Vec<Finding>> {
        doctor::examine(&self.0).await
    }

    /// The store that keeps jobs here.
    pub fn store(&self) -> RedisStore {
        RedisStore::new(Arc::clone(&self.0))
    }

    /// The broker that keeps topics here.
    pub fn broker(&self) -> RedisBroker {
        RedisBroker::new(Arc::clone(&self.0))
    }

    /// The stream at `key`, to read or to write once it has a format. This does no I/O.
    pub fn stream(&self, key: impl Into<String>) -> Stream {
        Stream::new(Arc::clone(&self.0), key.into())
    }

    /// The list at `key`, to read or to write once it has a format. This does no I/O.
    pub fn list(&self, key: impl Into<String>) -> List {
        List::new(Arc::clone(&self.0), key.into())
    }

    /// A sink for the hash at `key`, or for those that its edits name. This does no I/O.
    pub fn hash<R>(&self, key: impl Into<String>) -> Hash<R> {
        Hash::new(Arc::clone(&self.0), key.into())
    }

    /// A sink for the sorted set at `key`, or for those that its edits name. `member` and `score` name fields of a row.
    /// This does no I/O.
    pub fn sorted_set<R>(
        &self,
        key: impl Into<String>,
        member: impl Into<String>,
        score: impl Into<String>,
    ) -> SortedSet<R> {
        SortedSet::new(Arc::clone(&self.0), key.into(), member.into(), score.into())
    }

    /// Refuses now, rather than at first use, a server that is too old or may evict keys.
    pub async fn check(&self) -> Result<()> {
        self.0.for_keeping().await.map(drop)
    }

    /// The client underneath, for commands of your own. It connects if it has not yet.
    pub async fn client(&self) -> Result<&Client> {
        self.0.link.client().await
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        change(&mut settings);
        Self(Arc::new(Server::new(Arc::clone(&self.0.link), settings)))
    }

    fn over(link: Link) -> Self {
        Self(Arc::new(Server::new(Arc::new(link), Settings::default())))
    }
}

impl From<Config> for Redis {
    /// Connects on first use.
    fn from(config: Config) -> Self {
        Self::over(Link::new(config, None))
    }
}

impl From<Client> for Redis {
    fn from(client: Client) -> Self {
        Self::over(Link::new(client.config().clone(), Some(client)))
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
