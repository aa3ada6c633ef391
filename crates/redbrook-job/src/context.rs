//! What a job file needs from the run that it is built for.

use std::fmt;
use std::sync::Arc;

use redbrook_redis::Redis;

/// The surroundings in which a job runs.
#[derive(Clone, Default)]
pub struct Context {
    pub(crate) redis: Option<Redis>,
    redis_settings: Option<Arc<dyn Fn(Redis) -> Redis + Send + Sync>>,
    /// Whether sources must leave their servers as they find them.
    pub(crate) is_read_only: bool,
}

impl Context {
    /// For a job whose store is not on Redis.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the server of the job's store, where a `stream` with no `url` is found.
    #[must_use]
    pub fn redis(mut self, redis: Redis) -> Self {
        self.redis = Some(redis);
        self
    }

    /// Applies settings, such as a [prefix](Redis::prefix), to each server that the file names by a `url`.
    #[must_use]
    pub fn redis_settings(mut self, apply: impl Fn(Redis) -> Redis + Send + Sync + 'static) -> Self {
        self.redis_settings = Some(Arc::new(apply));
        self
    }

    pub(crate) fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub(crate) fn configure(&self, server: Redis) -> Redis {
        match &self.redis_settings {
            Some(apply) => apply(server),
            None => server,
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("redis", &self.redis).finish_non_exhaustive()
    }
}
