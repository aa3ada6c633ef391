//! A crash before and after each call that a migration makes on the store, and a failure there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use redbrook_core::Error;
use redbrook_testkit::{FaultyStore, soak};

use super::{Fixture, format_of};
use crate::harness::Crash;

/// The failpoints of a job's migration to try: all of them in the long run, and otherwise so many, from first to last.
async fn points(name: &'static str, few: usize) -> Vec<usize> {
    let (fixture, passed) = (Fixture::of(name), Arc::new(AtomicUsize::new(0)));
    let counter = passed.clone();
    let store = FaultyStore::new(fixture.store("killed").await, move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { Ok(()) }
    });
    fixture.after_the_kill().job(name).prepare(store).await.unwrap();
    let count = passed.load(Ordering::Relaxed);
    assert!(count > 100, "the migration passed only {count} failpoints");
    let tried = if soak() { count } else { few };
    (0..tried).map(|place| place * (count - 1) / (tried - 1)).collect()
}

async fn crash_at_each_step(name: &'static str, few: usize) {
    let mut formats = Vec::new();
    for point in points(name, few).await {
        let (fixture, crash) = (Fixture::of(name), Crash::after(point));
        let (world, store) = (fixture.after_the_kill(), fixture.store("killed").await);
        tokio::select! {
            () = crash.happened() => {}
            // It does not wait for the answer to a call that only tidies up.
            prepared = world.job(name).prepare(crash.on_every_call(store)) => prepared.unwrap(),
        }
        let store = fixture.store("killed").await;
        formats.push(format_of(&store, name).await);
        world.job(name).run(store.clone()).await.unwrap();
        fixture.assert_all(&world.results(store, name).await, &format!("after a crash at failpoint {point}"));
    }
    assert!(formats.is_sorted() && formats.starts_with(&[1]) && formats.ends_with(&[2]), "{formats:?}");
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_the_job_whole() {
    crash_at_each_step("waiting", 24).await;
}

/// Its sinks are owed rows, which the migration delivers.
#[tokio::test]
async fn a_crash_at_any_step_neither_loses_nor_repeats_a_row() {
    crash_at_each_step("crowd", 8).await;
}

/// An error that the job waits out, and one that ends the run.
#[tokio::test]
async fn a_failed_call_or_a_lost_reply_leaves_the_job_whole() {
    for (round, point) in points("waiting", 8).await.into_iter().enumerate() {
        let (fixture, passed) = (Fixture::of("waiting"), AtomicUsize::new(0));
        let (world, store) = (fixture.after_the_kill(), fixture.store("killed").await);
        let error = if round % 3 == 1 { Error::unavailable("it is away") } else { Error::failed("it broke") };
        let failure = error.clone();
        let faulty = FaultyStore::new(store.clone(), move |_| {
            let outcome =
                if passed.fetch_add(1, Ordering::Relaxed) == point { Err(failure.clone()) } else { Ok(()) };
            async { outcome }
        });
        if let Err(got) = world.job("waiting").prepare(faulty).await {
            assert_eq!(got.kind(), error.kind(), "failpoint {point}: {got}");
        }
        world.job("waiting").run(store.clone()).await.unwrap();
        fixture.assert_all(
            &world.results(store, "waiting").await,
            &format!("after {error} at failpoint {point}"),
        );
    }
}
