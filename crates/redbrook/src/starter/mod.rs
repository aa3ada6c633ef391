//! One builder for a whole service: settings, consumers, jobs, listeners, registration, routes and an ordered
//! shutdown. Start at [`App`].

mod lifecycle;
mod parts;
mod settings;
mod signals;
mod status;
mod wiring;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::Router;
use redbrook_core::Result;
use redbrook_core::broker::Broker;
use redbrook_queue::Producer;
use redbrook_redis::Redis;
use redbrook_services::Services;
use redbrook_services::config::{ConfigCentre, Keyring};

use self::parts::Part;
pub use self::parts::Stop;
pub use self::settings::Settings;
use self::status::Status;

/// An application: add its parts, and then [`run`](Self::run) it.
///
/// ```no_run
/// use redbrook::starter::{App, Settings};
///
/// # async fn main_() -> redbrook::Result<()> {
/// let mut app = App::connect(Settings::load("mailer.yaml")?).await?;
/// app.consumer("orders", "mailer", |consumer| consumer.run(async |order: String| println!("{order}")));
/// app.serve(app.routes());
/// app.run().await
/// # }
/// ```
///
/// It starts listeners, tasks, jobs, consumers and the HTTP server, in that order, and then registers. It stops them in
/// the reverse order, flushes its producers, and closes the client.
#[must_use = "an application does nothing until it is run"]
pub struct App {
    settings: Settings,
    redis: Redis,
    services: Services,
    config: ConfigCentre,
    broker: Arc<dyn Broker>,
    producers: BTreeMap<String, Producer>,
    router: Option<Router>,
    parts: Vec<Part>,
    status: Arc<Status>,
}

impl App {
    /// Connects to the servers that the settings name, which must answer now.
    pub async fn connect(settings: Settings) -> Result<Self> {
        let keys = &settings.keys;
        let redis = Redis::connect(&keys.redis.url).await.map_err(|error| error.at("redis.url"))?;
        let redis = keys.redis.applied_to(redis);
        redis.check().await.map_err(|error| error.at("redis.url"))?;
        let mut services = Services::from(redis.client().await?.clone());
        if let Some(prefix) = &keys.redis.prefix {
            services = services.prefix(prefix).map_err(|error| error.at("redis.prefix"))?;
        }
        let mut config = services.config();
        if let Some(group) = &keys.config.group {
            config = config.group(group);
        }
        if let Some(keyring) = Keyring::from_env()? {
            config = config.cipher(keyring);
        }
        let broker: Arc<dyn Broker> = match &keys.broker.url {
            Some(url) if redbrook_client::Config::from_url(url).is_ok() => {
                let other = Redis::connect(url).await.map_err(|error| error.at("broker.url"))?;
                Arc::new(keys.redis.applied_to(other).broker())
            }
            Some(url) => {
                Arc::new(crate::queue::Broker::connect(url).await.map_err(|error| error.at("broker.url"))?)
            }
            None => Arc::new(redis.broker()),
        };
        let status = Status::new(services.client().clone());
        let (producers, router, parts) = Default::default();
        Ok(Self { settings, redis, services, config, broker, producers, router, parts, status })
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its Redis, for the streams of a job.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// The companion services on that Redis, under its prefix.
    pub fn services(&self) -> &Services {
        &self.services
    }

    /// The config centre, at the group in the settings, and with the keys in `REDBROOK_CONFIG_KEYS` if there are any.
    pub fn config(&self) -> &ConfigCentre {
        &self.config
    }

    /// A producer on the application's broker, which is flushed once everything else has stopped.
    pub fn producer(&mut self, topic: &str) -> Producer {
        self.producers
            .entry(topic.into())
            .or_insert_with(|| Producer::new(self.broker.clone(), topic))
            .clone()
    }

    /// `/health`, `/ready` and `/metrics`, to merge or nest in a router.
    pub fn routes<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        self.status.routes()
    }

    /// Serves `router` at the setting `http.listen`, and registers that port under the application's name. A second
    /// router is merged with the first.
    pub fn serve(&mut self, router: Router) -> &mut Self {
        self.router = Some(self.router.take().unwrap_or_default().merge(router));
        self
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App").field("name", &self.settings.name()).finish_non_exhaustive()
    }
}
