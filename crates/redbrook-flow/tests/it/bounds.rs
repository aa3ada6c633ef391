//! Memory and commits stay bounded, whatever the size of records and of what is made of them.

use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::source::{Batch, Flow, KnownOrigins, Reader, Split};
use redbrook_core::{Cause, DeadLetter, Origin, Result, Sink, Source, Timestamp, TooLarge};
use redbrook_flow::aggregate::{count, count_distinct, last, sum};
use redbrook_flow::{
    BottleneckKind, Calls, Collect, Hopping, Items, Job, MemoryStore, Stream, Tumbling, Weighted,
};
use redbrook_testkit::{FaultyStore, eventually};

use crate::groups::Totals;
use crate::harness::{self, dead_letters, simulate};

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;

/// Texts of these sizes, in as many splits. It counts the bytes that it has given.
#[derive(Clone)]
struct Texts {
    splits: usize,
    sizes: Vec<usize>,
    max_record_size: usize,
    given: Arc<AtomicUsize>,
}

impl Texts {
    fn new(splits: usize, sizes: impl Into<Vec<usize>>) -> Self {
        Self { splits, sizes: sizes.into(), max_record_size: 4 * MB, given: Arc::default() }
    }
}

impl Source for Texts {
    type Item = String;
    type Position = usize;
    type Reader = TextReader;

    fn name(&self) -> String {
        "texts".into()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Ok((0..self.splits).map(|split| split.to_string()).collect())
    }

    async fn open(&self, split: Split<usize>) -> Result<TextReader> {
        Ok(TextReader { source: self.clone(), next: split.position.unwrap_or(0), bytes: split.batch_bytes })
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn can_reread(&self) -> bool {
        true
    }
}

struct TextReader {
    source: Texts,
    next: usize,
    bytes: usize,
}

impl Reader<String, usize> for TextReader {
    async fn read(&mut self, _: usize) -> Result<Batch<String, usize>> {
        let (mut batch, mut origins) = (Batch::new(Vec::new(), 0, Flow::Ended), KnownOrigins::default());
        while let Some(&size) = self.source.sizes.get(self.next) {
            if batch.bytes >= self.bytes {
                batch.flow = Flow::Behind;
                break;
            }
            let origin = Origin { place: format!("text {}", self.next), raw: vec![b'x'; size] };
            let text = TooLarge::check(size, self.source.max_record_size).map(|()| "x".repeat(size));
            origins.add(&mut batch, origin, text);
            self.next += 1;
        }
        self.source.given.fetch_add(batch.bytes, Relaxed);
        batch.position = self.next;
        batch.origins = Some(Box::new(origins));
        Ok(batch)
    }
}

/// Takes a second for each delivery, and notes its size and how far the source was ahead.
#[derive(Clone, Default)]
struct SlowSink {
    given: Arc<AtomicUsize>,
    deliveries: Arc<Mutex<Vec<(usize, usize)>>>,
}

impl SlowSink {
    fn total(&self) -> usize {
        self.deliveries.lock().unwrap().iter().map(|(size, _)| size).sum()
    }

    fn largest_delivery(&self) -> usize {
        self.deliveries.lock().unwrap().iter().map(|&(size, _)| size).max().unwrap()
    }

    fn furthest_ahead(&self) -> usize {
        self.deliveries.lock().unwrap().iter().map(|&(_, ahead)| ahead).max().unwrap()
    }
}

impl Sink for SlowSink {
    type Item = String;

    fn name(&self) -> String {
        "slow".into()
    }

