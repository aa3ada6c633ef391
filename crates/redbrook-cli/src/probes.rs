//! `/health`, `/ready` and `/metrics`, for the commands that run for long.

use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use clap::Args;
use redbrook::client::{Client, Health};
use redbrook::metrics::{self, Metrics};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::exit::Failure;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Flags {
    /// Serve /metrics, /health and /ready here, such as at 127.0.0.1:9400. They need no token
    #[arg(long, value_name = "ADDRESS", help_heading = None::<&str>)]
    listen: Option<String>,
}

/// Serves until it is dropped.
pub(crate) type Server = AbortOnDropHandle<()>;

impl Flags {
    /// Takes the port, so that one in use is found before any work starts.
    pub(crate) async fn bind(&self) -> Result<Probes, Failure> {
        let Some(address) = &self.listen else { return Ok(Probes(None)) };
        let (listener, address) = listen(address).await?;
        terminal::say(format_args!("metrics are at http://{address}/metrics"));
        Ok(Probes(Some(listener)))
    }
}

pub(crate) struct Probes(Option<TcpListener>);

impl Probes {
    /// `look` adds the metrics, and says why the process is not ready, if it is not.
    pub(crate) fn serve(
        self,
        client: Option<Client>,
        look: impl Fn(&Metrics) -> Option<String> + Clone + Send + Sync + 'static,
    ) -> Option<Server> {
        let look = move || {
            let metrics = Metrics::new();
            client.iter().for_each(|client| metrics.client(client));
            (look(&metrics).or_else(|| client.as_ref().and_then(trouble)), metrics)
        };
        let (ready, scrape) = (look.clone(), look);
        let routes = Router::new()
            .route("/health", get(async || "ok\n"))
            .route("/ready", get(async move || readiness(ready().0)))
            .route("/metrics", get(async move || scraped(&scrape().1)));
        self.0.map(|listener| serve(listener, routes))
    }
}

pub(crate) fn trouble(client: &Client) -> Option<String> {
    Some(client.status().health).filter(|health| *health != Health::Ok).map(|health| health.to_string())
}

pub(crate) fn readiness(trouble: Option<String>) -> (StatusCode, String) {
    trouble.map_or((StatusCode::OK, "ready\n".into()), |why| {
        (StatusCode::SERVICE_UNAVAILABLE, terminal::without_secrets(why) + "\n")
    })
}

pub(crate) fn scraped(metrics: &Metrics) -> impl IntoResponse + use<> {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.to_string())
}

pub(crate) async fn listen(address: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (bound, listener) = bound.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => {
            Failure::usage(format!("--listen: {error}; write it as 127.0.0.1:8080"))
        }
        _ => Failure::failed(format!("cannot listen at {address}: {error}; give --listen another address")),
    })?;
    Ok((listener, bound))
}

pub(crate) fn serve(listener: TcpListener, routes: Router) -> Server {
    AbortOnDropHandle::new(tokio::spawn(async {
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!("the HTTP server has stopped: {error}");
        }
    }))
}
