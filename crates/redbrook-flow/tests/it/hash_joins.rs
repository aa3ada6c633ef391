//! Joins of tables that change.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use redbrook_core::Timestamp;
use redbrook_core::source::Extent;
use redbrook_flow::JoinKind::{self, Anti, Full, Inner, Left, Mark, Right, Semi};
use redbrook_flow::{Collect, HashJoin, Items, Job, JobHandle, JoinInput, MemoryStore, Stream, Weighted};

use crate::harness::{self, Crash, simulate};

/// A key and a value.
type Row = (Option<u32>, u32);
type Joined = (Option<Row>, Option<Row>, bool);

#[derive(Clone, Copy, Debug)]
struct Spec {
    kind: JoinKind,
    changes: [bool; 2],
    is_scalar: bool,
    condition: fn(&Row, &Row) -> Result<bool, &'static str>,
}

impl Spec {
    fn plain(kind: JoinKind, changes: [bool; 2]) -> Self {
        Self { kind, changes, is_scalar: false, condition: |_, _| Ok(true) }
    }

    fn join(self, job: &Job, inputs: &[Items<Weighted<Row>>; 2]) -> Stream<Weighted<Joined>> {
        let Self { kind, changes, is_scalar, condition } = self;
        let inputs = [0, 1].map(|side| JoinInput {
            rows: job.read(inputs[side].clone()).map(|change| (change.row.0, change)),
            changes: changes[side],
        });
        HashJoin { kind, inputs, is_scalar, condition }
            .changes(|joined| Ok((joined.left.copied(), joined.right.copied(), joined.is_matched)))
    }

    fn nested_loop(self, [left, right]: &[Vec<Row>; 2]) -> BTreeMap<Joined, i64> {
        let matches = |l: &Row, r: &Row| l.0.is_some() && l.0 == r.0 && (self.condition)(l, r) == Ok(true);
        let mut rows = Vec::new();
        for l in left {
            let pairs =
                Vec::from_iter(right.iter().filter(|r| matches(l, r)).map(|r| (Some(*l), Some(*r), true)));
            let alone = (Some(*l), None, !pairs.is_empty());
            match (self.kind, alone.2) {
                (Inner | Left | Right | Full, true) => rows.extend(pairs),
                (Left | Full | Anti, false) | (Semi, true) | (Mark, _) => rows.push(alone),
                _ => {}
            }
        }
        let is_alone = |r: &&Row| matches!(self.kind, Right | Full) && !left.iter().any(|l| matches(l, r));
        rows.extend(right.iter().filter(is_alone).map(|r| (None, Some(*r), false)));
        table(rows.into_iter().map(Weighted::added))
    }
}

/// The rows that changes leave, and their copies.
pub(crate) fn table<T: Ord + Clone + Debug>(
    changes: impl IntoIterator<Item = Weighted<T>>,
) -> BTreeMap<T, i64> {
    let mut rows = BTreeMap::new();
    for Weighted { row, weight } in changes {
        let copies = rows.entry(row.clone()).or_default();
        *copies += weight;
        assert!(weight != 0 && *copies >= 0, "{row:?} is taken back before it has come");
    }
    rows.retain(|_, copies| *copies > 0);
    rows
}

/// Lets the job do all that it can, and gives the size of its keyed tasks' state.
pub(crate) async fn settle(job: &JobHandle) -> u64 {
    tokio::time::sleep(Duration::from_secs(1)).await;
    job.commit_now().await.unwrap();
    job.status().tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
}

/// Changes, and the rows that they leave.
fn history(rng: &mut Rng, changes: bool, most_rows: usize, keys: u32) -> (Vec<Weighted<Row>>, Vec<Row>) {
    let (mut history, mut rows) = (Vec::new(), Vec::new());
    for _ in 0..rng.usize(..40) {
        if changes && !rows.is_empty() && rng.u8(..5) < 2 {
            history.push(Weighted::retracted(rows.swap_remove(rng.usize(..rows.len()))));
        } else if rows.len() < most_rows {
            let row = (Some(rng.u32(..keys)).filter(|key| *key < 3), rng.u32(..4));
            let weight = if changes && most_rows > 1 { rng.i64(1..3) } else { 1 };
            rows.extend((0..weight).map(|_| row));
            history.push(Weighted { row, weight });
        }
    }
    (history, rows)
}

