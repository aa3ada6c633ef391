//! Adding parts to an [`App`].

use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use redbrook_core::{Backoff, Cause, Error, Result};
use redbrook_flow::Job;
use redbrook_queue::{Consumer, Stats};
use redbrook_services::config::Entry;
use redbrook_services::registry::Change;

use super::parts::{Part, Step};
use super::{App, Stop};

impl App {
    /// Adds a consumer of `topic` in `group`.
    ///
    /// `run` gets it with the settings under `consumers.GROUP` applied, may set more, and runs it with a handler:
    /// `|consumer| consumer.run(async |order: Json<Order>| …)`.
    pub fn consumer<F>(&mut self, topic: &str, group: &str, run: impl FnOnce(Consumer) -> F) -> &mut Self
    where
        F: Future<Output = Result<Stats>> + Send + 'static,
    {
        let keys = &self.settings.keys;
        // It must have given its messages back by the time that it would be cut short.
        let deadline = keys.shutdown.timeout - keys.shutdown.timeout / 10;
        let mut consumer = Consumer::new(self.broker.clone(), topic, group).stop_deadline(deadline);
        let settings = keys.consumers.get(group).copied().unwrap_or_default();
        if let Some(calls) = settings.concurrency {
            consumer = consumer.concurrency(calls);
        }
        if let Some(messages) = settings.prefetch {
            consumer = consumer.prefetch(messages);
        }
        if let Some(attempts) = settings.max_attempts {
            consumer = consumer.retry(Backoff::exponential().attempts(attempts));
        }
        if let Some(timeout) = settings.timeout {
            consumer = consumer.timeout(timeout);
        }
        self.status
            .shown()
            .consumers
            .entry((topic.into(), group.into()))
            .or_default()
            .push(consumer.handle());
        self.add(Part::new(Step::Consumers, format!("the consumer {group} of {topic}"), |stop| {
            ready(Ok(run(consumer.stop_when(stop.0.cancelled_owned())).map(|stats| stats.map(drop))))
        }))
    }

    /// Adds a job, which keeps its state on the application's Redis and is shared by all its instances.
    pub fn job(&mut self, job: Job) -> &mut Self {
        let (name, store, status) = (job.name().to_owned(), self.redis.store(), self.status.clone());
        self.add(Part::new(Step::Jobs, format!("the job {name}"), async move |stop: Stop| {
            let handle = Arc::new(job.start(store).await?);
            status.shown().jobs.push((name, Arc::downgrade(&handle)));
            Ok(async move {
                tokio::select! {
                    summary = handle.wait() => summary.map(drop),
                    () = stop.requested() => handle.stop().await.map(drop),
                }
            })
        }))
    }

    /// Calls `listener` with a [config](Self::config) entry, or `None` while there is none: first before anything else
    /// starts, and then at each change. An error from the first call stops the start; later ones are logged.
    pub fn on_config<F>(
        &mut self,
        id: &str,
        mut listener: impl FnMut(Option<Entry>) -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<(), Cause>> + Send + 'static,
    {
        let (config, id, name) =
            (self.config.clone(), id.to_owned(), format!("the listener of the config {id}"));
        let client = self.services.client().clone();
        self.add(Part::new(Step::Listeners, name.clone(), async move |stop: Stop| {
            let mut entries = config.listen(&id).await?;
            listener(entries.changed().await?).await.map_err(Error::invalid)?;
            Ok(async move {
                while let Some(change) = stop.0.run_until_cancelled(entries.changed()).await {
                    let outcome = match change {
                        Ok(entry) => listener(entry).await,
                        Err(error) if client.status().health == redbrook_client::Health::Stopped => {
                            return Err(error);
                        }
                        Err(error) => Err(error.into()),
                    };
                    outcome.unwrap_or_else(|cause| tracing::warn!("{name} failed: {cause}"));
                }
                Ok(())
            })
        }))
    }

    /// Calls `listener` with each instance that `service` has, as added, and then with each change. Its errors are
    /// logged.
    pub fn on_service<F>(
        &mut self,
        service: &str,
        mut listener: impl FnMut(Change) -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<(), Cause>> + Send + 'static,
    {
        let (discovery, name) =
            (self.services.registry().discover(service), format!("the listener of the service {service}"));
        self.add(Part::new(Step::Listeners, name.clone(), async move |stop: Stop| {
            let mut changes = discovery.view().await?.changes();
            Ok(async move {
                while let Some(Some(change)) = stop.0.run_until_cancelled(changes.next()).await {
                    listener(change).await.unwrap_or_else(|cause| tracing::warn!("{name} failed: {cause}"));
                }
                Ok(())
            })
        }))
    }

    /// Adds work of your own, which should end when its [`Stop`] is requested. That is after consumers and jobs have
    /// stopped. An error from it stops the application.
    pub fn task<F>(&mut self, name: &str, work: impl FnOnce(Stop) -> F + Send + 'static) -> &mut Self
    where
        F: Future<Output = Result<(), Cause>> + Send + 'static,
    {
        self.add(Part::new(Step::Tasks, format!("the task {name}"), |stop| {
            ready(Ok(async move { work(stop).await.map_err(Error::failed) }))
        }))
    }

    /// Makes readiness depend on a check of your own too, such as of a database. It has two seconds to answer.
    pub fn ready_when<F>(&mut self, name: &str, check: impl Fn() -> F + Send + Sync + 'static) -> &mut Self
    where
        F: Future<Output = Result<(), Cause>> + Send + 'static,
    {
        self.status.shown().checks.push((name.into(), Arc::new(move || check().boxed())));
        self
    }

    /// Adds your own metrics to `/metrics`. `render` gives them in Prometheus's text format.
    pub fn metrics(&mut self, render: impl Fn() -> String + Send + Sync + 'static) -> &mut Self {
        self.status.shown().more_metrics.push(Arc::new(render));
        self
    }

    fn add(&mut self, part: Part) -> &mut Self {
        self.parts.push(part);
        self
    }
}
