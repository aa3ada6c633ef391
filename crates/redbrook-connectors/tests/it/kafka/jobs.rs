//! The source and the sink. Job files, with kills, are tested through the binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use redbrook_connectors::kafka::{KafkaPosition, KafkaReader, KafkaSink, KafkaSource, KafkaStart};
use redbrook_core::sink::{Delivery, Records};
use redbrook_core::source::{Extent, Reader, Source, Split};
use redbrook_core::{ErrorKind, JobId, Marker, Message, Result, Sink, TaskId, TooLarge};
use redbrook_flow::{Collect, Items, Job, MemoryStore, Summary};
use redbrook_testkit::brokers::patiently;
use redbrook_testkit::{PATIENCE, eventually};

use super::{GROUP, Site, poll};

/// A job that copies numbers, and what it has stored and written.
#[derive(Default)]
struct Copier {
    store: MemoryStore,
    rows: Collect<u32>,
}

impl Copier {
    fn job(&self, source: impl Source<Item = u32>) -> Job {
        let job = Job::new("copy").lease(Duration::from_secs(1)).batch_size(50);
        job.read(source).write(self.rows.clone());
        job
    }

    async fn catch_up(&self, source: impl Source<Item = u32>) -> Result<Summary> {
        patiently(self.job(source).extent(Extent::CatchUp).run(self.store.clone())).await
    }

    async fn reaches(&self, count: u32) {
        eventually(&format!("{count} rows"), async || self.rows.records().len() >= count as usize).await;
    }

    fn sorted(&self) -> Vec<u32> {
        let mut rows = self.rows.records();
        rows.sort_unstable();
        rows
    }
}

