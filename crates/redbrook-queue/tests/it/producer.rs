use redbrook_core::{Error, ErrorKind, Message, Text};
use redbrook_queue::Producer;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Flaky, TOPIC, ms, secs};

fn payloads(broker: &Flaky) -> Vec<String> {
    let text = |message: Message| String::from_utf8(message.payload.unwrap().into()).unwrap();
    broker.memory.messages(TOPIC).into_iter().map(text).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lone_message_goes_at_once_and_many_go_in_bulk_and_in_order() {
    let (broker, start) = (Flaky::default(), Instant::now());
    broker.faults().latency = ms(10);
    let producer = Producer::new(broker.clone(), TOPIC);
    assert_eq!(producer.send(Message::new("0")).await.unwrap().id, "0");
    assert_eq!(start.elapsed(), ms(10));

    for number in 1..9999 {
        producer.enqueue(Message::encode(&number, &Text).unwrap()).await.unwrap();
    }
    let last = producer.enqueue(Message::json(&9999).unwrap()).await.unwrap();
    assert_eq!(last.await.unwrap().id, "9999");
    assert!(payloads(&broker).into_iter().eq((0..10_000).map(|number| number.to_string())));
    let publishes = &broker.faults().publishes;
    assert!(publishes.len() <= 13 && publishes.iter().all(|&size| size <= 1000), "{publishes:?}");
}

#[tokio::test(start_paused = true)]
async fn lingering_gathers_a_batch_and_a_flush_ends_it() {
    let (broker, start) = (Flaky::default(), Instant::now());
    let producer = Producer::new(broker.clone(), TOPIC).linger(secs(1));
    let late = async {
        sleep(ms(900)).await;
        producer.send(Message::new("b")).await
    };
    tokio::try_join!(producer.send(Message::new("a")), late).unwrap();
    producer.enqueue(Message::new("c")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!((start.elapsed(), &broker.faults().publishes[..]), (secs(1), &[2, 1][..]));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_broker_makes_callers_wait() {
    for (size, most) in [(1, 5000), (1 << 20, 32)] {
        let (broker, payload) = (Flaky::default(), bytes::Bytes::from(vec![0; size]));
        broker.faults().latency = secs(3600);
        let (producer, mut taken) = (Producer::new(broker, TOPIC), 0);
        while timeout(secs(1), producer.enqueue(Message::new(payload.clone()))).await.is_ok() {
            taken += 1;
            assert!(taken <= most);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_message_with_a_dedupe_id_is_resent() {
    let broker = Flaky::default();
    let producer = Producer::new(broker.clone(), TOPIC);
    broker.faults().lost_replies = 4;
    assert_eq!(producer.send(Message::new("a")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(producer.send(Message::new("b").dedupe("b")).await.unwrap().id, "1");
    assert_eq!(payloads(&broker), ["a", "b"]);

    broker.faults().outage = Some(Error::unavailable("refused"));
    let error = producer.send(Message::new("c").dedupe("c")).await.unwrap_err();
    assert_eq!(error.to_string(), "publishing to `orders`: refused");
}

#[tokio::test(start_paused = true)]
async fn a_flush_reports_failures_that_nobody_waited_for() {
    let broker = Flaky::default();
    let producer = Producer::new(broker.clone(), TOPIC);
    broker.faults().outage = Some(Error::failed("denied"));
    for payload in ["a", "b"] {
        producer.enqueue(Message::new(payload)).await.unwrap();
    }
    sleep(secs(1)).await;
    broker.faults().outage = None;
    producer.enqueue(Message::new("c")).await.unwrap();
    let error = producer.flush().await.unwrap_err();
    assert_eq!(error.to_string(), "publishing to `orders`: denied (messages not confirmed: 2)");
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_is_queued_outlives_the_producer() {
    let broker = Flaky::default();
    let confirmation = Producer::new(broker.clone(), TOPIC).enqueue(Message::new("a")).await.unwrap();
    confirmation.await.unwrap();
    assert_eq!(payloads(&broker), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_partition_and_the_count_only_grows() {
    let broker = Flaky::default();
    let producer = Producer::new(broker.clone(), TOPIC);
    // The CRC-32 of "123456789" is the algorithm's check value.
    for partitions in [7, 12] {
        broker.memory.create_topic(TOPIC, partitions).unwrap();
        let published = producer.send(Message::new("").with_key("123456789")).await.unwrap();
        assert_eq!(published.partition, 0xcbf4_3926 % partitions);
    }
    assert!(broker.memory.create_topic(TOPIC, 3).unwrap_err().to_string().contains("from 12"));
}
