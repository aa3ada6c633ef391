//! The source and the sink, called by hand. Whole jobs are tested through the binary.

use std::num::NonZeroU16;
use std::time::Instant;

use redbrook_connectors::rabbitmq::{Queue, RabbitMqPosition, RabbitMqSink, RabbitMqSource};
use redbrook_core::sink::{Delivery, Records, Sink};
use redbrook_core::source::{Extent, Flow, Reader, Source, Split};
use redbrook_core::{ErrorKind, JobId, Marker, Message, TaskId, TooLarge};
use redbrook_queue::{Producer, Received};
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::{PATIENCE, eventually};

use super::support::*;

fn job() -> JobId {
    JobId { name: "revenue".into(), generation: 1 }
}

pub(super) fn split(position: Option<RabbitMqPosition>, extent: Extent) -> Split<RabbitMqPosition> {
    Split::new(job(), "queue", position, extent)
}

/// Exactly `count` records, and the position after them.
pub(super) async fn read(
    reader: &mut impl Reader<u32, RabbitMqPosition>,
    count: usize,
) -> (Vec<u32>, RabbitMqPosition) {
    let mut records = Vec::new();
    loop {
        let batch = patiently(reader.read(count - records.len())).await.unwrap();
        records.extend(batch.records);
        if records.len() == count {
            return (records, batch.position);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_is_confirmed_is_acknowledged() {
    let rabbit = rabbit();
    let topic = topic_of(&rabbit, 10).await;
    let source = RabbitMqSource::<u32>::json(&rabbit, &topic, GROUP);
    let mut reader = source.open(split(None, Extent::All)).await.unwrap();
    let ((_, early), (_, late)) = (read(&mut reader, 4).await, read(&mut reader, 3).await);
    source.confirm(split(Some(early), Extent::All)).await.unwrap();

    let rival = RabbitMqSource::<u32>::json(&rabbit, &topic, GROUP);
    assert_fails(rival.open(split(None, Extent::All)).await, ErrorKind::Unavailable, "another consumer");

    drop(reader);
    let mut reader = loop {
        if let Ok(reader) = source.open(split(Some(late), Extent::All)).await {
            break reader;
        }
    };
    assert_eq!(read(&mut reader, 6).await.0, [4, 5, 6, 7, 8, 9]);
    // Its tags are of the channel that has closed.
    source.confirm(split(Some(late), Extent::All)).await.unwrap();
    drop((reader, source));
    let queue = format!("{topic}.{GROUP}");
    eventually("the rest", async || counts(&rabbit, &queue).await == Some((6, 0))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_prefetch_is_not_the_end_and_a_drain_stops_where_the_queue_ended() {
    let rabbit = rabbit();
    let topic = topic_of(&rabbit, 8).await;
    let source = RabbitMqSource::<u32>::json(&rabbit, &topic, GROUP).prefetch(NonZeroU16::new(5).unwrap());
    let mut reader = source.open(split(None, Extent::Drain)).await.unwrap();
    send(&rabbit, &topic, 8..12).await;
    let (_, position) = read(&mut reader, 5).await;
    let held_back = reader.read(100).await.unwrap();
    assert_eq!((held_back.records.len(), held_back.flow), (0, Flow::Behind));

    source.confirm(split(Some(position), Extent::Drain)).await.unwrap();
    let mut rest = Vec::new();
    loop {
        let batch = patiently(reader.read(100)).await.unwrap();
        rest.extend(batch.records);
        if batch.flow == Flow::Ended {
            break;
        }
    }
    assert_eq!(rest, [5, 6, 7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_a_crash_would_delete_is_refused() {
    let source = RabbitMqSource::<u32>::json(&rabbit().queue(Queue::exclusive()), "orders", GROUP);
    assert_fails(source.open(split(None, Extent::All)).await, ErrorKind::Invalid, "durable");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_delivery_has_the_same_ids() {
    let (rabbit, seen) = (rabbit(), Log::default());
    let topic = topic_of(&rabbit, 0).await;
    let sink = RabbitMqSink::json(&rabbit, &*topic).by(|&length: &usize| "k".repeat(length));
    let encode = |record| {
        let mut out = Vec::new();
        sink.encode(&record, &mut out).map(|()| out)
    };
    assert!(encode(256).unwrap_err().to_string().contains("255 bytes"));
    let records: Records = [0, 2].map(|record| encode(record).unwrap()).into_iter().collect();
    let delivery =
        Delivery::new(job(), TaskId { stage: 0, index: 0 }, Marker { epoch: 1, nonce: 1 }, records);
    for _ in 0..2 {
        sink.deliver(&delivery).await.unwrap();
    }
    let note = async |it: Received| seen.push((it.id().to_owned(), it.key().cloned(), it.payload().clone()));
    patiently(consumer(&rabbit, &topic).until_empty().run(note)).await.unwrap();
    let once =
        [(delivery.record_id(0), None, "0".into()), (delivery.record_id(1), Some("kk".into()), "2".into())];
    assert_eq!(seen.all(), [once.clone(), once].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_prefetch_follows_the_size_of_the_messages_and_keeps_their_order() {
    const SIZE: usize = 10_000;
    for rabbit in [rabbit(), rabbit().queue(Queue::quorum())] {
        let topic = topic_of(&rabbit, 0).await;
        let producer = Producer::new(rabbit.clone(), &topic);
        for number in 0..300 {
            let size = if number == 200 { 3 * SIZE } else { SIZE };
            producer.enqueue(Message::new(format!("{number:size$}"))).await.unwrap();
        }
        producer.flush().await.unwrap();
        let source = RabbitMqSource::<u32>::json(&rabbit, &topic, GROUP).max_record_size(2 * SIZE);
        let mut first = split(None, Extent::Drain);
        first.batch_bytes = 5 * SIZE;
        let mut reader = source.open(first).await.unwrap();

        // Room for eight batches. A classic queue does not count the sixteen messages that showed their size.
        let (mut numbers, mut position) = patiently(read(&mut reader, 40)).await;
        let queue = format!("{topic}.{GROUP}");
        eventually("the rest to wait", async || {
            matches!(counts(&rabbit, &queue).await, Some((244 | 260, 1)))
        })
        .await;
        let (mut flow, mut rejected, began) = (Flow::Behind, Vec::new(), Instant::now());
        while flow != Flow::Ended {
            assert!(began.elapsed() < PATIENCE, "it has stopped after {numbers:?}");
            source.confirm(split(Some(position), Extent::Drain)).await.unwrap();
            let batch = patiently(reader.read(1_000)).await.unwrap();
            assert!(batch.records.len() <= 5, "{:?}", batch.records);
            numbers.extend(batch.records);
            rejected.extend(
                batch
                    .unreadable
                    .into_iter()
                    .map(|(origin, cause)| (origin.raw.len(), cause.is::<TooLarge>())),
            );
            (flow, position) = (batch.flow, batch.position);
        }
        assert_eq!((numbers, rejected), ((0..200).chain(201..300).collect(), vec![(1024, true)]));
    }
}
