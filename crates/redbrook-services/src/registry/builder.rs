use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use redbrook_client::Address;
use redbrook_core::{Error, Result};

use super::instance::ZONE;
use super::load::{Collect, Collector};
use super::registration::Heart;
use super::route::own_address;
use super::table::{Description, InstanceTable, Put};
use super::{Load, Registration, check_name};
use crate::script::check_duration;

const DEFAULT_TTL: Duration = Duration::from_secs(15);

/// An instance that is not registered yet, from [`Registry::instance`](super::Registry::instance).
#[must_use = "an instance is not registered until `register` or `register_permanent` is awaited"]
pub struct InstanceBuilder {
    table: InstanceTable,
    id: Option<String>,
    host: Option<String>,
    description: Description,
    ttl: Option<Duration>,
    collect: Option<Collect>,
}

impl InstanceBuilder {
    pub(super) fn new(table: InstanceTable, port: u16) -> Self {
        let description = Description {
            host: String::new(),
            port,
            protocol: "http".into(),
            weight: 1,
            metadata: BTreeMap::new(),
        };
        Self { table, id: None, host: None, description, ttl: None, collect: None }
    }

    /// Its name within the service. The default is `host:port`, so a restarted process replaces itself.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// The name or IP address that callers connect to. The default is the address from which this machine reaches
    /// the Redis server.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// What it speaks, which decides how the built-in health check probes it. The default is `http`.
    pub fn protocol(mut self, protocol: &str) -> Self {
        self.description.protocol = protocol.to_lowercase();
        self
    }

    /// Its share of the calls. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.description.weight = weight;
        self
    }

    /// Sets the metadata entry `zone`, which a [`Score`](super::Score) goes by.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        self.metadata(ZONE, zone)
    }

    /// Sets an entry of its metadata.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.description.metadata.insert(key.into(), value.into());
        self
    }

    /// How long it stays healthy after a heartbeat. It sends three in that time. The default is 15 seconds.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Gives the figures for each heartbeat, such as [`Load::of_process`].
    ///
    /// `collect` has a thread of its own and may block. If it hangs or panics, heartbeats go on, and its last figures
    /// are withdrawn after the time to live.
    pub fn load(self, collect: impl FnMut() -> Load + Send + 'static) -> Self {
        Self { collect: Some(Box::new(collect)), ..self }
    }

    /// Registers the instance for as long as the [`Registration`] is kept. It replaces any other with its id.
    pub async fn register(mut self) -> Result<Registration> {
        let ttl = check_duration("an instance's time to live", self.ttl.unwrap_or(DEFAULT_TTL))?;
        let collector = self.collect.take().map(|collect| Collector::start(collect, ttl / 3)).transpose()?;
        let (id, since) = self.put(Some(ttl)).await?;
        // Made first, so that a failure below drops it, which takes the instance back.
        let registration =
            Registration::start(Heart::new(self.table.clone(), id, self.description, ttl, since, collector));
        self.table.set_listed(true).await?;
        Ok(registration)
    }

    /// Registers an instance that sends no heartbeats, such as a database, and returns its id. It stays until it is
    /// [deregistered](super::Registry::deregister), and only a [`Monitor`](super::Monitor) changes its health.
    pub async fn register_permanent(mut self) -> Result<String> {
        if self.ttl.is_some() || self.collect.is_some() {
            return Err(Error::invalid(
                "a permanent instance sends no heartbeats, so it takes no time to live and no load; leave them out",
            ));
        }
        let (id, _) = self.put(None).await?;
        self.table.set_listed(true).await.map_err(|error| {
            error.at(format_args!("{id} is registered, but its service is not listed, so register it again"))
        })?;
        Ok(id)
    }

    async fn put(&mut self, ttl: Option<Duration>) -> Result<(String, redbrook_core::Timestamp)> {
        check_name("a service's name", &self.table.service)?;
        check_name("an instance's protocol", &self.description.protocol)?;
        if self.description.port == 0 {
            return Err(Error::invalid("an instance's port is 0; give the port that it is listening on"));
        }
        self.description.host = match self.host.take() {
            Some(host) => check_host(host)?,
            None => {
                let server = self.table.services.client().nodes().into_iter().next();
                let server =
                    server.ok_or_else(|| Error::unavailable("the client has not reached a server yet"))?;
                own_address(&server.address).await?.to_string()
            }
        };
        let Description { host, port, .. } = &self.description;
        let id = self.id.take().unwrap_or_else(|| Address::new(host, *port).to_string());
        check_name("an instance's id", &id)?;
        let put = Put { id: &id, description: &self.description, ttl, load: &Load::default(), since: None };
        let (since, _) = self.table.put(put).await?;
        Ok((id, since))
    }
}

impl fmt::Debug for InstanceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InstanceBuilder").field("service", &self.table.service).finish_non_exhaustive()
    }
}

/// Callers put the host into URLs, where anything more would change their meaning.
fn check_host(host: String) -> Result<String> {
    let is_usable = match host.parse::<IpAddr>() {
        Ok(address) => !address.is_unspecified(),
        Err(_) => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    if !is_usable {
        return Err(Error::invalid(format!(
            "callers cannot connect to the host {host:?}; give a name or an IP address alone, or leave it out"
        )));
    }
    Ok(host)
}
