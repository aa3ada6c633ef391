use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redbrook_client::{Address, Health as ClientHealth};
use redbrook_core::{Backoff, Error, Result, Timestamp};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::load::Collector;
use super::table::{Description, InstanceTable, Put};

const RETRY: Backoff =
    Backoff::exponential().between(Duration::from_millis(50), Duration::from_secs(1)).forever();

/// In a cluster, the list of services can be lost without the instance.
const RELIST_EVERY: Duration = Duration::from_secs(60);

/// A registered instance, whose heartbeats go on for as long as this is kept. If the server loses the instance, the
/// next heartbeat registers it again.
///
/// Dropping it deregisters in the background, which a process that is about to exit may not live to see. Await
/// [`deregister`](Self::deregister) there.
#[must_use = "dropping a registration deregisters the instance"]
pub struct Registration {
    heart: Arc<Heart>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

pub(super) struct Heart {
    table: InstanceTable,
    id: String,
    address: Address,
    /// Locked while it is written, so that a heartbeat cannot undo an update.
    description: Mutex<Description>,
    ttl: Duration,
    since: Timestamp,
    collector: Option<Collector>,
    problem: watch::Sender<Option<Error>>,
}

impl Registration {
    pub(super) fn start(heart: Heart) -> Self {
        let (heart, (stop, stopped)) = (Arc::new(heart), oneshot::channel());
        let beating = heart.clone();
        let task = tokio::spawn(async move {
            tokio::select! { _ = stopped => {}, () = beating.keep_beating() => {} }
            let Heart { table, id, since, .. } = &*beating;
            table.remove(id, Some(*since)).await.map(drop).inspect_err(|error| {
                tracing::warn!(
                    "cannot deregister {id} of {}, so it is left to expire: {error}",
                    table.service
                );
            })
        });
        Self { heart, stop, task }
    }

    /// The instance's id.
    pub fn id(&self) -> &str {
        &self.heart.id
    }

    /// The host and port that callers are given.
    pub fn address(&self) -> &Address {
        &self.heart.address
    }

    /// Why the last heartbeat failed, if it did. The kind is `Fenced` while a later registration holds the id.
    pub fn problem(&self) -> Option<Error> {
        self.heart.problem.borrow().clone()
    }

    /// Changes the weight. With 0 the instance stays listed and gets no calls.
    ///
    /// If the server is unavailable this fails, and a later heartbeat carries the change, as with those of metadata.
    pub async fn set_weight(&self, weight: u32) -> Result<()> {
        self.heart.beat(|description| description.weight = weight).await.map(drop)
    }

    /// Sets an entry of the metadata.
    pub async fn set_metadata(&self, key: impl Into<String>, value: impl Into<String>) -> Result<()> {
        let (key, value) = (key.into(), value.into());
        self.heart.beat(|description| drop(description.metadata.insert(key, value))).await.map(drop)
    }

    /// Removes an entry of the metadata.
    pub async fn remove_metadata(&self, key: &str) -> Result<()> {
        self.heart.beat(|description| drop(description.metadata.remove(key))).await.map(drop)
    }

    /// Stops the heartbeats and removes the instance, unless a later registration has taken its id.
    pub async fn deregister(self) -> Result<()> {
        drop(self.stop);
        self.task.await.map_err(|error| Error::failed(format!("the heartbeats ended early: {error}")))?
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Heart { table, id, .. } = &*self.heart;
        f.debug_struct("Registration")
            .field("service", &table.service)
            .field("id", id)
            .finish_non_exhaustive()
    }
}

impl Heart {
    pub(super) fn new(
        table: InstanceTable,
        id: String,
        description: Description,
        ttl: Duration,
        since: Timestamp,
        collector: Option<Collector>,
    ) -> Self {
        let address = Address::new(&description.host, description.port);
        let (description, problem) = (Mutex::new(description), watch::Sender::new(None));
        Self { table, id, address, description, ttl, since, collector, problem }
    }

    /// Ends only when the client is closed.
    async fn keep_beating(&self) {
        let interval = self.ttl / 3;
        let (mut failures, mut relist_at) = (0u32, Instant::now() + RELIST_EVERY);
        while self.table.services.client().status().health != ClientHealth::Stopped {
            let retry = RETRY.after(failures).filter(|_| failures > 0);
            sleep(retry.unwrap_or(interval).min(interval)).await;
            let outcome = self.beat(|_| ()).await;
            let is_away =
                outcome.as_ref().is_err_and(|error| error.kind() == redbrook_core::ErrorKind::Unavailable);
            failures = if is_away { failures.saturating_add(1) } else { 0 };
            if outcome == Ok(true) {
                relist_at = Instant::now();
            }
            // Briefly, since the list may be on a node that is down. It stays due until it works.
            if outcome.is_ok()
                && relist_at <= Instant::now()
                && timeout(interval / 2, self.table.set_listed(true)).await == Ok(Ok(()))
            {
                relist_at = Instant::now() + RELIST_EVERY;
            }
            self.note(outcome.err());
        }
    }

    /// Returns whether the server had lost the instance.
    async fn beat(&self, change: impl FnOnce(&mut Description)) -> Result<bool> {
        let mut description = self.description.lock().await;
        let mut changed = description.clone();
        change(&mut changed);
        changed.encode()?;
        *description = changed;

        let Self { table, id, ttl, since, .. } = self;
        let load = self.collector.as_ref().and_then(|collector| collector.latest(*ttl)).unwrap_or_default();
        let put = Put { id, description: &description, ttl: Some(*ttl), load: &load, since: Some(*since) };
        let (holder, was_absent) = table.put(put).await?;
        if holder != *since {
            return Err(Error::fenced(format!(
                "a later registration of {} has taken the id {id}; give each instance an id of its own",
                table.service
            )));
        }
        if was_absent {
            tracing::info!("the server did not have {id} of {}, so it is registered again", table.service);
        }
        Ok(was_absent)
    }

    fn note(&self, problem: Option<Error>) {
        let Self { table, id, .. } = self;
        match (self.problem.send_replace(problem.clone()), problem) {
            (None, Some(error)) => {
                tracing::warn!("heartbeats of {id} of {} are failing: {error}", table.service)
            }
            (Some(_), None) => tracing::info!("heartbeats of {id} of {} work again", table.service),
            _ => {}
        }
    }
}