fn fails_on_equals(left: &Row, right: &Row) -> Result<bool, &'static str> {
    if left.1 == right.1 { Err("they are equal") } else { Ok(left.1 < right.1) }
}

#[test]
fn every_kind_gives_the_rows_of_a_nested_loop_and_leaves_no_state() {
    for seed in 0..280 {
        let mut rng = Rng::with_seed(seed);
        let kind = [Inner, Left, Right, Full, Semi, Anti, Mark][seed as usize % 7];
        let mut spec = Spec { is_scalar: rng.u8(..4) == 0, ..Spec::plain(kind, [rng.bool(), rng.bool()]) };
        if rng.bool() {
            spec.condition = fails_on_equals;
        }
        let (most_right, keys) = if spec.is_scalar { (1, 1) } else { (99, 4) };
        let (left, lefts) = history(&mut rng, spec.changes[0], 99, keys);
        let (right, rights) = history(&mut rng, spec.changes[1], most_right, keys);
        let ran =
            harness::run(seed, |job| spec.join(job, &[Items::new(left.clone()), Items::new(right.clone())]));
        assert_eq!(table(ran.rows), spec.nested_loop(&[lefts, rights]), "seed {seed}: {spec:?}");
        assert_eq!(ran.state_fields, 0, "seed {seed}: {spec:?}");
    }
}

fn open() -> [Items<Weighted<Row>>; 2] {
    [Items::open(1), Items::open(1)]
}

fn added(key: u32, values: impl IntoIterator<Item = u32>) -> impl Iterator<Item = Weighted<Row>> {
    values.into_iter().map(move |value| Weighted::added((Some(key), value)))
}

fn update(key: u32, from: u32, to: u32) -> [Weighted<Row>; 2] {
    [Weighted::retracted((Some(key), from)), Weighted::added((Some(key), to))]
}

async fn start(spec: Spec, inputs: &[Items<Weighted<Row>>; 2]) -> (JobHandle, Collect<Weighted<Joined>>) {
    let (job, results) = (Job::new("test").partitions(1).batch_size(10_000), Collect::new());
    spec.join(&job, inputs).write(results.clone());
    (job.start(MemoryStore::new()).await.unwrap(), results)
}

#[test]
fn an_update_that_fans_out_goes_on_in_other_tasks_after_a_crash() {
    const ROWS: u32 = 3_500;
    for seed in 0..8 {
        simulate(seed, async {
            let (inputs, store, results) = (open(), MemoryStore::new(), Collect::new());
            let spec = Spec::plain(Left, [seed % 2 == 0, true]);
            let job = |partitions| {
                let job = Job::new("test").partitions(partitions).commit_interval(Duration::ZERO);
                spec.join(&job, &inputs).write(results.clone());
                job.lease(Duration::from_secs(1))
            };
            inputs[1].extend(0, added(1, [0]).chain(added(2, [0])));
            job(1).extent(Extent::CatchUp).run(store.clone()).await.unwrap();
            inputs[0].extend(0, added(1, 0..ROWS).chain(added(2, 0..9)));
            job(1).extent(Extent::CatchUp).run(store.clone()).await.unwrap();

            let crash = Crash::after(usize::MAX);
            let old = job(1).start(crash.on(store.clone())).await.unwrap();
            settle(&old).await;
            crash.in_points(6 + 2 * seed as usize);
            inputs[1].extend(0, [update(1, 0, 1), update(2, 0, 1)].concat());
            _ = tokio::time::timeout(Duration::from_secs(1), crash.happened()).await;
            drop(old);
            job(3).upgrade(true).extent(Extent::Drain).run(store).await.unwrap();

            let lefts = added(1, 0..ROWS).chain(added(2, 0..9)).map(|change| change.row);
            let expected = lefts.map(|left| ((Some(left), Some((left.0, 1)), true), 1));
            assert!(table(results.records()) == BTreeMap::from_iter(expected), "seed {seed}");
            assert_eq!(results.records().len(), 3 * (ROWS as usize + 9), "seed {seed}");
        });
    }
}

