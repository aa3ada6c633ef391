//! The plain consumer.

use std::time::Duration;

use redbrook_connectors::kafka::Seek;
use redbrook_core::ErrorKind;

use super::{GROUP, INCREMENTAL, Site, numbers, poll};

#[tokio::test]
async fn a_subscriber_goes_on_from_its_commit_and_knows_its_lag() {
    let site = Site::new(1, INCREMENTAL);
    site.send_numbers(0..10, 1).await;
    let mut first = site.kafka.consumer(GROUP).unwrap();
    first.subscribe(&[&site.topic]).unwrap();
    let records = poll(&mut first, 6).await;
    assert_eq!(first.assignment().unwrap(), [(site.topic.clone(), 0)]);
    first.commit(&records[..4]).await.unwrap();
    let [lag] = &first.lag().await.unwrap()[..] else { panic!("not one partition") };
    assert_eq!((lag.position, lag.committed, lag.end, lag.messages), (Some(6), Some(4), 10, 6));
    first.close().await.unwrap();

    let mut second = site.kafka.consumer(GROUP).unwrap();
    second.subscribe(&[&site.topic]).unwrap();
    assert_eq!(numbers(&poll(&mut second, 6).await), Vec::from_iter(4..10));
}

#[tokio::test]
async fn it_seeks_to_an_offset_and_to_either_end() {
    let site = Site::new(1, "");
    site.send_numbers(0..10, 1).await;
    let mut consumer = site.reader(1).await;
    poll(&mut consumer, 3).await;
    for (to, number) in [(Seek::Offset(7), 7), (Seek::Beginning, 0)] {
        consumer.seek(&site.topic, 0, to).await.unwrap();
        assert_eq!(numbers(&poll(&mut consumer, 1).await), [number]);
    }
    consumer.seek(&site.topic, 0, Seek::End).await.unwrap();
    site.send_numbers(10..11, 1).await;
    assert_eq!(numbers(&poll(&mut consumer, 1).await), [10]);
    assert!(consumer.seek(&site.topic, 5, Seek::Beginning).await.is_err());
}

#[tokio::test]
async fn a_paused_partition_waits_and_loses_nothing() {
    let site = Site::new(2, "");
    let mut consumer = site.reader(2).await;
    site.send_numbers(0..2, 2).await;
    poll(&mut consumer, 2).await;
    consumer.pause(&site.topic, 0).unwrap();
    site.send_numbers(2..8, 2).await;
    assert_eq!(numbers(&poll(&mut consumer, 3).await), [3, 5, 7]);
    assert!(consumer.poll(1, Duration::from_millis(200)).await.unwrap().is_empty());
    consumer.resume(&site.topic, 0).unwrap();
    assert_eq!(numbers(&poll(&mut consumer, 3).await), [2, 4, 6]);
    assert_eq!(consumer.pause("another", 0).unwrap_err().kind(), ErrorKind::Invalid);
}
