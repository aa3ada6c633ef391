//! One service's instances on the server: the scripts, and what they store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redbrook_client::{Command, FromRedisValue};
use redbrook_core::{Error, Result, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Health, Instance, Load};
use crate::Services;
use crate::script::{Script, script};
use crate::watcher::Watcher;

// A full server must not make every instance look dead.
static PUT: Script = script!("allow-oom", "../announce.lua", "table.lua", "put.lua");
static REMOVE: Script = script!("allow-oom", "../announce.lua", "table.lua", "remove.lua");
// No heartbeat would mend these two, so they wait for the replicas.
static PUT_PERMANENT: Script = script!(once "allow-oom", "../announce.lua", "table.lua", "put.lua");
static DEREGISTER: Script = script!(once "allow-oom", "../announce.lua", "table.lua", "remove.lua");
static JUDGE: Script = script!("allow-oom", "../announce.lua", "table.lua", "judge.lua");
static READ: Script = script!("allow-oom", "../announce.lua", "table.lua", "read.lua");
static COUNT: Script = script!("allow-oom", "../announce.lua", "table.lua", "count.lua");
static LIST: Script = script!("allow-oom", "list.lua");

/// A script holds the server up while it runs.
const PAGE: usize = 500;

/// How often to read while instances are in doubt. It must be well under the gap that `table.lua` takes for an outage.
pub(super) const RECHECK: Duration = Duration::from_millis(250);

/// Doubt lasts for five seconds after the last gap. On a link where every call makes a gap, it never ends.
const LONGEST_DOUBT: Duration = Duration::from_secs(10);

/// Every heartbeat carries the description.
const MAX_DESCRIPTION_BYTES: usize = 16 * 1024;

/// What an instance says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) protocol: String,
    pub(super) weight: u32,
    pub(super) metadata: BTreeMap<String, String>,
}

impl Description {
    pub(super) fn encode(&self) -> Result<String> {
        let text = serde_json::to_string(self).map_err(Error::invalid)?;
        if text.len() > MAX_DESCRIPTION_BYTES {
            return Err(Error::invalid(format!(
                "the instance takes {} bytes, and the most is {MAX_DESCRIPTION_BYTES}; shorten its metadata",
                text.len()
            )));
        }
        Ok(text)
    }
}

/// What the scripts know of an instance. `since` and `load` are text, which Lua's JSON does not round.
#[derive(Deserialize)]
struct State {
    since: String,
    ttl_ms: Option<u64>,
    #[serde(default)]
    silent: bool,
    failure: Option<String>,
    load: String,
}

pub(super) struct Entry {
    pub(super) instance: Arc<Instance>,
    pub(super) version: u64,
    pub(super) ttl: Option<Duration>,
}

/// Changes, in the order of their versions.
pub(super) struct Page {
    pub(super) entries: Vec<Entry>,
    pub(super) removed: Vec<String>,
    /// The version to read on from.
    pub(super) reached: u64,
    pub(super) has_more: bool,
    /// The sum of all instances' versions, in [`CHECKSUM_BITS`].
    pub(super) checksum: u64,
    /// Removals up to this version are no longer listed.
    pub(super) forgotten: u64,
    /// Whether instances are overdue that may only have been held up by an outage.
    pub(super) is_in_doubt: bool,
}

/// Paces a reader that waits to learn whether overdue instances are dead.
pub(super) struct Doubt(Instant);

impl Doubt {
    pub(super) fn new() -> Self {
        Self(Instant::now() + LONGEST_DOUBT)
    }

    /// Waits for the next read, and says whether to make it.
    pub(super) async fn recheck(&self) -> bool {
        sleep(RECHECK).await;
        Instant::now() < self.0
    }
}

pub(super) const CHECKSUM_BITS: u64 = (1 << 48) - 1;

/// A registration, an update or a heartbeat.
pub(super) struct Put<'a> {
    pub(super) id: &'a str,
    pub(super) description: &'a Description,
    pub(super) ttl: Option<Duration>,
    pub(super) load: &'a Load,
    /// `None` begins a new registration.
    pub(super) since: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct InstanceTable {
    pub(super) services: Services,
    pub(super) service: Arc<str>,
}

impl InstanceTable {
    pub(super) fn new(services: &Services, service: &str) -> Self {
        Self { services: services.clone(), service: service.into() }
    }