    fn encode(&self, text: &String, out: &mut Vec<u8>) -> Result<(), Cause> {
        out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let ahead = self.given.load(Relaxed).saturating_sub(self.total());
        self.deliveries.lock().unwrap().push((delivery.records.bytes().len(), ahead));
        Ok(Receipt::Taken)
    }
}

/// Runs `texts` through `steps` into a slow sink.
fn run_within(memory: usize, texts: Texts, steps: impl FnOnce(Stream<String>) -> Stream<String>) -> SlowSink {
    let (job, sink) =
        (Job::new("test").memory(memory), SlowSink { given: texts.given.clone(), ..Default::default() });
    steps(job.read(texts)).write(sink.clone());
    simulate(1, async { job.run(MemoryStore::new()).await.unwrap() });
    sink
}

#[test]
fn a_slow_sink_stops_the_reading_at_the_budget_however_many_splits_there_are() {
    for splits in [1, 32] {
        let sink = run_within(4 * MB, Texts::new(splits, vec![10 * KB; 3_200 / splits]), |texts| texts);
        assert_eq!(sink.total(), 32_000 * KB);
        assert!(sink.furthest_ahead() <= 4 * MB, "{splits} splits: {}", sink.furthest_ahead());
    }
}

#[test]
fn the_default_budget_does_not_shrink_commits() {
    let sink = run_within(64 * MB, Texts::new(4, vec![10 * KB; 500]), |texts| texts);
    assert!(sink.largest_delivery() >= 900 * KB, "{}", sink.largest_delivery());
}

#[test]
fn records_that_are_larger_than_the_budget_pass_shuffles_and_async_steps() {
    let sink = run_within(MB, Texts::new(2, [2 * MB; 3]), |texts| {
        let calls = Calls::concurrent(4);
        texts.key_by(String::len).map_async(calls, async |text| Ok::<_, Infallible>(text))
    });
    assert_eq!(sink.total(), 12 * MB);
}

#[test]
fn records_that_wait_for_a_call_count_against_the_budget() {
    let slowly = async |text| {
        tokio::time::sleep(Duration::from_secs(10)).await;
        Ok::<_, Infallible>(text)
    };
    let texts = Texts::new(1, [100 * KB; 200]);
    let sink = run_within(4 * MB, texts, |texts| texts.map_async(Calls::concurrent(64), slowly));
    assert_eq!(sink.total(), 20_000 * KB);
    assert!(sink.furthest_ahead() <= 4 * MB, "{}", sink.furthest_ahead());
}

#[test]
fn the_large_rows_of_many_groups_are_sent_a_few_at_a_time() {
    let sink = run_within(64 * MB, Texts::new(1, Vec::from_iter(0..200)), |texts| {
        let pairs = texts.map(|text| Weighted::added((text.len() as u32, 100 * KB as i64)));
        pairs.group(Totals { is_one_group: false }).map(|change| "x".repeat(change.row.1 as usize))
    });
    assert_eq!(sink.total(), 20_000 * KB);
    assert!(sink.largest_delivery() < 3 * MB, "{}", sink.largest_delivery());
}

#[test]
fn a_budget_that_is_too_small_is_refused() {
    let job = Job::new("test").memory(64);
    job.read(Items::new([1])).discard();
    assert!(job.check().unwrap_err().to_string().contains("at least 1 MiB"));
}

#[test]
fn an_explode_gives_each_result_once_and_in_order_through_crashes() {
    let parts = |&(name, count): &(u32, u32)| match count {
        7 => Err("seven"),
        _ => Ok((0..count).map(move |part| (name + part, 2))),
    };
    let input = [(0, 3), (100_000, 12_000), (1, 7), (2, 0), (200_000, 10_000), (3, 1)];
    let valid = |record| parts(&record).into_iter().flatten();
    let expected = Vec::from_iter(input.into_iter().flat_map(valid).flat_map(valid));
    for seed in 0..8 {
        let ran = harness::run(seed, |job| job.read(Items::new(input)).explode(parts).explode(parts));
        assert!(ran.rows == expected, "seed {seed}");
        assert_eq!(ran.dead_letters.len(), 1, "seed {seed}");
    }
}

#[test]
fn an_upgrade_cannot_drop_an_explode_that_is_in_the_middle_of_a_record() {
    simulate(1, async {
        let (store, sink, job) = (MemoryStore::new(), SlowSink::default(), Job::new("test"));
        let endless = |text: &String| Ok::<_, Infallible>(std::iter::repeat(text.clone()));
        job.read(Texts::new(1, [100 * KB])).explode(endless).id("copies").write(sink.clone());
        let job = job.start(store.clone()).await.unwrap();
        eventually("a delivery", async || sink.total() > 0).await;
        job.stop().await.unwrap();

        let without = Job::new("test").upgrade(true);
        without.read(Texts::new(1, [100 * KB])).write(sink);
        let refusal = without.prepare(store).await.unwrap_err().to_string();
        assert!(refusal.contains("copies"), "{refusal}");
    });
}

#[test]
fn the_watermark_waits_for_an_explode() {
    for seed in 0..4 {
        let ran = harness::run(seed, |job| {
            job.read(Items::new([(0, 20_000_u32), (1, 2), (100, 1)]))
                .event_time(|&(second, _)| Timestamp::from_secs(second), Duration::ZERO)
                .explode(|&(_, count)| Ok::<_, Infallible>(0..count))
                .key_by(|_| ())
                .window(Tumbling::seconds(10))
                .aggregate(count())
                .map(|window| window.value)
        });
        assert_eq!((ran.rows, ran.dead_letters.len()), (vec![20_002, 1], 0), "seed {seed}");
    }
}

#[test]
fn steps_that_copy_one_large_value_many_times_make_commits_of_bounded_size() {
    const COPIES: usize = 200;
    type Steps = fn(&Job) -> Stream<String>;
    fn large(job: &Job) -> Stream<String> {
        job.read(Texts::new(1, [100 * KB]))
    }
    fn timed<T: Send + serde::Serialize + 'static>(records: Stream<T>) -> Stream<T> {
        records.event_time(|_| Timestamp::from_secs(0), Duration::ZERO)
    }
    let explode: Steps =
        |job| large(job).explode(|text| Ok::<_, Infallible>(std::iter::repeat_n(text.clone(), COPIES)));
    let lookup: Steps = |job| {
        let table = large(job).key_by(|_| 0).into_table();
        job.read(Items::new([0; COPIES])).lookup(table, |&key| Some(key)).inner().map(|(_, text)| text)
    };
    let lookup_as_of: Steps = |job| {
        let table = timed(large(job)).key_by(|_| 0).into_table();
        timed(job.read(Items::new([0; COPIES]))).lookup(table, |&key| Some(key)).inner().map(|(_, text)| text)
    };
    let foreign_key: Steps = |job| {
        let left = job.read(Items::new(0..COPIES)).key_by(|&key| key).into_table();
        let joined = left.join_on(large(job).key_by(|_| 0).into_table(), |_, _| Some(0));
        joined.into_stream().flat_map(|change| change.new.map(|(_, text)| text))
    };
    let hop: Steps = |job| {
        let windows = Hopping::of(Duration::from_secs(COPIES as u64), Duration::from_secs(1));
        let rows = timed(large(job))
            .key_by(|_| ())
            .window(windows)
            .aggregate(last(|text: &String| Some(text.clone())));
        rows.flat_map(|row| row.value)
    };
    for (case, steps) in [explode, lookup, lookup_as_of, foreign_key, hop].into_iter().enumerate() {
        let (job, sink) = (Job::new("test").partitions(1), SlowSink::default());
        steps(&job).write(sink.clone());
        simulate(1, async { job.run(MemoryStore::new()).await.unwrap() });
        assert_eq!(sink.total(), COPIES * 100 * KB, "case {case}");
        assert!(sink.largest_delivery() <= 4 * MB, "case {case}: {}", sink.largest_delivery());
    }
}

