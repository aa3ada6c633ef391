//! The flags that say how to use a store.

use std::sync::Arc;

use clap::Args;
use redbrook::StoreLocation;
use redbrook::client::Client;
use redbrook::redis::{Durability, Redis};
use redbrook::services::Services;
use redbrook::store::Store;

use crate::exit::Failure;

/// Clap's own error would quote the value, password and all.
pub(crate) fn locate(store: &str, flags: &RedisFlags) -> Result<StoreLocation, Failure> {
    match store.parse().map_err(|error: redbrook::Error| error.at("--store"))? {
        StoreLocation::Redis(redis) => Ok(StoreLocation::Redis(flags.apply(redis))),
        location => Ok(location),
    }
}

pub(crate) async fn client_of(location: &StoreLocation) -> Result<Option<Client>, Failure> {
    Ok(if let StoreLocation::Redis(redis) = location { Some(redis.client().await?.clone()) } else { None })
}

pub(crate) async fn services_of(redis: &Redis) -> redbrook::Result<Services> {
    Services::from(redis.client().await?.clone()).prefix(redis.key_prefix())
}

/// The flags that name a store which outlives the command.
#[derive(Args)]
pub(crate) struct StoreFlags {
    /// The store: a redis://, rediss:// or valkey:// URL, or a folder
    #[arg(long, value_name = "X", env = "REDBROOK_STORE", hide_env_values = true, help_heading = None::<&str>)]
    store: String,
    #[command(flatten)]
    redis: RedisFlags,
    #[command(flatten)]
    writes: WriteFlags,
}

impl StoreFlags {
    pub(crate) fn redis_flags(&self) -> RedisFlags {
        self.redis.clone().with(self.writes.clone())
    }

    pub(crate) fn locate(&self) -> Result<StoreLocation, Failure> {
        locate(&self.store, &self.redis_flags())
    }

    /// The store, and its server if it is on Redis. `may_make` allows a folder that is not there yet.
    pub(crate) async fn open(&self, may_make: bool) -> Result<(Arc<dyn Store>, Option<Redis>), Failure> {
        let location = self.locate()?;
        let store = open_lasting(&location, &self.redis_flags(), may_make).await?;
        Ok((store, if let StoreLocation::Redis(redis) = location { Some(redis) } else { None }))
    }
}

/// The store of a job that has run before.
pub(crate) async fn open_existing(store: &str, flags: &RedisFlags) -> Result<Arc<dyn Store>, Failure> {
    open_lasting(&locate(store, flags)?, flags, false).await
}

async fn open_lasting(
    location: &StoreLocation,
    flags: &RedisFlags,
    may_make: bool,
) -> Result<Arc<dyn Store>, Failure> {
    match location {
        StoreLocation::Memory => {
            return Err(Failure::usage(
                "the memory store keeps nothing after a run; name a folder or a Redis server",
            ));
        }
        StoreLocation::Folder(folder) => {
            flags.refuse_any()?;
            if !may_make && !folder.is_dir() {
                return Err(Failure::failed(format!("there is no store in {}", folder.display())));
            }
        }
        _ => {}
    }
    Ok(location.open().await?)
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Redis")]
pub(crate) struct RedisFlags {
    /// The prefix of Redbrook's own keys [default: rb]
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// Accept a server that may evict them
    #[arg(long)]
    allow_eviction: bool,
    #[arg(skip)]
    writes: WriteFlags,
}

/// The flags of commands that write.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Redis")]
pub(crate) struct WriteFlags {
    /// What a commit must survive: memory, replica or disk [default: replica, where the server has replicas]
    #[arg(long, value_name = "D")]
    durability: Option<Durability>,
    /// How many replicas must confirm each commit [default: as many as the server has, or had when a job first ran]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,
}

impl RedisFlags {
    pub(crate) fn with(self, writes: WriteFlags) -> Self {
        Self { writes, ..self }
    }

    pub(crate) fn apply(&self, mut redis: Redis) -> Redis {
        if let Some(prefix) = &self.prefix {
            redis = redis.prefix(prefix);
        }
        if self.allow_eviction {
            redis = redis.allow_eviction();
        }
        if let Some(durability) = self.writes.durability {
            redis = redis.durability(durability);
        }
        if let Some(replicas) = self.writes.replicas {
            redis = redis.replicas(replicas);
        }
        redis
    }

    /// For a command whose store is not on Redis.
    pub(crate) fn refuse_any(&self) -> Result<(), Failure> {
        self.refuse_beside("--store")
    }

    /// For a command that will not talk to Redis, since the flag `place` names something else.
    pub(crate) fn refuse_beside(&self, place: &str) -> Result<(), Failure> {
        let flags = [
            ("--prefix", self.prefix.is_some()),
            ("--allow-eviction", self.allow_eviction),
            ("--durability", self.writes.durability.is_some()),
            ("--replicas", self.writes.replicas.is_some()),
        ];
        match flags.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => Err(Failure::usage(format!(
                "{flag} is for Redis, which this command does not use; leave it out, or give {place} a redis:// URL"
            ))),
            None => Ok(()),
        }
    }
}
