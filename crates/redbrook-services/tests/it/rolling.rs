use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redbrook_client::Command;
use redbrook_core::ErrorKind::Invalid;
use redbrook_services::Services;
use redbrook_services::rolling::Window;
use redbrook_testkit::eventually;

use crate::support::{Place, assert_error, everywhere};

everywhere!(eight_clients_add_up, figures_span_slices_and_then_expire);

fn day() -> Window {
    Window::last(Duration::from_secs(86_400))
}

async fn eight_clients_add_up(place: &Place) {
    let figures = |services: &Services| {
        let (views, visitors) =
            (services.counter("v", day()).unwrap(), services.uniques("v", day()).unwrap());
        (views, visitors, services.top_k("v", day()).unwrap(), services.quantiles("v", day()).unwrap())
    };
    let visit = |client: usize, services: Services| async move {
        let (views, visitors, pages, latency) = figures(&services);
        for visit in client * 100..client * 100 + 100 {
            let page = ["/a", "/b", "/b", "{c}"][visit % 4];
            views.of(page).add(1).await.unwrap();
            visitors.add(&(visit % 300).to_string()).await.unwrap();
            pages.add(page, 1).await.unwrap();
            latency.add(visit as f64 - 199.0).await.unwrap();
        }
    };
    place.eight_clients(visit).await;

    let (views, visitors, pages, latency) = figures(&place.services().await);
    assert_eq!((views.of("/b").total().await.unwrap(), views.total().await.unwrap()), (400, 0));
    let series = views.of("{c}").series().await.unwrap();
    assert_eq!((series.len(), series.iter().map(|(_, count)| count).sum::<i64>()), (60, 200));
    assert_eq!(series[1].0.since(series[0].0), Duration::from_secs(1_440));
    assert!(visitors.count().await.unwrap().abs_diff(300) <= 8);
    assert_eq!(pages.top(2).await.unwrap(), [("/b".into(), 400), ("/a".into(), 200)]);
    let latency = latency.read().await.unwrap();
    assert_eq!((latency.count(), latency.quantile(0.25), latency.quantile(1.1)), (800, Some(0.0), None));
    for (fraction, exact) in [(0.0, -199.0), (0.1, -120.0), (0.5, 200.0), (0.99, 592.0), (1.0, 600.0_f64)] {
        let found = latency.quantile(fraction).unwrap();
        assert!((found - exact).abs() <= exact.abs() * 0.008, "{fraction}: {found}");
    }
}

async fn figures_span_slices_and_then_expire(place: &Place) {
    let services = place.services().await;
    let long = Window::last(Duration::from_secs(720)).slices(1_440);
    let (views, pages) = (services.counter("long", long).unwrap(), services.top_k("long", long).unwrap());
    let (visitors, mut added) = (services.uniques("long", long).unwrap(), 0);
    eventually("a third slice", async || {
        tokio::try_join!(views.add(1), pages.add("/", 1), visitors.add("ann")).unwrap();
        added += 1;
        views.series().await.unwrap().iter().filter(|(_, count)| *count > 0).count() >= 3
    })
    .await;
    assert_eq!((views.total().await.unwrap(), visitors.count().await.unwrap()), (added, 1));
    assert_eq!(pages.top(9).await.unwrap(), [("/".into(), added as u64)]);

    let short = services.counter("short", Window::last(Duration::from_millis(1_500)).slices(3)).unwrap();
    let began = Instant::now();
    short.add(5).await.unwrap();
    eventually("it to leave the window", async || short.total().await.unwrap() == 0).await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    eventually("its key to go", async || place.keys().await.iter().all(|key| !key.contains("short"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ranking_is_bounded_and_keeps_the_frequent() {
    let place = Place::standalone();
    let services = place.services().await;
    let pages = services.top_k("pages", day()).unwrap();
    for round in 0..40 {
        let items = Vec::from_iter((0..100).map(|rare| format!("{round} {rare}")).chain(["hot".into()]));
        try_join_all(items.iter().map(|item| pages.add(item, 1))).await.unwrap();
    }
    let (item, count) = pages.top(1).await.unwrap().remove(0);
    assert!(item == "hot" && count.abs_diff(40) <= 4, "{item}: {count}");
    for key in place.keys().await {
        assert!(services.client().call::<u32>(Command::new("ZCARD").key(key)).await.unwrap() <= 1_000);
    }
}

#[tokio::test]
async fn bad_windows_and_inputs_are_refused() {
    let place = Place::standalone();
    let services = place.services().await;
    let second = Window::last(Duration::from_secs(1));
    for window in
        [second.slices(0), second.slices(3), second.slices(20), Window::last(Duration::from_millis(150))]
    {
        assert_error(services.counter("c", window), Invalid, &["counter \"c\"", "cannot be cut"]);
    }
    assert_eq!(services.counter("c", second).unwrap().series().await.unwrap().len(), 10);
    let quantiles = services.quantiles("q", day()).unwrap();
    assert_eq!(quantiles.read().await.unwrap().quantile(0.5), None);
    assert_error(quantiles.add(f64::NAN).await, Invalid, &["NaN"]);
    quantiles.add(f64::MIN).await.unwrap();
    assert_eq!(quantiles.read().await.unwrap().quantile(0.5), Some(f64::MIN));
    assert_error(
        services.top_k("t", day()).unwrap().add(&"x".repeat(3_000), 1).await,
        Invalid,
        &["3000 bytes"],
    );
}
