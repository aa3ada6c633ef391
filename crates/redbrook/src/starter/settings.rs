use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use config::{Config, Environment, File, FileFormat, Source};
use redbrook_core::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// An [`App`](super::App)'s settings: a YAML file, with the environment on top.
///
/// The variable for a key is its path in capitals, joined by two underscores, after `REDBROOK__`: `redis.url` is
/// `REDBROOK__REDIS__URL`. An unknown key is an error. `Debug` shows only the name, since URLs hold passwords.
#[derive(Clone)]
pub struct Settings {
    pub(super) keys: Keys,
    all: Config,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    pub(super) name: String,
    pub(super) redis: Redis,
    #[serde(default)]
    pub(super) broker: Broker,
    #[serde(default)]
    pub(super) http: Http,
    #[serde(default)]
    pub(super) registry: Registry,
    #[serde(default)]
    pub(super) config: ConfigCentre,
    #[serde(default)]
    pub(super) consumers: BTreeMap<String, Consumer>,
    #[serde(default)]
    pub(super) shutdown: Shutdown,
    app: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Redis {
    pub(super) url: String,
    pub(super) prefix: Option<String>,
    #[serde(default)]
    pub(super) allow_eviction: bool,
}

impl Redis {
    pub(super) fn applied_to(&self, mut redis: redbrook_redis::Redis) -> redbrook_redis::Redis {
        if let Some(prefix) = &self.prefix {
            redis = redis.prefix(prefix);
        }
        if self.allow_eviction { redis.allow_eviction() } else { redis }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Broker {
    pub(super) url: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Http {
    pub(super) listen: Option<SocketAddr>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Registry {
    pub(super) enabled: Option<bool>,
    pub(super) id: Option<String>,
    pub(super) host: Option<String>,
    pub(super) port: Option<u16>,
    pub(super) protocol: Option<String>,
    pub(super) weight: Option<u32>,
    pub(super) zone: Option<String>,
    pub(super) metadata: BTreeMap<String, String>,
    #[serde(with = "humantime_serde")]
    pub(super) ttl: Option<Duration>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConfigCentre {
    pub(super) group: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Consumer {
    pub(super) concurrency: Option<usize>,
    pub(super) prefetch: Option<usize>,
    pub(super) max_attempts: Option<u32>,
    #[serde(with = "humantime_serde")]
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Shutdown {
    #[serde(with = "humantime_serde")]
    pub(super) delay: Duration,
    #[serde(with = "humantime_serde")]
    pub(super) timeout: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::from_secs(2), timeout: Duration::from_secs(30) }
    }
}

impl Settings {
    /// Reads a file, which must exist, and the environment.
    pub fn load(file: impl AsRef<Path>) -> Result<Self> {
        Self::read(File::from(file.as_ref()).format(FileFormat::Yaml))
            .map_err(|error| error.at(file.as_ref().display()))
    }

    /// Reads YAML text, such as defaults that are built in, and the environment. With `""`, the environment alone.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::read(File::from_str(text, FileFormat::Yaml))
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.keys.name
    }

    /// Your own settings, which go under the key `app`.
    pub fn app<T: DeserializeOwned>(&self) -> Result<T> {
        let section =
            if self.keys.app.is_some() { self.all.get("app") } else { Config::default().try_deserialize() };
        section.map_err(|error| Error::invalid(format!("the settings under `app` are wrong: {error}")))
    }

    fn read(file: impl Source + Send + Sync + 'static) -> Result<Self> {
        let wrong = |error| Error::invalid(format!("the settings are wrong: {error}"));
        // One underscore would take in Redbrook's other variables, and split keys such as `max_attempts`.
        let environment = Environment::with_prefix("REDBROOK").separator("__");
        let all = Config::builder().add_source(file).add_source(environment).build().map_err(wrong)?;
        // The general message for this mistake would quote the URL, and its password.
        if let Some(key) = ["redis", "broker"].into_iter().find(|key| all.get_string(key).is_ok()) {
            return Err(Error::invalid(format!("the setting {key} is a section; put the URL in {key}.url")));
        }
        let keys: Keys = all.clone().try_deserialize().map_err(wrong)?;
        if keys.shutdown.timeout.is_zero() {
            return Err(Error::invalid(
                "the setting shutdown.timeout is 0; give each step time to stop, such as 30s",
            ));
        }
        Ok(Self { keys, all })
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("name", &self.keys.name).finish_non_exhaustive()
    }
}
