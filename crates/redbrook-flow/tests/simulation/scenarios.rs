//! Interleavings that too few seeds reach, brought about on purpose.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use redbrook_core::store::Coordination;
use redbrook_flow::Items;
use redbrook_testkit::{Failpoint, FaultyStore};
use tokio::time::{Instant, sleep, timeout};

use crate::orders::Order;
use crate::paused::simulate;
use crate::rules::Without;
use crate::run::{input, job, keep_filled, results, undisturbed};
use crate::world::{Link, World};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_job_goes_on_when_a_failover_takes_back_that_it_is_ready() {
    let results = simulate(1, async {
        let (world, source) = (World::new(Without::NOTHING, true, false), Items::open(2));
        // The founder dies as it declares the job ready, and that write never reaches the replica.
        let (of_founder, has_tasks) = (world.clone(), AtomicBool::new(false));
        let founders = FaultyStore::new(world.store.clone(), move |Failpoint { call, after }| {
            let has_tasks = has_tasks.fetch_or(call == "create_task", Ordering::Relaxed);
            if has_tasks && call == "swap_manifest" && !after {
                of_founder.shards().next().unwrap().stall(SECOND * 2);
            }
            async { Ok(()) }
        });
        let founding = job(&Link::new(&world, "founder".into()), &source).start(founders);
        assert!(timeout(Duration::from_millis(1), founding).await.is_err());
        let failover = async {
            sleep(SECOND).await;
            assert!(world.shards().next().unwrap().fail_over(Duration::ZERO) > 0);
            give_all(&source, 1);
        };
        tokio::join!(timeout(SECOND * 10, keep_filled(&world, 0, &source)), failover).0
    });
    assert_eq!(results.expect("the job should finish").as_ref(), Ok(undisturbed(1)));
}

#[test]
fn a_worker_does_nothing_for_a_manifest_that_is_not_yet_durable() {
    simulate(1, async {
        let (world, source) = (World::new(Without::NOTHING, true, true), Items::open(2));
        world.shards().next().unwrap().stall(SECOND);
        for name in ["founder", "follower"] {
            let link = Link::new(&world, name.into());
            assert!(timeout(SECOND / 10, job(&link, &source).start(link.store())).await.is_err());
            assert!(world.store.manifest("test").await.unwrap().is_some());
        }
        let trace = world.trace.as_ref().unwrap().lock();
        assert!(trace.iter().all(|line| line.ends_with("manifest")), "{trace:#?}");
    });
}

/// Each worker then takes the tasks that it ran for finished, and sees an outbox left in those of the others.
#[test]
fn workers_finish_though_failovers_bring_back_the_outboxes_that_they_emptied() {
    for seed in 0..4 {
        let expected = undisturbed(seed);
        simulate(seed, async {
            let (world, source) = (World::new(Without::NOTHING, true, false), Items::open(2));
            let (of_hook, calm_at) = (world.clone(), Instant::now() + SECOND);
            let forgetful = FaultyStore::new(world.store.clone(), move |Failpoint { call, after }| {
                if call == "forget" && Instant::now() < calm_at {
                    for shard in of_hook.store.shards() {
                        if after { _ = shard.fail_over(Duration::ZERO) } else { shard.stall(SECOND) }
                    }
                }
                // Time must pass, or the calm would never come.
                sleep(Duration::from_millis(if call == "release" { 10 } else { 0 })).map(Ok)
            });
            let work = |name: &str| job(&Link::new(&world, name.into()), &source).run(forgetful.clone());
            let feeding = async {
                sleep(SECOND / 4).await;
                give_all(&source, seed);
            };
            let (ended, ()) =
                tokio::join!(timeout(SECOND * 10, try_join_all(["a", "b", "c"].map(work))), feeding);
            let summaries = ended.expect("the job should finish").unwrap();
            assert_eq!(results(&world, summaries[0].total), *expected);
        });
    }
}

fn give_all(source: &Items<Order>, seed: u64) {
    input(seed).into_iter().enumerate().for_each(|(split, orders)| source.extend(split, orders));
    source.close();
}
