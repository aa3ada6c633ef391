//! The real runtime and operators, on simulated servers and simulated time. docs/testing.md describes it.

#[path = "../it/orders.rs"]
mod orders;
#[path = "../it/paused.rs"]
mod paused;
mod reached;
mod rules;
mod run;
mod scenarios;
mod shard;
mod sink;
mod store;
mod task;
mod world;

use std::ops::Range;

use reached::Situation;
use rules::{Rule, Without};
use run::{Ending, disturbed, undisturbed};

/// So many seeds, fifty times as many in a soak, or the one that `REDBROOK_SEED` names.
fn seeds(count: u64) -> Range<u64> {
    match chosen_seed() {
        Some(seed) => seed..seed + 1,
        None => 0..count * if redbrook_testkit::soak() { 50 } else { 1 },
    }
}

fn chosen_seed() -> Option<u64> {
    std::env::var("REDBROOK_SEED").ok().map(|seed| seed.parse().expect("REDBROOK_SEED should be a number"))
}

fn ending(seed: u64, rules: Without) -> Ending {
    let (ending, trace) = disturbed(seed, rules, chosen_seed().is_some());
    trace.iter().for_each(|line| println!("{line}"));
    ending
}

fn is_exact(seed: u64, ending: &Ending) -> bool {
    matches!(ending, Ending::Finished(results) if results.iter().all(|results| results == undisturbed(seed)))
}

fn assert_exact(seeds: Range<u64>, rules: Without) {
    assert_all(seeds, rules, is_exact);
}

/// Reports the first few seeds that end in another way.
fn assert_all(seeds: Range<u64>, rules: Without, mut is_right: impl FnMut(u64, &Ending) -> bool) {
    let wrong =
        seeds.map(|seed| (seed, ending(seed, rules))).filter(|(seed, ending)| !is_right(*seed, ending));
    let report = |(seed, ending)| {
        format!("REDBROOK_SEED={seed}: {ending:?}\n  undisturbed: {:?}\n", undisturbed(seed))
    };
    let reports: String = wrong.take(5).map(report).collect();
    assert!(reports.is_empty(), "{reports}");
}

#[test]
fn faults_change_no_row_dead_letter_or_count() {
    assert_exact(seeds(2_000), Without::NOTHING);
    for situation in Situation::ALL.into_iter().filter(|_| chosen_seed().is_none()) {
        println!("{situation:?}: {} times", situation.count());
        assert!(situation.count() >= 10, "{situation:?} came about only {} times", situation.count());
    }
}

#[test]
fn the_undisturbed_run_agrees_with_a_brute_force_model() {
    for seed in 0..16 {
        let (shops, late) = orders::expected(&run::input(seed));
        let mut regions = std::collections::BTreeMap::<(u8, i64), (u64, i64)>::new();
        for (shop, start, orders, cents) in shops {
            let total = regions.entry((shop % 3, start)).or_default();
            *total = (total.0 + orders, total.1 + cents);
        }
        let rows =
            regions.into_iter().map(|((region, start), (orders, cents))| (region, start, orders, cents));
        let (rejected, written): (Vec<_>, Vec<_>) = rows.partition(|row| row.3 % 3 == 0);
        let ran = undisturbed(seed);
        assert_eq!((&ran.rows, &ran.late, ran.rejected.len()), (&written, &late, rejected.len()));
        assert_eq!(ran.orphans, [""; 0]);
    }
    assert!((0..16).any(|seed| undisturbed(seed).counts.late > 0));
}

#[test]
fn a_seed_gives_the_same_calls_every_time() {
    for seed in seeds(10) {
        let trace = |seed| disturbed(seed, Without::NOTHING, true).1;
        let first = trace(seed);
        assert!(first.len() > 100 && first != trace(seed + 1));
        assert!(first == trace(seed), "REDBROOK_SEED={seed}: two runs differ");
    }
}

macro_rules! catches {
    ($($test:ident: $rule:ident,)*) => {$(
        #[test]
        fn $test() {
            let rules = Without(&[Rule::$rule]);
            let mut endings = (0..2_000).map(|seed| (seed, disturbed(seed, rules, false).0));
            let (seed, ending) = endings.find(|(seed, ending)| !is_exact(*seed, ending)).expect("no seed fails");
            println!("seed {seed}: {ending:?}");
            assert_exact(seed..seed + 1, Without::NOTHING);
        }
    )*};
}

catches! {
    it_catches_a_missing_owner_check: OwnerCheck,
    it_catches_a_sink_without_markers: SinkMarker,
    it_catches_an_inbox_without_markers: InboxMarker,
    it_catches_no_wait_after_a_commit: WaitAfterCommit,
    it_catches_no_wait_after_a_takeover: WaitAfterTakeover,
    it_catches_no_wait_after_a_post: WaitAfterPost,
    it_catches_no_wait_after_a_delivery_to_a_sink: WaitAfterSinkDelivery,
    it_catches_a_reader_that_goes_on_after_a_failover: ReaderRestarts,
    it_catches_an_id_that_names_two_batches: UniqueBatchIds,
}

/// A task skips the batches that it has taken before. But a finished task takes none, so repeats can fill its inbox.
#[test]
fn an_inbox_without_markers_can_block_a_job_but_changes_no_row() {
    let rules = Without(&[Rule::InboxMarker]);
    assert_all(seeds(100), rules, |seed, ending| is_exact(seed, ending) || *ending == Ending::Stuck);
}

#[test]
fn with_no_waits_a_rollback_leaves_the_right_rows_or_stops_the_job() {
    let mut stopped = 0;
    assert_all(seeds(300), Without::WAITS, |seed, ending| match ending {
        Ending::Finished(results) => results.iter().all(|results| results.rows == undisturbed(seed).rows),
        Ending::Failed(error) => {
            stopped += 1;
            error.to_string().contains("the store went back in time")
        }
        Ending::Stuck => false,
    });
    assert!(stopped > 0 || chosen_seed().is_some(), "no rollback did any harm");
}

mod conformance {
    use super::{Without, store::ShardedStore};

    redbrook_testkit::store_conformance!({
        let store = ShardedStore::new(Without::NOTHING, usize::MAX, usize::MAX);
        store.shards().for_each(|shard| shard.lag(2));
        (store, ())
    });
}
