//! A shop that takes orders over HTTP, and uses the companion services together. Start it twice, on two ports, and
//! the instances share the limits, the work and the figures.
//!
//! ```sh
//! cargo run -p redbrook --features starter --example shop
//! curl localhost:8080/orders --json '{"id": "1", "customer": "c7", "item": "tea"}'
//! curl localhost:8080/overview
//! redbrook config set open false --store redis://localhost --prefix example
//! ```

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use redbrook::queue::{self, Producer};
use redbrook::services::config::Live;
use redbrook::services::dedupe::{Deduper, Remember};
use redbrook::services::election::Election;
use redbrook::services::limit::{Limit, Limiter};
use redbrook::services::registry::View;
use redbrook::services::rolling::{TopK, Window};
use redbrook::services::state::Map;
use redbrook::starter::{App, Settings, Stop};
use redbrook::{Cause, Message};
use serde::{Deserialize, Serialize};
use serde_json::json;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct ShopSettings {
    orders_per_minute: u32,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: String,
    customer: String,
    item: String,
}

struct Shop {
    is_open: Live<bool>,
    per_customer: Limiter,
    orders: Producer,
    handled: Deduper,
    sold: Map<String, u64>,
    popular: TopK,
    instances: View,
}

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    tracing_subscriber::fmt().init();
    shop(Settings::from_yaml(include_str!("shop.yaml"))?).await?.run().await
}

async fn shop(settings: Settings) -> redbrook::Result<App> {
    let ShopSettings { orders_per_minute } = settings.app()?;
    let mut app = App::connect(settings).await?;
    let services = app.services().clone();
    let shop = Arc::new(Shop {
        is_open: app.config().live_with("open", |text| Ok(text.map_or(Ok(true), str::parse)?)).await?,
        per_customer: services.limiter("orders", Limit::sliding_window(orders_per_minute, HOUR / 60))?,
        orders: app.producer("shop-orders"),
        handled: services.deduper("orders", Remember::within(HOUR))?,
        sold: services.map("sold"),
        popular: services.top_k("items", Window::last(HOUR))?,
        instances: services.registry().discover("shop").view().await?,
    });

    let stock = shop.clone();
    app.consumer("shop-orders", "stock", |consumer| {
        consumer.run(async move |queue::Json(order): queue::Json<Order>| stock.fill(&order).await)
    });

    let (election, reporter) = (services.election("report"), shop.clone());
    app.task("report", |stop| report(election, reporter, stop));

    let routes = Router::new().route("/orders", post(take_order)).route("/overview", get(overview));
    app.serve(routes.merge(app.routes()).with_state(shop));
    Ok(app)
}

impl Shop {
    /// An order that a client sends twice is filled once.
    async fn fill(&self, order: &Order) -> redbrook::Result<()> {
        let fill = async {
            self.popular.add(&order.item, 1).await?;
            self.sold.update(&order.item, |sold| sold.unwrap_or(0) + 1).await.map(drop)
        };
        self.handled.once(&order.id, fill).await?.unwrap_or(Ok(()))
    }
}

async fn take_order(State(shop): State<Arc<Shop>>, Json(order): Json<Order>) -> Result<Response, Failure> {
    if !*shop.is_open.get() {
        return Ok((StatusCode::SERVICE_UNAVAILABLE, "the shop is closed\n").into_response());
    }
    if let Some(wait) = shop.per_customer.try_acquire(&order.customer).await?.retry_after() {
        return Ok((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, wait.as_secs() + 1)]).into_response());
    }
    shop.orders.send(Message::json(&order)?).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn overview(State(shop): State<Arc<Shop>>) -> Result<Response, Failure> {
    let instances: Vec<_> = shop.instances.healthy().iter().map(|instance| instance.id.clone()).collect();
    let popular = shop.popular.top(3).await?;
    let sold = BTreeMap::from_iter(shop.sold.entries().await?);
    Ok(Json(json!({ "instances": instances, "popular": popular, "sold": sold })).into_response())
}

/// One instance at a time logs the best sellers, each minute.
async fn report(election: Election, shop: Arc<Shop>, stop: Stop) -> Result<(), Cause> {
    let candidate = std::process::id().to_string();
    while !stop.is_requested() {
        let leadership = tokio::select! {
            leadership = election.campaign(&candidate) => leadership?,
            () = stop.requested() => break,
        };
        let reporting = async {
            loop {
                tracing::info!("best sellers: {:?}", shop.popular.top(3).await);
                tokio::time::sleep(HOUR / 60).await;
            }
        };
        tokio::select! {
            () = reporting => {}
            _ = leadership.lost() => {}
            () = stop.requested() => leadership.resign().await?,
        }
    }
    Ok(())
}

struct Failure(redbrook::Error);

impl From<redbrook::Error> for Failure {
    fn from(error: redbrook::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        tracing::error!("{}", self.0);
        StatusCode::SERVICE_UNAVAILABLE.into_response()
    }
}