fn source(site: &Site) -> KafkaSource<u32> {
    KafkaSource::json(&site.kafka, &site.topic)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_message_is_read_once_through_crashes_and_an_outage_and_the_group_follows() {
    let (site, copier) = (Site::mocked(3, ""), Copier::default());
    for round in 0..3 {
        site.send_numbers(round * 3000..(round + 1) * 3000, 3).await;
        let job = copier.job(source(&site).group(GROUP)).start(copier.store.clone()).await.unwrap();
        copier.reaches(round * 3000 + 1).await;
        if round == 2 {
            site.cluster.go_down();
            eventually("the job to pause", async || job.status().waiting.is_some()).await;
            site.cluster.come_up();
            site.send_numbers(9000..9003, 3).await;
            copier.reaches(9003).await;
            site.commit_reaches(3001).await;
        }
    }
    assert_eq!(copier.sorted(), Vec::from_iter(0..9003));
}

/// The mock cannot add partitions to a topic, so this hides some at first.
struct Veiled(KafkaSource<u32>, Arc<AtomicUsize>);

impl Source for Veiled {
    type Item = u32;
    type Position = KafkaPosition;
    type Reader = KafkaReader<u32>;

    fn name(&self) -> String {
        self.0.name()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Ok(self.0.splits().await?.into_iter().take(self.1.load(Ordering::SeqCst)).collect())
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.0.discovery_interval()
    }

    async fn open(&self, split: Split<KafkaPosition>) -> Result<Self::Reader> {
        self.0.open(split).await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_partition_is_found_and_read_whole_though_the_job_started_at_the_end() {
    let (site, copier, shown) = (Site::new(2, ""), Copier::default(), Arc::new(AtomicUsize::new(1)));
    let veiled = || {
        Veiled(source(&site).start(KafkaStart::End).discover_every(Duration::from_millis(100)), shown.clone())
    };
    site.send_numbers(100..110, 1).await;
    copier.catch_up(veiled()).await.unwrap();
    site.send_numbers(0..10, 2).await;
    let job = copier.job(veiled()).start(copier.store.clone()).await.unwrap();
    copier.reaches(5).await;
    shown.store(2, Ordering::SeqCst);
    copier.reaches(10).await;
    site.send_numbers(10..20, 2).await;
    copier.reaches(20).await;
    assert_eq!((job.stop().await.unwrap().run.read, copier.sorted()), (20, Vec::from_iter(0..20)));
}

#[tokio::test]
async fn a_job_takes_over_from_a_group() {
    let (site, copier) = (Site::new(1, ""), Copier::default());
    site.send_numbers(0..10, 1).await;
    let from = |group: &str| source(&site).start(KafkaStart::Group(group.into()));
    let error = Copier::default().catch_up(from("nobody")).await.unwrap_err();
    assert!(error.to_string().contains("`nobody` has no offsets"), "{error}");
    site.kafka.consumer("old").unwrap().commit_offsets(&[(&site.topic, 0, 7)]).await.unwrap();
    copier.catch_up(from("old")).await.unwrap();
    assert_eq!(copier.sorted(), [7, 8, 9]);
}

#[tokio::test]
async fn a_gap_stops_the_job_unless_it_is_allowed() {
    let (site, copier) = (Site::mocked(1, ""), Copier::default());
    site.send_numbers(1..2, 1).await;
    copier.catch_up(source(&site)).await.unwrap();
    site.overflow(80).await;
    let oldest = site.cluster.oldest(&site.topic, 0).cast_unsigned();
    let error = copier.catch_up(source(&site)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("allow_gaps"), "{error}");
    assert_eq!(copier.catch_up(source(&site).allow_gaps()).await.unwrap().run.read, 81 - oldest);
}

/// The mock cannot delete a topic, so this is one of the same name on another.
async fn refilled(site: &Site, numbers: std::ops::Range<u32>) -> Site {
    let mut anew = Site::mocked(1, "");
    anew.topic.clone_from(&site.topic);
    anew.cluster.create_topic(&anew.topic, 1);
    anew.send_numbers(numbers, 1).await;
    anew
}

#[tokio::test]
async fn a_topic_that_was_made_anew_stops_the_job_unless_gaps_are_allowed() {
    let site = Site::mocked(1, "");
    site.send_numbers(0..5, 1).await;
    let anew = refilled(&site, 10..20).await;
    for (start, read) in [(KafkaStart::Beginning, 5), (KafkaStart::End, 0)] {
        let copier = Copier::default();
        assert_eq!(copier.catch_up(source(&site).start(start)).await.unwrap().run.read, read);
        let error = copier.catch_up(source(&anew)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("made anew"), "{error}");
        copier.catch_up(source(&anew).allow_gaps()).await.unwrap();
        assert_eq!(copier.sorted()[read as usize..], Vec::from_iter(10..20));
    }
}

#[tokio::test]
async fn a_position_that_is_only_an_offset_opens_and_learns_its_topic() {
    let site = Site::mocked(1, "");
    site.send_numbers(0..5, 1).await;
    let split = |position| {
        let job = JobId { name: "copy".into(), generation: 1 };
        Split::new(job, format!("{}:0", site.topic), Some(position), Extent::CatchUp)
    };
    let stored = |offset| serde_json::from_value(serde_json::json!({"offset": offset})).unwrap();
    let batch = source(&site).open(split(stored(5))).await.unwrap().read(10).await.unwrap();
    source(&site).check(split(batch.position)).await.unwrap();
    let anew = refilled(&site, 10..20).await;
    assert_eq!(source(&anew).check(split(batch.position)).await.unwrap_err().kind(), ErrorKind::Damaged);
}

#[tokio::test]
async fn a_tombstone_is_rejected_unless_it_is_skipped_and_a_missing_topic_is_an_error() {
    let site = Site::new(1, "");
    site.send([Message::new("1"), Message::tombstone("ann"), Message::new("{")]).await;
    for (source, rejected) in [(source(&site), 2), (source(&site).skip_tombstones(), 1)] {
        let copier = Copier::default();
        assert_eq!(
            (copier.catch_up(source).await.unwrap().run.rejected, copier.sorted()),
            (rejected, vec![1])
        );
    }
    let error =
        Copier::default().catch_up(KafkaSource::json(&site.kafka, "no-such-topic")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("no-such-topic"), "{error}");
}

#[tokio::test]
async fn a_sink_writes_keys_and_rejects_what_kafka_would_refuse() {
    let site = Site::new(1, "");
    let job = Job::new("write");
    let words = ["ant".to_owned(), "x".repeat(2 << 20), "bee".to_owned()];
    job.read(Items::new(words))
        .write(KafkaSink::json(&site.kafka, &site.topic).by(|word: &String| word[..1].to_owned()));
    assert_eq!(patiently(job.run(MemoryStore::new())).await.unwrap().run.rejected, 1);
    let written =
        poll(&mut site.reader(1).await, 2).await.into_iter().map(|it| (it.message.key, it.message.payload));
    let expected =
        [("a", "\"ant\""), ("b", "\"bee\"")].map(|(key, payload)| (Some(key.into()), Some(payload.into())));
    assert_eq!(Vec::from_iter(written), expected);
}

#[tokio::test]
async fn a_repeated_delivery_carries_the_same_ids() {
    let site = Site::new(1, "");
    let sink = KafkaSink::<u32>::json(&site.kafka, &site.topic);
    let encode = |number| {
        let mut record = Vec::new();
        sink.encode(&number, &mut record).unwrap();
        record
    };
    let (job, task) = (JobId { name: "write".into(), generation: 7 }, TaskId { stage: 0, index: 0 });
    let delivery =
        Delivery::new(job, task, Marker { epoch: 1, nonce: 1 }, Records::from_iter([1, 2].map(encode)));
    sink.deliver(&delivery).await.unwrap();
    sink.deliver(&delivery).await.unwrap();
    let records = poll(&mut site.reader(1).await, 4).await;
    let ids = Vec::from_iter(records.iter().map(|record| record.message.header("redbrook-id").unwrap()));
    assert!(ids[0] != ids[1] && ids[..2] == ids[2..], "{ids:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn batches_end_at_their_share_of_memory_and_a_message_over_the_limit_is_rejected() {
    const SIZE: usize = 10_000;
    let site = Site::mocked(1, "");
    let size = |number| if number == 20 { 3 * SIZE } else { SIZE };
    site.send((0..40).map(|number| Message::new(format!("{number:0$}", size(number))))).await;
    let job = JobId { name: "copy".into(), generation: 1 };
    let mut split = Split::new(job, format!("{}:0", site.topic), None, Extent::Drain);
    split.batch_bytes = 5 * SIZE;
    let mut reader = source(&site).max_record_size(2 * SIZE).open(split).await.unwrap();
    let (mut numbers, mut rejected, began) = (Vec::new(), Vec::new(), Instant::now());
    while numbers.len() < 39 {
        assert!(began.elapsed() < PATIENCE, "it has stopped after {numbers:?}");
        let batch = patiently(reader.read(1_000)).await.unwrap();
        assert!(batch.records.len() <= 5, "{:?}", batch.records);
        numbers.extend(batch.records);
        rejected.extend(
            batch.unreadable.into_iter().map(|(origin, cause)| (origin.raw.len(), cause.is::<TooLarge>())),
        );
    }
    assert_eq!((numbers, rejected), ((0..20).chain(21..40).collect(), vec![(1024, true)]));
}
