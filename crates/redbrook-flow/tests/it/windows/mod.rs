//! Windows, against models that work out each result from the whole input.

mod aligned;
mod live;
mod mistakes;
mod sessions;
mod triggers;
mod zones;

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::Timestamp;
use redbrook_flow::{Items, Job, KeyedStream, Stream, Timing, Windowed, WindowedStream, trigger::Trigger};
use serde::{Deserialize, Serialize};

use crate::harness;

/// Ids ascend through the splits, so the order of stamps is that of `(second, id)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Click {
    second: i64,
    id: u32,
    key: u8,
}

#[derive(Clone, Debug)]
struct Input {
    splits: Vec<Vec<Click>>,
    max_delay: i64,
}

/// A key, a window's bounds in seconds, which of its results this is, and its records' ids.
type Row = (u8, i64, i64, Timing, Vec<u32>);

fn seconds(seconds: i64) -> Duration {
    Duration::from_secs(seconds as u64)
}

/// Times that drift upwards from before 1970, with ties, disorder and gaps.
fn input(most_splits: usize) -> impl Strategy<Value = Input> {
    let step = prop_oneof![8 => 0..3_i64, 1 => 5..30_i64];
    let behind = prop_oneof![3 => Just(0), 2 => 0..6_i64, 1 => 0..25_i64];
    let splits =
        prop::collection::vec(prop::collection::vec((0..3_u8, step, behind), 0..45), 1..=most_splits);
    (splits, 0..8_i64).prop_map(|(splits, max_delay)| {
        let mut ids = 0..;
        let mut split = |steps: Vec<(u8, i64, i64)>| {
            let mut now = -40;
            let click = |((key, step, behind), id)| {
                now += step;
                Click { second: now - behind, id, key }
            };
            steps.into_iter().zip(&mut ids).map(click).collect()
        };
        Input { splits: splits.into_iter().map(&mut split).collect(), max_delay }
    })
}

impl Input {
    /// One split of one key.
    fn at(seconds: impl IntoIterator<Item = i64>, max_delay: i64) -> Self {
        let clicks = seconds.into_iter().zip(0..).map(|(second, id)| Click { second, id, key: 0 });
        Self { splits: vec![clicks.collect()], max_delay }
    }

    /// Each click with its watermark, in source order.
    fn with_watermarks(&self) -> Vec<(Click, i64)> {
        let mut judged = Vec::new();
        for split in &self.splits {
            for (position, &click) in split.iter().enumerate() {
                let highest = split[..position].iter().map(|earlier| earlier.second).max();
                judged.push((click, highest.map_or(i64::MIN, |highest| highest - self.max_delay)));
            }
        }
        judged
    }

    fn keyed(&self, job: &Job) -> KeyedStream<u8, Click> {
        job.read(Items::in_splits(self.splits.clone()))
            .event_time(|click| Timestamp::from_secs(click.second), seconds(self.max_delay))
            .key_by(|click| click.key)
    }

    /// The sorted rows and the number of late records. No state may be left.
    fn run<G: Trigger<Click>>(
        &self,
        seed: u64,
        windows: impl Fn(KeyedStream<u8, Click>) -> WindowedStream<u8, Click, G> + Sync,
    ) -> (Vec<Row>, usize) {
        let mut ran = harness::run(seed, |job: &Job| rows(windows(self.keyed(job))));
        assert_eq!((ran.state_fields, ran.summary.total.rejected), (0, 0));
        ran.rows.sort();
        (ran.rows, ran.dead_letters.len())
    }
}

fn rows<G: Trigger<Click>>(windows: WindowedStream<u8, Click, G>) -> Stream<Row> {
    windows.apply(|clicks| clicks.iter().map(|click| click.id).collect()).map(
        |Windowed { key, window_start, window_end, timing, value, .. }| {
            (key, window_start.as_secs(), window_end.as_secs(), timing, value)
        },
    )
}

/// A key, and the bounds of one of its windows.
type Id = (u8, i64, i64);

fn row((key, start, end): Id, timing: Timing, clicks: &[Click]) -> Row {
    let mut clicks = clicks.to_vec();
    clicks.sort();
    (key, start, end, timing, clicks.iter().map(|click| click.id).collect())
}

fn sorted(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

/// The bounds of the hopping windows that hold `second`.
fn hops(second: i64, size: i64, every: i64, offset: i64) -> Vec<(i64, i64)> {
    let starts = (second - size + 1..=second).filter(|start| (start - offset).rem_euclid(every) == 0);
    starts.map(|start| (start, start + size)).collect()
}

/// Each window's clicks, with their watermarks and in source order, and the number that are late for all theirs.
fn assigned(
    input: &Input,
    lateness: i64,
    windows_of: impl Fn(&Click) -> Vec<(i64, i64)>,
) -> (BTreeMap<Id, Vec<(Click, i64)>>, usize) {
    let (mut windows, mut late) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for (click, watermark) in input.with_watermarks() {
        let all = windows_of(&click);
        let open: Vec<_> = all.iter().filter(|(_, end)| end + lateness > watermark).collect();
        late += usize::from(open.is_empty() && !all.is_empty());
        for &(start, end) in open {
            windows.entry((click.key, start, end)).or_default().push((click, watermark));
        }
    }
    (windows, late)
}

/// A window's on-time row, and its updates in source order.
fn on_time_and_updates(id: Id, clicks: &[(Click, i64)]) -> Vec<Row> {
    let (on_time, updates): (Vec<_>, Vec<_>) = clicks.iter().partition(|(_, watermark)| *watermark < id.2);
    let mut so_far: Vec<Click> = on_time.iter().map(|&&(click, _)| click).collect();
    let mut rows = Vec::from_iter((!so_far.is_empty()).then(|| row(id, Timing::OnTime, &so_far)));
    for &(click, _) in updates {
        so_far.push(click);
        rows.push(row(id, Timing::Update, &so_far));
    }
    rows
}
