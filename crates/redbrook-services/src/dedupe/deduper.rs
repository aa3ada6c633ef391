use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redbrook_client::{Command, FromRedisValue};
use redbrook_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::Remember;
use super::remember::Memory;
use crate::Services;
use crate::keys::DedupeKeys;
use crate::script::{Script, millis, script};

/// Ids are spread over so many slots, and so over the nodes of a cluster. Stored ids depend on it.
pub(super) const SHARDS: u64 = 64;

static SET: Script = script!("", "set.lua", "act.lua");
static WINDOW: Script = script!("", "window.lua", "act.lua");
static BLOOM: Script = script!("", "bloom.lua", "act.lua");

/// The ids that have been marked under one name. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Deduper {
    services: Services,
    pub(super) name: Arc<str>,
    memory: Arc<Memory>,
    pub(super) lease: Duration,
}

impl Services {
    /// A deduper that is shared by everyone who uses this name, who must all remember in the same way. This does no
    /// I/O.
    pub fn deduper(&self, name: &str, remember: Remember) -> Result<Deduper> {
        let memory = remember.check().map_err(|error| error.at(format_args!("deduper {name:?}")))?.into();
        Ok(Deduper { services: self.clone(), name: name.into(), memory, lease: Duration::from_secs(10) })
    }
}

impl Deduper {
    /// Marks an id, and says whether it was new. Of callers that race, one gets `true`. An id that
    /// is [claimed](Self::claim) is not new.
    ///
    /// The id stays marked whatever the caller does next, and may be marked by a call that fails. For work that must
    /// be tried again if it fails, use [`once`](Self::once).
    pub async fn check_and_mark(&self, id: &str) -> Result<bool> {
        self.mark(self.action("mark", id, "")).await
    }

    /// Whether an id is marked.
    pub async fn is_marked(&self, id: &str) -> Result<bool> {
        self.call(self.action("check", id, "").safe_to_repeat()).await
    }

    /// Makes an id new again, and says whether it was marked. A Bloom filter cannot.
    pub async fn forget(&self, id: &str) -> Result<bool> {
        let keys = self.keys(xxh3_128(id.as_bytes()) as u64);
        match *self.memory {
            Memory::Set => self.call(Command::new("SREM").key(keys.set()).arg(id)).await,
            Memory::Window(_) => self.call(Command::new("DEL").key(keys.mark(id))).await,
            Memory::Bloom(_) => {
                Err(self.cannot("forget one id, since a Bloom filter's ids share their bits"))
            }
        }
    }

    /// Forgets every id, though not all at one instant. It is refused for [`Remember::within`], which keeps no list.
    pub async fn clear(&self) -> Result<()> {
        let clear = async |shard| {
            let key = match &*self.memory {
                Memory::Set => self.keys(shard).set(),
                Memory::Bloom(filter) => self.keys(shard).bloom(millis(filter.window), filter.blocks),
                Memory::Window(_) => {
                    return Err(self.cannot("be cleared; its ids expire, or use another name"));
                }
            };
            self.call::<()>(Command::new("UNLINK").key(key)).await
        };
        try_join_all((0..SHARDS).map(clear).collect::<Vec<_>>()).await.map(drop)
    }

    /// A call of `act.lua`.
    pub(super) fn action(&self, action: &str, id: &str, token: &str) -> Command {
        let hash = xxh3_128(id.as_bytes());
        let keys = self.keys(hash as u64);
        let begin =
            |script: &Script| script.command().key(keys.claim(id)).arg((action, token, millis(self.lease)));
        match &*self.memory {
            Memory::Set => begin(&SET).key(keys.set()).arg(id),
            Memory::Window(window) => begin(&WINDOW).key(keys.mark(id)).arg(millis(*window)),
            Memory::Bloom(filter) => {
                let (window, (offset, bits)) = (millis(filter.window), filter.locate(hash));
                begin(&BLOOM).key(keys.bloom(window, filter.blocks)).arg((window, offset, bits))
            }
        }
    }

    /// Runs an action that marks, and says whether the id was new.
    pub(super) async fn mark(&self, action: Command) -> Result<bool> {
        let marked: u64 = self.call(action).await?;
        if let Memory::Bloom(filter) = &*self.memory {
            filter.note_load(&self.name, marked);
        }
        Ok(marked > 0)
    }

    pub(super) async fn call<T: FromRedisValue>(&self, command: Command) -> Result<T> {
        self.services.call("deduper", &self.name, command).await
    }

    fn keys(&self, hash: u64) -> DedupeKeys {
        self.services.keys().dedupe(&self.name, hash % SHARDS)
    }

    fn cannot(&self, what: &str) -> Error {
        Error::invalid(format!("deduper {:?} cannot {what}", self.name))
    }
}
