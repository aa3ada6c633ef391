//! The limiter of a `rate_limit` step that asks for a permit for each record.

use redbrook_core::{Permits, Result};
use redbrook_redis::Redis;
use redbrook_services::Services;
use redbrook_services::limit::{Limit, Limiter};
use tokio::sync::OnceCell;

use crate::Context;

pub(crate) struct NamedLimit {
    pub(crate) limit: Limit,
    /// By default it is named after the job and the step.
    pub(crate) name: Option<String>,
}

impl NamedLimit {
    pub(crate) fn permits(&self, job: &str, step: Option<&str>, context: &Context) -> OnStore {
        let name = self.name.clone().unwrap_or_else(|| format!("{job}.{}", step.unwrap_or("rate_limit")));
        OnStore { redis: context.redis.clone(), name, limit: self.limit, limiter: OnceCell::new() }
    }
}

/// Shared through the job's Redis. Any other store has one process, which can count by itself.
pub(crate) struct OnStore {
    redis: Option<Redis>,
    name: String,
    limit: Limit,
    limiter: OnceCell<Limiter>,
}

impl Permits for OnStore {
    async fn permit(&self, key: &str) -> Result<()> {
        let make = async || match &self.redis {
            Some(redis) => {
                let services = Services::from(redis.client().await?.clone()).wait_for(redis.wait_for());
                services.prefix(redis.key_prefix())?.limiter(&self.name, self.limit)
            }
            None => Limiter::in_process(self.limit),
        };
        self.limiter.get_or_try_init(make).await?.acquire(key).await
    }
}
