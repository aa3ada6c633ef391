//! What an application says of itself: health, readiness and metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::{BoxFuture, join_all};
use redbrook_client::{Client, Health};
use redbrook_core::Cause;
use redbrook_flow::JobHandle;
use redbrook_queue::ConsumerHandle;
use redbrook_services::registry::Registration;
use serde_json::json;

use crate::metrics::Metrics;

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Check = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Cause>> + Send + Sync>;

pub(super) struct Status {
    client: Client,
    shown: Mutex<Shown>,
}

#[derive(Clone, Default)]
pub(super) struct Shown {
    pub(super) phase: Phase,
    pub(super) registration: Weak<Mutex<Option<Registration>>>,
    /// By topic and group.
    pub(super) consumers: BTreeMap<(String, String), Vec<ConsumerHandle>>,
    /// Weak, since a job runs for as long as a handle of it lives.
    pub(super) jobs: Vec<(String, Weak<JobHandle>)>,
    pub(super) checks: Vec<(String, Check)>,
    pub(super) more_metrics: Vec<Arc<dyn Fn() -> String + Send + Sync>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Starting,
    Running,
    Stopping,
}

impl Status {
    pub(super) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, shown: Mutex::default() })
    }

    pub(super) fn shown(&self) -> MutexGuard<'_, Shown> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn routes<S: Clone + Send + Sync + 'static>(self: &Arc<Self>) -> Router<S> {
        Router::new()
            .route("/health", get(async || "ok\n"))
            .route("/ready", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    /// Why it should get no traffic, by the name of what is wrong.
    async fn problems(&self) -> BTreeMap<String, String> {
        let Shown { phase, registration, checks, .. } = self.shown().clone();
        let mut problems = BTreeMap::new();
        match phase {
            Phase::Starting => problems.insert("app".into(), "starting".into()),
            Phase::Stopping => problems.insert("app".into(), "stopping".into()),
            Phase::Running => None,
        };
        let health = self.client.status().health;
        problems.extend((health != Health::Ok).then(|| ("redis".into(), health.to_string())));
        let heartbeats =
            registration.upgrade().and_then(|registration| registration.lock().ok()?.as_ref()?.problem());
        problems.extend(heartbeats.map(|problem| ("registry".into(), problem.to_string())));
        let run =
            async |(name, check): (String, Check)| match tokio::time::timeout(CHECK_TIMEOUT, check()).await {
                Ok(outcome) => outcome.err().map(|cause| (name, cause.to_string())),
                Err(_) => Some((name, format!("no answer within {CHECK_TIMEOUT:?}"))),
            };
        problems.extend(join_all(checks.into_iter().map(run)).await.into_iter().flatten());
        problems
    }

    fn metrics(&self, shown: &Shown) -> Metrics {
        let metrics = Metrics::new();
        metrics.gauge(
            "redbrook_app_running",
            "Whether it has started and is not stopping.",
            &[],
            shown.phase == Phase::Running,
        );
        metrics.client(&self.client);
        for ((topic, group), handles) in &shown.consumers {
            metrics.consumers(topic, group, &Vec::from_iter(handles.iter().map(ConsumerHandle::stats)));
        }
        for (name, handle) in &shown.jobs {
            let Some(status) = handle.upgrade().map(|handle| handle.status()) else { continue };
            metrics.job(name, &status, status.run);
        }
        metrics
    }
}

async fn ready(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let problems = status.problems().await;
    let code = if problems.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({ "ready": problems.is_empty(), "problems": problems })))
}

async fn metrics(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let shown = status.shown().clone();
    let mut text = status.metrics(&shown).to_string();
    // One of these that blocks must not hold up heartbeats.
    let more = tokio::task::spawn_blocking(move || {
        String::from_iter(shown.more_metrics.iter().map(|render| render()))
    });
    match tokio::time::timeout(CHECK_TIMEOUT, more).await {
        Ok(Ok(more)) => text.push_str(&more),
        Ok(Err(error)) => tracing::warn!("the application's own metrics are left out: {error}"),
        Err(_) => {
            tracing::warn!("the application's own metrics took over {CHECK_TIMEOUT:?}, and are left out")
        }
    }
    ([(CONTENT_TYPE, crate::metrics::CONTENT_TYPE)], text)
}