/// A value that counts how often it is hashed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
struct Visitor(i64);

static HASHED: AtomicUsize = AtomicUsize::new(0);

impl Hash for Visitor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        HASHED.fetch_add(1, Relaxed);
        self.0.hash(state);
    }
}

#[test]
fn a_hop_with_a_set_and_a_sum_handles_each_value_a_few_times() {
    const SECONDS: i64 = 600;
    let (job, rows) = (Job::new("test"), Collect::new());
    job.read(Items::new(0..SECONDS))
        .event_time(|&second| Timestamp::from_secs(second), Duration::ZERO)
        .key_by(|_| ())
        .window(Hopping::of(Duration::from_secs(200), Duration::from_secs(1)))
        .aggregate((
            count_distinct(|second: &i64| Some(Visitor(second / 2))),
            (sum(|&second: &i64| second), count()),
        ))
        .map(|row| (row.window_start.as_secs(), row.value))
        .write(rows.clone());
    simulate(1, async { job.run(MemoryStore::new()).await.unwrap() });
    let row = |start: i64| {
        let (first, last) = (start.max(0), (start + 199).min(SECONDS - 1));
        (start, ((last / 2 - first / 2 + 1) as u64, ((first..=last).sum::<i64>(), (last - first + 1) as u64)))
    };
    assert_eq!(rows.records(), Vec::from_iter((-199..SECONDS).map(row)));
    assert!(HASHED.load(Relaxed) <= 10 * SECONDS as usize, "{HASHED:?}");
}

