//! Starting and stopping an [`App`].

use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use redbrook_core::{Error, Result};
use redbrook_services::registry::Load;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::parts::{Part, Running, Step};
use super::signals::Signals;
use super::status::Phase;
use super::{App, Stop, settings};

const DEREGISTRATION_TIMEOUT: Duration = Duration::from_secs(2);

impl App {
    /// Starts everything, and runs until SIGINT or SIGTERM, or until a part fails. Then it stops everything in order,
    /// and returns the first failure. A second signal cuts that short.
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::listen()
            .map_err(|error| Error::failed(format!("cannot listen for signals: {error}")))?;
        let stop = CancellationToken::new();
        let signalled_twice = async {
            signals.next().await;
            stop.cancel();
            signals.next().await;
        };
        tokio::select! {
            outcome = self.run_until(stop.cancelled()) => outcome,
            () = signalled_twice => Err(Error::failed("a second signal cut the stop short")),
        }
    }

    /// As [`run`](Self::run), with `signal` in place of the process's signals. To drop this future is to crash.
    pub async fn run_until(mut self, signal: impl Future) -> Result<()> {
        let mut running = Running::default();
        tokio::select! {
            _ = signal => {}
            () = async {
                match self.start(&mut running).await {
                    Ok(()) => running.until_failure().await,
                    Err(error) => running.fail(error),
                }
            } => {}
        }
        self.stop(&mut running).await;
        running.outcome()
    }

    /// A part's failure is left in `running`.
    async fn start(&mut self, running: &mut Running) -> Result<()> {
        self.refuse_unused_settings()?;
        let mut address = None;
        if let Some(router) = self.router.take() {
            let (server, bound) = self.server(router).await?;
            self.parts.push(server);
            address = Some(bound);
        }
        self.parts.extend(self.registration(address)?);
        self.parts.sort_by_key(|part| part.step);
        for part in std::mem::take(&mut self.parts) {
            if !running.start(part).await {
                return Ok(());
            }
        }
        self.status.shown().phase = Phase::Running;
        tracing::info!("{} has started", self.settings.name());
        Ok(())
    }

    async fn stop(self, running: &mut Running) {
        let settings::Shutdown { delay, timeout: limit } = self.settings.keys.shutdown;
        let had_started =
            std::mem::replace(&mut self.status.shown().phase, Phase::Stopping) == Phase::Running;
        let was_registered = self.status.shown().registration.strong_count() > 0;
        tracing::info!("{} is stopping", self.settings.name());
        running.stop(Step::Registration, limit).await;
        if had_started && (was_registered || self.settings.keys.http.listen.is_some()) {
            // Callers and load balancers go on sending until they have heard.
            sleep(delay).await;
        }
        for step in [Step::Http, Step::Consumers, Step::Jobs, Step::Tasks, Step::Listeners] {
            running.stop(step, limit).await;
        }
        let flushes = self.producers.iter().map(|(topic, producer)| async move {
            let unsent = || Error::failed(format!("some messages were not confirmed within {limit:?}"));
            let flushed = timeout(limit, producer.flush()).await.unwrap_or_else(|_| Err(unsent()));
            flushed.map_err(|error| error.at(format_args!("the producer of {topic}")))
        });
        join_all(flushes).await.into_iter().filter_map(Result::err).for_each(|error| running.fail(error));
        self.services.client().close().await;
    }

    fn refuse_unused_settings(&self) -> Result<()> {
        let keys = &self.settings.keys;
        let shown = self.status.shown();
        if let Some(group) =
            keys.consumers.keys().find(|name| shown.consumers.keys().all(|(_, group)| group != *name))
        {
            return Err(Error::invalid(format!(
                "the settings have consumers.{group}, and the application has no consumer in that group"
            )));
        }
        if keys.http.listen.is_some() && self.router.is_none() {
            return Err(Error::invalid(
                "the settings have http.listen, and the application serves nothing; call `serve`",
            ));
        }
        Ok(())
    }

    /// The port is taken first of all, so that nothing starts if it is in use.
    async fn server(&mut self, router: Router) -> Result<(Part, SocketAddr)> {
        let listen = self.settings.keys.http.listen.ok_or_else(|| {
            Error::invalid(
                "the application serves HTTP, and needs the setting http.listen, such as 0.0.0.0:8080",
            )
        })?;
        let unusable = |error| Error::failed(format!("cannot listen on {listen} (http.listen): {error}"));
        let listener = TcpListener::bind(listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let part = Part::new(Step::Http, "the HTTP server".into(), |stop| {
            ready(Ok(async move {
                tracing::info!("listening on {address}");
                let service = router.into_make_service_with_connect_info::<SocketAddr>();
                let server = axum::serve(listener, service).with_graceful_shutdown(stop.0.cancelled_owned());
                server.await.map_err(Error::failed)
            }))
        });
        Ok((part, address))
    }

    fn registration(&self, served: Option<SocketAddr>) -> Result<Option<Part>> {
        let settings = self.settings.keys.registry.clone();
        let port = match settings.port.or(served.map(|address| address.port())) {
            _ if settings.enabled == Some(false) => return Ok(None),
            Some(port) => port,
            None if settings == settings::Registry::default() => return Ok(None),
            None => {
                return Err(Error::invalid(
                    "there is no port to register; call `serve`, or set registry.port",
                ));
            }
        };
        let mut instance =
            self.services.registry().instance(self.settings.name(), port).load(Load::of_process());
        let listened_on = served.map(|address| address.ip()).filter(|ip| !ip.is_unspecified());
        if let Some(host) = settings.host.or(listened_on.map(|ip| ip.to_string())) {
            instance = instance.host(host);
        }
        if let Some(id) = settings.id {
            instance = instance.id(id);
        }
        if let Some(protocol) = settings.protocol {
            instance = instance.protocol(&protocol);
        }
        if let Some(weight) = settings.weight {
            instance = instance.weight(weight);
        }
        if let Some(ttl) = settings.ttl {
            instance = instance.ttl(ttl);
        }
        for (key, value) in
            settings.metadata.into_iter().chain(settings.zone.map(|zone| ("zone".into(), zone)))
        {
            instance = instance.metadata(key, value);
        }
        let (status, patience) =
            (self.status.clone(), DEREGISTRATION_TIMEOUT.min(self.settings.keys.shutdown.timeout / 2));
        Ok(Some(Part::new(Step::Registration, "the registration".into(), async move |stop: Stop| {
            let registration = Arc::new(Mutex::new(Some(instance.register().await?)));
            status.shown().registration = Arc::downgrade(&registration);
            Ok(async move {
                stop.requested().await;
                let registration = registration.lock().unwrap_or_else(PoisonError::into_inner).take();
                if let Some(registration) = registration {
                    // Without a server it is left to expire, which is no reason to hold up the other steps.
                    if timeout(patience, registration.deregister()).await.is_err() {
                        tracing::warn!(
                            "the server did not confirm the deregistration, so the instance may be left to expire"
                        );
                    }
                }
                Ok(())
            })
        })))
    }
}