#[tokio::test(start_paused = true)]
async fn updates_whose_halves_are_far_apart_in_a_long_batch_show_no_row_alone() {
    let inputs = open();
    let (job, results) = start(Spec::plain(Left, [false, true]), &inputs).await;
    for input in inputs.iter().rev() {
        input.extend(0, (0..2_500).flat_map(|key| added(key, [0])));
        settle(&job).await;
    }
    inputs[1].extend(0, (0..2).flat_map(|half| (0..2_500).map(move |key| update(key, 0, 1)[half].clone())));
    settle(&job).await;
    assert_eq!(results.records().len(), 7_500);
    assert!(results.records().iter().all(|change| change.row.2));
}

#[tokio::test(start_paused = true)]
async fn a_scalar_that_changes_sends_only_the_rows_that_it_passes() {
    let (inputs, condition) = (open(), |left: &Row, right: &Row| Ok(left.1 > right.1));
    let spec = Spec { is_scalar: true, condition, ..Spec::plain(Semi, [false, true]) };
    let (job, results) = start(spec, &inputs).await;
    inputs[0].extend(0, added(0, 0..5_000));
    inputs[1].extend(0, added(0, [4_000]));
    settle(&job).await;
    inputs[1].extend(0, [update(0, 4_000, 17), update(0, 17, 4_002)].concat());
    settle(&job).await;
    let gone = [4_001, 4_002].map(|value| Weighted::retracted((Some((Some(0), value)), None, true)));
    assert_eq!(results.records()[999..], gone);
}

#[tokio::test(start_paused = true)]
async fn rows_are_not_kept_once_the_other_input_has_ended() {
    for changes in [false, true] {
        let inputs = open();
        let (job, results) = start(Spec::plain(Inner, [changes; 2]), &inputs).await;
        inputs[0].extend(0, added(1, 0..3_000));
        inputs[1].extend(0, added(1, [0]));
        assert_eq!(settle(&job).await, 3_001);
        inputs[1].close();
        // The right row, and a note of the end for each key group.
        assert_eq!(settle(&job).await, 1 + 256);
        inputs[0].extend(0, added(1, 3_000..4_000).chain(update(1, 0, 1).into_iter().filter(|_| changes)));
        assert_eq!(settle(&job).await, 1 + 256);
        assert_eq!(table(results.records()).values().sum::<i64>(), 4_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_came_before_its_lasting_partner_is_freed_when_it_goes() {
    for kind in [Semi, Anti, Mark] {
        let inputs = open();
        let (job, results) = start(Spec::plain(kind, [true, false]), &inputs).await;
        for (side, weight, kept) in [(0, 1, 1), (1, 1, 2), (0, -1, 1)] {
            inputs[side].extend(0, [Weighted { row: (Some(1), 5), weight }]);
            assert_eq!(settle(&job).await, kept, "{kind:?}");
        }
        assert!(table(results.records()).is_empty(), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pair_whose_condition_fails_is_one_dead_letter_and_no_match() {
    let inputs = open();
    let (job, results) =
        start(Spec { condition: fails_on_equals, ..Spec::plain(Left, [true; 2]) }, &inputs).await;
    let row = (Some(1), 5);
    for (side, weight) in [(0, 1), (1, 1), (1, -1)] {
        inputs[side].extend(0, [Weighted { row, weight }]);
        settle(&job).await;
    }
    assert_eq!(results.records(), [Weighted::added((Some(row), None, false))]);
    assert_eq!(job.stop().await.unwrap().total.rejected, 1);
}

#[test]
fn so_it_is_in_an_interval_join() {
    let ran = harness::run(1, |job| {
        let rows = |values: [u32; 2]| {
            job.read(Items::new(values.map(|value| (Some(1), value))))
                .event_time(|_: &Row| Timestamp::from_secs(0), Duration::ZERO)
        };
        let join = rows([2, 5]).interval_join(rows([0, 5]), |row| row.0, |row| row.0);
        join.try_matching(fails_on_equals).left().map(|(left, right)| (left.1, right.map(|right| right.1)))
    });
    assert_eq!(BTreeMap::from_iter(ran.rows), [(2, Some(5)), (5, None)].into());
    let shown = Vec::from_iter(ran.dead_letters.iter().map(|letter| &*letter.record));
    assert_eq!(shown, [r#"{"left":[1,5],"right":[1,5]}"#]);
}
