use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::ErrorKind::Invalid;
use redbrook_services::Services;
use redbrook_services::limit::{Limit, Limiter};
use redbrook_testkit::eventually;
use tokio::time::{Instant, advance};

use crate::support::{Place, assert_error, everywhere, soon};

const HOUR: Duration = Duration::from_secs(3_600);
const SECOND: Duration = Duration::from_secs(1);

everywhere!(
    permits_are_counted_by_key,
    eight_clients_get_exactly_the_limit,
    eight_waiting_clients_never_exceed_the_rate,
    a_leaky_bucket_denies_what_does_not_fit,
);

async fn shared_and_local(place: &Place, name: &str, limit: Limit) -> [Limiter; 2] {
    [place.services().await.limiter(name, limit).unwrap(), Limiter::in_process(limit).unwrap()]
}

async fn permits_are_counted_by_key(place: &Place) {
    for (limit, wait) in
        [(Limit::sliding_window(10, HOUR), HOUR), (Limit::token_bucket(1, HOUR, 10), HOUR * 2)]
    {
        for limiter in shared_and_local(place, "api", limit).await {
            for (permits, is_allowed, remaining) in [(1, true, 9), (6, true, 3), (4, false, 3), (0, true, 3)]
            {
                let decision = limiter.try_acquire_many("a", permits).await.unwrap();
                assert_eq!(
                    (decision.is_allowed(), decision.remaining()),
                    (is_allowed, remaining),
                    "{limit:?}"
                );
            }
            let retry_after = limiter.try_acquire_many("a", 5).await.unwrap().retry_after().unwrap();
            assert!(wait - HOUR / 10 < retry_after && retry_after <= wait, "{limit:?}: {retry_after:?}");
            for other in ["", "a:", "{a}"] {
                assert!(limiter.try_acquire_many(other, 10).await.unwrap().is_allowed());
            }
            limiter.reset("a").await.unwrap();
            assert_eq!(limiter.try_acquire("a").await.unwrap().remaining(), 9);
            assert_error(limiter.acquire_many("a", 11).await, Invalid, &["11 permits", "more than 10"]);
        }
    }
}

async fn eight_clients_get_exactly_the_limit(place: &Place) {
    for limit in [Limit::sliding_window(100, HOUR), Limit::token_bucket(1, HOUR, 100)] {
        let grab = |_, services: Services| async move {
            let (limiter, mut allowed) = (services.limiter("api", limit).unwrap(), 0);
            for _ in 0..40 {
                allowed += u32::from(limiter.try_acquire("key").await.unwrap().is_allowed());
            }
            allowed
        };
        assert_eq!(place.eight_clients(grab).await.iter().sum::<u32>(), 100, "{limit:?}");
    }
}

/// A permit is given between the start and the end of its call. So however slow the machine, calls that all lie within
/// some stretch of time got their permits in it.
async fn eight_waiting_clients_never_exceed_the_rate(place: &Place) {
    type Most = fn(f64) -> f64;
    let period = Duration::from_millis(200);
    let limits: [(_, _, Most); 3] = [
        ("window", Limit::sliding_window(20, period), |periods| 20.0 * periods.ceil()),
        ("token", Limit::token_bucket(20, period, 5), |periods| 5.0 + 20.0 * periods),
        ("leaky", Limit::leaky_bucket(20, period, 5), |periods| 1.0 + 20.0 * periods),
    ];
    for (name, limit, most) in limits {
        let wait = |_, services: Services| async move {
            let (limiter, mut calls) = (services.limiter(name, limit).unwrap(), Vec::new());
            for _ in 0..10 {
                let began = Instant::now();
                limiter.acquire("key").await.unwrap();
                calls.push((began, Instant::now()));
            }
            calls
        };
        let calls = place.eight_clients(wait).await.concat();
        for (from, to) in calls.iter().flat_map(|first| calls.iter().map(|last| (first.0, last.1))) {
            let within = calls.iter().filter(|(began, ended)| from <= *began && *ended <= to).count();
            let periods = (to - from).div_duration_f64(period);
            assert!(within as f64 <= most(periods), "{name}: {within} permits in {periods} periods");
        }
    }
    eventually("idle keys to expire", async || place.keys().await.is_empty()).await;
}

