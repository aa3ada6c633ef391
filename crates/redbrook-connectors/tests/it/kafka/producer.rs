use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use redbrook_connectors::kafka::{Placement, Position};
use redbrook_core::{ErrorKind, Message, Timestamp};

use super::{Site, client, numbers, poll};

#[tokio::test]
async fn a_send_resolves_to_where_the_message_is() {
    let site = Site::new(3, "");
    let (producer, time) =
        (site.kafka.producer().unwrap(), Timestamp::from_millis(Timestamp::now().as_millis() - 5000));
    let message = Message::new("hello").with_key("ann").with_header("a", "1").with_header("a", "2");
    let placed = message.clone().with_extension(Placement::default().partition(2).time(time));
    for offset in 0..2 {
        assert_eq!(producer.send(&site.topic, &placed).await.unwrap(), Position { partition: 2, offset });
    }
    let record = poll(&mut site.reader(3).await, 2).await.remove(1);
    assert_eq!((record.position.to_string(), record.time), ("2:1".into(), Some(time)));
    let Message { payload, key, headers, .. } = record.message;
    assert_eq!((payload, key, headers), (message.payload, message.key, message.headers));
}

/// Java's producer takes the key's murmur2 hash, without its sign bit, modulo the count.
#[tokio::test]
async fn a_key_goes_where_javas_producer_puts_it() {
    let site = Site::new(31, "");
    let producer = site.kafka.producer().unwrap();
    for (key, hash) in [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        let position = producer.send(&site.topic, &Message::new("").with_key(key)).await.unwrap();
        assert_eq!(position.partition, (hash & i32::MAX).cast_unsigned() % 31, "{key}");
    }
}

#[tokio::test]
async fn its_own_retries_neither_repeat_nor_reorder() {
    let site = Site::mocked(1, "batch.num.messages=10");
    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT,
    ];
    site.cluster.fail(RDKafkaApiKey::Produce, &errors);
    site.send_numbers(0..200, 1).await;
    site.send_numbers(200..201, 1).await;
    assert_eq!(numbers(&poll(&mut site.reader(1).await, 201).await), Vec::from_iter(0..201));
}

#[tokio::test]
async fn a_full_queue_makes_a_send_wait() {
    let site = Site::new(1, "queue.buffering.max.messages=5");
    site.send_numbers(0..100, 1).await;
    assert_eq!(numbers(&poll(&mut site.reader(1).await, 100).await), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_flush_reports_a_failure_whose_receipt_was_dropped() {
    let site = Site::mocked(1, "message.timeout.ms=500");
    let producer = site.kafka.producer().unwrap();
    site.cluster.go_down();
    drop(producer.enqueue(&site.topic, &Message::new("0")).await.unwrap());
    let error = producer.flush().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains(&site.topic), "{error}");
    producer.flush().await.unwrap();
}

#[tokio::test]
async fn a_message_that_is_too_large_names_the_limit() {
    let site = Site::new(1, "");
    let error =
        site.kafka.producer().unwrap().send(&site.topic, &Message::new(vec![0; 2 << 20])).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Failed && error.to_string().contains("message.max.bytes"), "{error}");
}

#[tokio::test]
async fn every_compression_is_written_and_read() {
    let (site, codecs) = (Site::new(1, ""), ["gzip", "snappy", "lz4", "zstd"]);
    for codec in codecs {
        let producer = client(&site.cluster, &format!("compression.type={codec}")).producer().unwrap();
        producer.send(&site.topic, &Message::new(codec.repeat(1000))).await.unwrap();
    }
    for (record, codec) in poll(&mut site.reader(1).await, 4).await.iter().zip(codecs) {
        assert_eq!(record.payload().unwrap(), codec.repeat(1000).as_bytes());
    }
}