fn letters_of(job: Job) -> Vec<DeadLetter> {
    simulate(1, async {
        let store = MemoryStore::new();
        job.run(store.clone()).await.unwrap();
        dead_letters(store, "test").await
    })
}

#[test]
fn a_dead_letter_is_cut_to_the_limit_and_then_cannot_be_replayed() {
    let job = Job::new("test");
    let texts = job.read(Texts { max_record_size: 2 * KB, ..Texts::new(1, [3 * KB, 2 * KB, KB]) });
    let grown = texts.try_map(|text| if text.len() > KB { Err("long") } else { Ok(text.repeat(9)) });
    let calls = Calls::concurrent(1);
    grown.key_by(|_| ()).map_async(calls, async |_| Err::<(), _>("refused")).discard();
    let letters = letters_of(job);
    let kept = Vec::from_iter(letters.iter().map(|it| (it.record.len(), it.truncated, it.replayable)));
    assert_eq!(kept, [(KB, true, false), (2 * KB, false, true), (2 * KB, true, false)]);
    assert!(letters[0].cause.contains("max_record_size"), "{}", letters[0].cause);
}

#[test]
fn a_result_that_is_too_large_for_a_sink_is_a_dead_letter() {
    let (job, sink) = (Job::new("test"), SlowSink::default());
    job.read(Texts::new(1, [1, 13, 2])).map(|text| text.repeat(MB)).write(sink.clone());
    let [letter] = &letters_of(job)[..] else { panic!("not one dead letter") };
    assert!(letter.place == "text 1" && letter.cause.contains("13631488 bytes"), "{letter}");
    assert_eq!(sink.total(), 3 * MB);
}

#[test]
fn a_run_that_cannot_wait_stops_when_it_rejects_everything_but_not_at_a_share() {
    let run = |sizes: Vec<usize>| {
        let (job, store) = (Job::new("test"), MemoryStore::new());
        job.read(Texts::new(1, sizes))
            .try_filter(|text| if text.len() > 1 { Err("long") } else { Ok(true) })
            .discard();
        simulate(1, async { job.run(store).await })
    };
    let error = run(vec![MB; 100]).unwrap_err().to_string();
    assert!(error.contains("nearly every record") && error.contains("rejected: long"), "{error}");
    assert!(error.contains("`rejects` sink"), "{error}");
    assert_eq!(run([1, MB].repeat(45)).unwrap().run.rejected, 45);
}

#[test]
fn one_bad_result_among_the_many_of_each_record_does_not_stop_a_job() {
    let job = Job::new("test");
    job.read(Texts::new(1, [MB; 45]))
        .explode(|_| Ok::<_, Infallible>(0..20))
        .try_filter(|&part| if part == 7 { Err("seven") } else { Ok(true) })
        .discard();
    assert_eq!(simulate(1, async { job.run(MemoryStore::new()).await.unwrap() }).run.rejected, 45);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn leases_are_renewed_while_every_thread_is_in_a_step_and_the_status_says_so() {
    let (is_released, stuck, calls) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
    let (job, rows) = (Job::new("test").lease(Duration::from_millis(400)), Collect::new());
    let wait = {
        let (is_released, stuck) = (is_released.clone(), stuck.clone());
        move |number: u8| {
            stuck.fetch_add(1, Relaxed);
            redbrook_testkit::eventually_blocking("the release", || is_released.load(Relaxed));
            number
        }
    };
    job.read(Items::in_splits([[1], [2], [3]])).map(wait).write(rows.clone());
    let store = FaultyStore::new(MemoryStore::new(), {
        let calls = calls.clone();
        move |point| {
            calls.lock().unwrap().push(point.call);
            async { Ok(()) }
        }
    });
    let job = job.start(store).await.unwrap();
    eventually("both threads to be taken", async || stuck.load(Relaxed) == 2).await;
    calls.lock().unwrap().clear();
    let made = |name| calls.lock().unwrap().iter().filter(|call| **call == name).count();
    eventually("renewals and heartbeats", async || made("renew") >= 30 && made("heartbeat") >= 10).await;
    eventually("the status", async || job.status().bottleneck.kind == BottleneckKind::Stuck).await;
    is_released.store(true, Relaxed);
    job.wait().await.unwrap();
    assert_eq!(rows.sorted(), [1, 2, 3]);
}