async fn a_leaky_bucket_denies_what_does_not_fit(place: &Place) {
    for limiter in shared_and_local(place, "api", Limit::leaky_bucket(1, HOUR, 2)).await {
        assert!(soon(limiter.try_acquire("a")).await.unwrap().is_allowed());
        let second = limiter.clone();
        let second = tokio::spawn(async move { second.try_acquire("a").await });
        eventually("it to queue", async || limiter.try_acquire_many("a", 0).await.unwrap().remaining() == 0)
            .await;
        assert!(limiter.try_acquire("a").await.unwrap().retry_after().unwrap() > HOUR / 2);
        assert!(!second.is_finished());
    }
}

#[tokio::test]
async fn a_short_window_does_not_wipe_a_long_one_of_the_same_name() {
    let place = Place::standalone();
    let services = place.services().await;
    let [long, short] =
        [HOUR, SECOND / 100].map(|window| services.limiter("api", Limit::sliding_window(1, window)).unwrap());
    assert!(long.try_acquire("a").await.unwrap().is_allowed());
    for _ in 0..2 {
        soon(short.acquire("a")).await.unwrap();
    }
    short.reset("a").await.unwrap();
    assert!(!long.try_acquire("a").await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_busy_window_stays_small() {
    let place = Place::standalone();
    let services = place.services().await;
    let limiter = services.limiter("api", Limit::sliding_window(u32::MAX, SECOND / 4)).unwrap();
    let length = Command::new("STRLEN").key("rb:{limit:api:a}:window.1:250000");
    let (began, mut longest) = (Instant::now(), 0);
    while began.elapsed() < SECOND || longest == 0 {
        assert!(limiter.try_acquire("a").await.unwrap().is_allowed());
        longest = longest.max(services.client().call(&length).await.unwrap());
    }
    assert!(longest <= 4 + 12 * 101, "{longest}");
}

#[tokio::test(start_paused = true)]
async fn each_shape_keeps_its_own_time() {
    let waits = async |limit| {
        let (limiter, began, mut times) = (Limiter::in_process(limit).unwrap(), Instant::now(), Vec::new());
        for pause in [0, 400, 0, 0, 0] {
            advance(Duration::from_millis(pause)).await;
            limiter.acquire("a").await.unwrap();
            times.push(began.elapsed().as_millis());
        }
        times
    };
    assert_eq!(waits(Limit::sliding_window(2, SECOND)).await, [0, 400, 1_000, 1_400, 2_000]);
    assert_eq!(waits(Limit::token_bucket(2, SECOND, 3)).await, [0, 400, 400, 500, 1_000]);
    assert_eq!(waits(Limit::leaky_bucket(2, SECOND, 3)).await, [0, 500, 1_000, 1_500, 2_000]);
}

#[tokio::test]
async fn a_zero_limit_is_refused() {
    let place = Place::standalone();
    let services = place.services().await;
    for (limit, cause) in [
        (Limit::sliding_window(0, SECOND), "0 permits"),
        (Limit::sliding_window(1, Duration::ZERO), "period is 0ns"),
        (Limit::token_bucket(1, SECOND, 0), "holds 0"),
        (Limit::leaky_bucket(0, SECOND, 1), "0 permits"),
        (Limit::token_bucket(1, HOUR, u32::MAX), "ten years"),
        (Limit::token_bucket(1, Duration::MAX, 1), "ten years"),
    ] {
        assert_error(services.limiter("api", limit), Invalid, &["limiter \"api\"", cause]);
        assert_error(Limiter::in_process(limit), Invalid, &[cause]);
    }
}