    fn command(&self, script: &Script) -> Command {
        let keys = self.services.keys();
        let command = script.command().keys(keys.registry_roll(&self.service));
        command.arg(keys.registry_channel(&self.service)).safe_to_repeat()
    }

    async fn write<T: FromRedisValue>(&self, script: Command) -> Result<T> {
        self.services.write_once(&self.services.keys().registry_channel(&self.service), script).await
    }

    pub(super) fn watch(&self, poll: Duration) -> Watcher {
        self.services.watch(self.services.keys().registry_channel(&self.service), poll)
    }

    /// Returns when the registration that holds the id began, and whether the instance was absent.
    pub(super) async fn put(&self, put: Put<'_>) -> Result<(Timestamp, bool)> {
        let ttl_ms = put.ttl.map_or(0, |ttl| ttl.as_millis() as u64);
        let load = serde_json::to_string(put.load).map_err(Error::invalid)?;
        let since = put.since.map_or(0, Timestamp::as_micros);
        let arguments = (put.id, put.description.encode()?, ttl_ms, load, since);
        let (since, was_absent) = match put.ttl {
            Some(_) => self.services.client().call(self.command(&PUT).arg(arguments)).await?,
            None => self.write(self.command(&PUT_PERMANENT).arg(arguments)).await?,
        };
        Ok((Timestamp::from_micros(since), was_absent))
    }

    pub(super) async fn remove(&self, id: &str, since: Option<Timestamp>) -> Result<bool> {
        match since {
            Some(since) => {
                Ok(self.services.client().call(self.command(&REMOVE).arg((id, since.as_micros()))).await?)
            }
            None => self.write(self.command(&DEREGISTER).arg((id, 0))).await,
        }
    }

    pub(super) async fn judge(&self, instance: &Instance, failure: Option<&str>) -> Result<()> {
        let command =
            self.command(&JUDGE).arg((&instance.id, instance.registered_at.as_micros())).arg(failure);
        Ok(self.services.client().call(command).await?)
    }

    pub(super) async fn has_instances(&self) -> Result<bool> {
        let doubt = Doubt::new();
        loop {
            let (count, is_in_doubt): (usize, bool) =
                self.services.client().call(self.command(&COUNT)).await?;
            if !(is_in_doubt && doubt.recheck().await) {
                return Ok(count > 0);
            }
        }
    }

    /// Adds the service to the list of services, or takes it off. That list is in a slot of its own.
    pub(super) async fn set_listed(&self, is_listed: bool) -> Result<()> {
        let command =
            LIST.command().key(self.services.keys().registry_services()).arg((&*self.service, is_listed));
        Ok(self.services.client().call(command.safe_to_repeat()).await?)
    }

    pub(super) async fn read(&self, after: u64) -> Result<Page> {
        type Stored = (String, u64, String, String);
        let command = self.command(&READ).arg((after, PAGE));
        let (reached, has_more, checksum, forgotten, is_in_doubt, removed, stored): (
            _,
            _,
            _,
            _,
            _,
            _,
            Vec<Stored>,
        ) = self.services.client().call(command).await?;
        let decode = |(id, version, description, state): Stored| {
            self.decode(&id, version, &description, &state).map_err(|cause| {
                Error::damaged(format!(
                    "the instance {id} of {} is unreadable: {cause}; deregister it",
                    self.service
                ))
            })
        };
        let entries = stored.into_iter().map(decode).collect::<Result<_>>()?;
        Ok(Page { entries, removed, reached, has_more, checksum, forgotten, is_in_doubt })
    }

    fn decode(
        &self,
        id: &str,
        version: u64,
        description: &str,
        state: &str,
    ) -> Result<Entry, redbrook_core::Cause> {
        let Description { host, port, protocol, weight, metadata } = serde_json::from_str(description)?;
        let State { since, ttl_ms, silent, failure, load } = serde_json::from_str(state)?;
        let instance = Instance {
            service: self.service.to_string(),
            id: id.into(),
            host,
            port,
            protocol,
            weight,
            metadata,
            permanent: ttl_ms.is_none(),
            registered_at: Timestamp::from_micros(since.parse()?),
            health: if silent { Health::Silent } else { failure.map_or(Health::Healthy, Health::Failing) },
            load: serde_json::from_str(&load)?,
        };
        Ok(Entry { instance: Arc::new(instance), version, ttl: ttl_ms.map(Duration::from_millis) })
    }
}
