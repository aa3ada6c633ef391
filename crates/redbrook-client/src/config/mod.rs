mod secrets;
mod tuning;
mod url;

pub use secrets::{Credentials, Identity, Tls};
pub use tuning::{Limits, Retry, Tcp, Timeouts};

use crate::{Address, Command, Error, Result};

/// Where the servers are, and how to talk to them. Start from a URL or from seeds, then change fields.
///
/// ```
/// use std::time::Duration;
///
/// let mut config = redbrook_client::Config::from_url("redis://app:secret@10.0.0.1,10.0.0.2:7000")?;
/// config.timeouts.call = Duration::from_secs(2);
/// config.min_replicas = 1;
/// assert!(!format!("{config:?}").contains("secret"));
/// # Ok::<(), redbrook_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The one standalone server, any nodes of a cluster, or the sentinels.
    pub seeds: Vec<Address>,
    /// Set when the seeds are sentinels.
    pub sentinel: Option<Sentinel>,
    /// The user and password for the data servers.
    pub credentials: Option<Credentials>,
    /// The database number. Default: 0.
    pub database: u32,
    /// The version of the wire protocol. Default: RESP3.
    pub protocol: Protocol,
    /// Set to encrypt every connection, those to sentinels included.
    pub tls: Option<Tls>,
    /// The name that `CLIENT LIST` shows.
    pub client_name: Option<String>,
    /// Commands to run on each new connection to a data server, such as `CLIENT TRACKING ON`.
    pub on_connect: Vec<Command>,
    /// The health is not ok while a primary under Cluster or Sentinel has fewer replicas. Default: 0.
    pub min_replicas: usize,
    /// How long things may take.
    pub timeouts: Timeouts,
    /// The bounds on each node's queue, and on replies.
    pub limits: Limits,
    /// How commands, connections and the slot map are tried again.
    pub retry: Retry,
    /// Socket options.
    pub tcp: Tcp,
}

/// A version of the wire protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// RESP2: no maps, sets, doubles or push messages other than those of pub/sub.
    Resp2,
    /// RESP3.
    #[default]
    Resp3,
}

/// What to ask of the sentinels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sentinel {
    /// The name under which they monitor the primary.
    pub service: String,
    /// The user and password for the sentinels themselves.
    pub credentials: Option<Credentials>,
}

impl Sentinel {
    /// Follows the primary of `service`, through sentinels that need no password.
    pub fn new(service: impl Into<String>) -> Self {
        Self { service: service.into(), credentials: None }
    }
}

impl Config {
    /// The default settings for these seeds.
    pub fn new(seeds: impl IntoIterator<Item = Address>) -> Self {
        Self {
            seeds: seeds.into_iter().collect(),
            sentinel: None,
            credentials: None,
            database: 0,
            protocol: Protocol::default(),
            tls: None,
            client_name: None,
            on_connect: Vec::new(),
            min_replicas: 0,
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            retry: Retry::default(),
            tcp: Tcp::default(),
        }
    }

    /// Reads a URL of one of these forms, where the scheme may also be `valkey`, and `rediss` or `valkeys` for TLS:
    ///
    /// ```text
    /// redis://[[user]:password@]host[:port][,host[:port]…][/database][?option=value&…]
    /// redis+sentinel://[[user]:password@]host[:port][,host[:port]…]/service[/database][?option=value&…]
    /// ```
    ///
    /// The options are `protocol` (2 or 3), `client_name`, `min_replicas`, `sentinel_username`,
    /// `sentinel_password`, `tls_server_name`, and `tls_ca`, `tls_cert` and `tls_key`, which name PEM files.
    pub fn from_url(url: &str) -> Result<Self> {
        url::parse(url)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.seeds.is_empty() {
            return Err(Error::config("there are no seeds; give the address of at least one server"));
        }
        self.on_connect.iter().try_for_each(Command::check_initial)?;
        tuning::validate(self)
    }
}
