//! Controlling a running job, and sharing one.

use std::time::Duration;

use redbrook_core::ErrorKind;
use redbrook_core::source::Extent;
use redbrook_flow::{Collect, Items, Job, MemoryStore, Outcome};
use tokio::time::{Instant, sleep};

use crate::harness::simulate;
use crate::live::{Gated, revenue, until};
use crate::orders::{self, order};

#[test]
fn commit_now_returns_when_the_results_are_delivered() {
    simulate(1, async {
        let (input, rows) = (Items::open(1), Collect::new());
        let job = revenue(&input, rows.clone()).start(MemoryStore::new()).await.unwrap();
        for window in 0..3 {
            input.extend(0, [order(1, window * 20, 7), order(1, window * 20 + 19, 0)]);
            until(&job, |status| status.run.read == window as u64 * 2 + 2).await;
            job.commit_now().await.unwrap();
            assert!(rows.records().contains(&(1, window * 20, 1, 7)));
        }
    });
}

#[test]
fn a_paused_job_takes_nothing_until_it_is_resumed() {
    simulate(1, async {
        let (input, rows) = (Items::open(1), Collect::new());
        let job = revenue(&input, rows.clone()).start(MemoryStore::new()).await.unwrap();
        job.pause();
        input.extend(0, [order(1, 0, 7)]);
        input.close();
        sleep(Duration::from_secs(30)).await;
        assert!(job.status().paused && job.status().run.read == 0);
        job.resume();
        assert_eq!(job.wait().await.unwrap().outcome, Outcome::Finished);
        assert_eq!(rows.records(), [(1, 0, 1, 7)]);
    });
}

#[test]
fn stop_catch_up_and_drain_go_on_from_one_another() {
    simulate(1, async {
        let all = orders::random(1, 1, 90);
        let (store, input, rows) = (MemoryStore::new(), Items::open(1), Collect::new());
        let run = |extent| revenue(&input, rows.clone()).extent(extent).run(store.clone());
        let started = Instant::now();

        input.extend(0, all[0][..30].to_vec());
        let job = revenue(&input, rows.clone()).start(store.clone()).await.unwrap();
        until(&job, |status| status.run.read == 30).await;
        assert_eq!(job.stop().await.unwrap().outcome, Outcome::Stopped);
        input.extend(0, all[0][30..60].to_vec());
        let summary = run(Extent::CatchUp).await.unwrap();
        assert_eq!((summary.outcome, summary.run.read, summary.total.read), (Outcome::CaughtUp, 30, 60));
        let watermark = all[0][..60].iter().map(|order| order.second).max().unwrap() - orders::MAX_DELAY;
        let closed: Vec<_> =
            orders::expected(&all).0.into_iter().filter(|row| row.1 + 10 <= watermark).collect();
        assert_eq!(rows.sorted(), closed);

        input.extend(0, all[0][60..].to_vec());
        assert_eq!(run(Extent::Drain).await.unwrap().outcome, Outcome::Finished);
        assert_eq!(run(Extent::All).await.unwrap().outcome, Outcome::AlreadyFinished);
        assert_eq!(rows.sorted(), orders::expected(&all).0);
        assert!(started.elapsed() < Duration::from_secs(5), "no run should have waited for a lease");
    });
}

#[test]
fn a_quiet_job_commits_nothing() {
    simulate(1, async {
        let job = revenue(&Items::open(1), Collect::new()).start(MemoryStore::new()).await.unwrap();
        let commits = || job.status().tasks.iter().map(|task| task.commits).sum::<u64>();
        sleep(Duration::from_secs(70)).await;
        let before = commits();
        sleep(Duration::from_secs(120)).await;
        assert_eq!(commits(), before);
    });
}

#[test]
fn a_blocked_sink_stops_the_reading() {
    simulate(1, async {
        let sink = Gated::default();
        let blocked = sink.gate.write().await;
        let job = Job::new("test");
        job.read(Items::new(0..200_000)).map(|n| (0, n, 0, 0)).write(sink.clone());
        let job = job.start(MemoryStore::new()).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        assert!(job.status().run.read < 60_000, "{:?}", job.status().run);
        drop(blocked);
        assert_eq!(job.wait().await.unwrap().run.written, 200_000);
    });
}

