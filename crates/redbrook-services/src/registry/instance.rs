use std::collections::BTreeMap;
use std::fmt;

use redbrook_client::Address;
use redbrook_core::Timestamp;
use serde::Serialize;

use super::Load;

/// The metadata key that holds an instance's zone.
pub(super) const ZONE: &str = "zone";

/// One running copy of a service, as the registry knows it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Instance {
    /// The service that it belongs to.
    pub service: String,
    /// Its name within the service.
    pub id: String,
    /// The host name or IP address that callers connect to.
    pub host: String,
    /// The port that callers connect to.
    pub port: u16,
    /// What it speaks, in lower case, such as `http` or `grpc`.
    pub protocol: String,
    /// Its share of the calls, relative to the others'. At 0 it stays listed, and balancers pass it over.
    pub weight: u32,
    /// Whatever else callers should know. A [`Filter`](super::Filter) selects by it.
    pub metadata: BTreeMap<String, String>,
    /// Whether it stays registered without heartbeats.
    pub permanent: bool,
    /// When it was registered, by the server's clock.
    pub registered_at: Timestamp,
    /// Whether it should be called.
    #[serde(flatten)]
    pub health: Health,
    /// The figures that came with its last heartbeat.
    pub load: Load,
}

impl Instance {
    /// The host and port. It displays as `host:port`, with an IPv6 address in brackets.
    pub fn address(&self) -> Address {
        Address::new(&self.host, self.port)
    }

    /// The metadata entry `zone`.
    pub fn zone(&self) -> Option<&str> {
        self.metadata.get(ZONE).map(String::as_str)
    }

    /// Whether its health is [`Health::Healthy`].
    pub fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }

    /// Whether balancers may send it calls.
    pub(super) fn takes_calls(&self) -> bool {
        self.is_healthy() && self.weight > 0
    }

    /// Whether the two are the same, apart from health and load.
    pub(super) fn is_described_as(&self, other: &Self) -> bool {
        self.is_reached_as(other)
            && (self.weight, &self.metadata, self.permanent)
                == (other.weight, &other.metadata, other.permanent)
    }

    /// Whether the two are one registration at one address, so that what was learned of one holds for the other.
    pub(super) fn is_reached_as(&self, other: &Self) -> bool {
        (&self.id, &self.host, self.port, &self.protocol, self.registered_at)
            == (&other.id, &other.host, other.port, &other.protocol, other.registered_at)
    }
}

/// Whether an instance should be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "health", content = "cause", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// Its heartbeats arrive, if it owes any, and no check has failed it.
    Healthy,
    /// No heartbeat came within its time to live. It is removed unless one comes within as long again.
    Silent,
    /// A [`Monitor`](super::Monitor) failed it, for this reason.
    Failing(String),
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Healthy => f.write_str("healthy"),
            Self::Silent => f.write_str("silent"),
            Self::Failing(cause) => write!(f, "failing: {cause}"),
        }
    }
}

#[cfg(test)]
impl Instance {
    pub(super) fn sample(id: &str, weight: u32) -> Self {
        Self {
            service: "orders".into(),
            id: id.into(),
            host: "127.0.0.1".into(),
            port: 80,
            protocol: "http".into(),
            weight,
            metadata: BTreeMap::new(),
            permanent: false,
            registered_at: Timestamp::default(),
            health: Health::Healthy,
            load: Load::default(),
        }
    }
}
