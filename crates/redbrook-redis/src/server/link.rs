use std::sync::{Mutex, MutexGuard, PoisonError};

use redbrook_client::{Client, Config, Dedicated};
use redbrook_core::Result;
use tokio::sync::OnceCell;

use crate::error::explain;

/// Connections beyond this many are closed when their call ends.
const MOST_IDLE: usize = 64;

/// A client that connects on first use, and a pool of connections for calls that are large or that block.
pub(crate) struct Link {
    config: Config,
    client: OnceCell<Client>,
    idle: Mutex<Vec<Dedicated>>,
}

impl Link {
    pub(crate) fn new(config: Config, client: Option<Client>) -> Self {
        Self { config, client: OnceCell::new_with(client), idle: Mutex::default() }
    }

    pub(crate) async fn client(&self) -> Result<&Client> {
        self.connect().await.map_err(explain)
    }

    pub(crate) async fn connect(&self) -> redbrook_client::Result<&Client> {
        self.client.get_or_try_init(|| Client::connect_with(self.config.clone())).await
    }

    /// The deployment's URL, without credentials or options.
    pub(crate) fn url(&self) -> String {
        let Config { seeds, sentinel, database, tls, .. } = &self.config;
        let scheme = if tls.is_some() { "rediss" } else { "redis" };
        let seeds = seeds.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let database = if *database == 0 { String::new() } else { format!("/{database}") };
        match sentinel {
            Some(sentinel) => format!("{scheme}+sentinel://{seeds}/{}{database}", sentinel.service),
            None => format!("{scheme}://{seeds}{database}"),
        }
    }

    pub(super) async fn take(&self) -> Result<Dedicated> {
        let client = self.client().await?;
        Ok(lock(&self.idle).pop().unwrap_or_else(|| client.dedicated()))
    }

    pub(super) fn give_back(&self, connection: Dedicated) {
        let mut idle = lock(&self.idle);
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
    }
}

/// No caller's code runs under these locks, so poison carries no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