#[test]
fn workers_share_the_tasks_evenly_and_hand_them_over_at_once() {
    simulate(1, async {
        let all = orders::random(2, 4, 40);
        let (store, input, rows) = (MemoryStore::new(), Items::open(4), Collect::new());
        let start = || {
            revenue(&input, rows.clone()).partitions(8).lease(Duration::from_secs(600)).start(store.clone())
        };
        let has = |count| {
            move |status: &redbrook_flow::JobStatus| status.tasks.iter().filter(|t| t.here).count() == count
        };
        let started = Instant::now();

        let first = start().await.unwrap();
        (0..4).for_each(|split| input.extend(split, all[split][..20].to_vec()));
        until(&first, has(12)).await;
        let (second, third) = (start().await.unwrap(), start().await.unwrap());
        for worker in [&first, &second, &third] {
            until(worker, has(4)).await;
        }
        first.stop().await.unwrap();
        until(&second, has(6)).await;
        assert!(started.elapsed() < Duration::from_secs(3));

        (0..4).for_each(|split| input.extend(split, all[split][20..].to_vec()));
        input.close();
        assert_eq!(second.wait().await.unwrap().total, third.wait().await.unwrap().total);
        assert_eq!(rows.sorted(), orders::expected(&all).0);
    });
}

#[test]
fn steps_without_state_may_come_and_go_while_the_version_stays() {
    simulate(1, async {
        let (store, input, sums) = (MemoryStore::new(), Items::open(1), Collect::new());
        let job = |name: &str, version: &str, maps: usize| {
            let job = Job::new(name).version(version).extent(Extent::CatchUp);
            let numbers =
                (0..maps).fold(job.read(input.clone()), |numbers, _| numbers.map(|number: u64| number));
            numbers
                .key_by(|_| ())
                .running(redbrook_flow::aggregate::sum(|number: &u64| *number))
                .write(sums.clone());
            job
        };
        for (number, maps) in [(1, 1), (2, 3), (4, 0)] {
            input.extend(0, [number]);
            job("versioned", "1", maps).run(store.clone()).await.unwrap();
        }
        assert_eq!(sums.records(), [((), 1), ((), 3), ((), 7)]);

        job("plain", "", 1).run(store.clone()).await.unwrap();
        let error = job("plain", "", 2).run(store).await.unwrap_err();
        assert!(error.to_string().contains("steps were added, removed or renamed"), "{error}");
    });
}

#[test]
fn another_plan_is_refused_unless_it_resets_the_job() {
    simulate(1, async {
        let (store, input, rows) = (MemoryStore::new(), Items::open(1), Collect::new());
        input.extend(0, [order(1, 0, 7)]);
        let old = revenue(&input, rows.clone()).start(store.clone()).await.unwrap();
        until(&old, |status| status.run.read == 1).await;

        let edited = || revenue(&input, rows.clone()).version("2").extent(Extent::Drain);
        let error = edited().run(store.clone()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("--upgrade") && error.to_string().contains("--reset"), "{error}");

        assert_eq!(edited().reset(true).run(store).await.unwrap().total.read, 1);
        assert_eq!(old.wait().await.unwrap().outcome, Outcome::Replaced);
        assert_eq!(rows.records(), [(1, 0, 1, 7)]);
    });
}

#[test]
fn a_result_is_written_only_once_its_sink_has_taken_it() {
    simulate(1, async {
        let (store, input, sink) = (MemoryStore::new(), Items::open(1), Gated::default());
        let blocked = sink.gate.write().await;
        let job = revenue(&input, sink.clone()).start(store.clone()).await.unwrap();
        let stored = redbrook_flow::StoredJob::open(store.clone(), "test").await.unwrap();
        input.extend(0, [order(1, 0, 7), order(2, 1, 7), order(1, 100, 1)]);
        sleep(Duration::from_secs(5)).await;
        assert_eq!((job.status().total.written, stored.status().await.unwrap().total.written), (0, 0));
        let stopped = job.stop().await.unwrap();
        assert_eq!((stopped.run.written, stopped.total.written, stopped.has_undelivered), (0, 0, true));

        drop(blocked);
        let next = revenue(&input, sink.clone()).extent(Extent::CatchUp).run(store).await.unwrap();
        assert_eq!((next.run.written, next.total.written, next.has_undelivered), (2, 2, false));
        assert_eq!(stored.status().await.unwrap().total.written, 2);
    });
}
