use std::time::Duration;

use redbrook_core::sink::Receipt;
use redbrook_core::{ErrorKind, Marker, Sink};
use redbrook_redis::Redis;
use redbrook_redis::stream::Start;
use redbrook_testkit::{Proxy, Server};

use crate::support::*;

#[tokio::test]
async fn a_delivery_is_written_only_after_the_one_before_it() {
    let (_server, redis) = started();
    let sink = redis.stream("out").json::<u64>();
    assert_eq!(sink.deliver(&delivery(&sink, 2, &[3])).await, Ok(Receipt::Holds(Marker::NONE)));
    assert_eq!(sink.deliver(&delivery(&sink, 1, &[1, 2])).await, Ok(Receipt::Taken));
    assert_eq!(sink.deliver(&delivery(&sink, 2, &[3])).await, Ok(Receipt::Taken));
    assert_eq!(sink.deliver(&delivery(&sink, 1, &[1, 2])).await, Ok(Receipt::Holds(marker(2))));
    assert_eq!(entries(&redis, "out").await, [["data", "1"], ["data", "2"], ["data", "3"]]);
}

#[tokio::test]
async fn each_generation_task_and_step_has_its_own_marker_until_the_job_is_forgotten() {
    let (server, redis) = started();
    let sink = redis.stream("out").json::<u64>();
    let mut deliveries = [1, 2, 3, 4].map(|record| delivery(&sink, 1, &[record]));
    deliveries[1].task.index += 1;
    deliveries[2].step = "other".into();
    deliveries[3].job.generation += 1;
    for delivery in &deliveries {
        assert_eq!(sink.deliver(delivery).await, Ok(Receipt::Taken));
    }
    sink.forget(&job()).await.unwrap();
    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.sort();
    assert_eq!(keys, ["out", "rb:{out}:markers:job:0000000000000008:out"]);
    assert_eq!(payloads(&redis, "out").await, ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_lost_reply_flushed_scripts_and_maxmemory_change_nothing() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let redis = Redis::new(&proxy.url()).unwrap();
    let sink = redis.stream("out").json::<u64>();
    sink.deliver(&delivery(&sink, 1, &[1])).await.unwrap();

    proxy.swallow_reply_to("EVALSHA");
    assert_eq!(sink.deliver(&delivery(&sink, 2, &[2])).await, Ok(Receipt::Holds(marker(2))));
    assert_eq!(proxy.swallowed(), 1);
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(sink.deliver(&delivery(&sink, 3, &[3])).await, Ok(Receipt::Taken));
    assert_eq!(payloads(&redis, "out").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_key_of_another_type_is_refused_before_anything_is_written() {
    let (server, redis) = started();
    server.query::<()>(&["RPUSH", "out", "x"]);
    let sink = redis.stream("out").json::<u64>();
    let advice = ["out holds a list, not a stream"];
    assert_error(Sink::open(&sink, &opening()).await, ErrorKind::Failed, &advice);
    assert_error(sink.deliver(&delivery(&sink, 1, &[1])).await, ErrorKind::Failed, &advice);
    assert_eq!(server.query::<usize>(&["DBSIZE"]), 1);
}

#[tokio::test]
async fn it_trims_by_length_and_by_age() {
    let (_server, redis) = started();
    let short = redis.stream("short").json::<u64>().max_len(3);
    short.deliver(&delivery(&short, 1, &Vec::from_iter(1..=10_000))).await.unwrap();
    assert_eq!(payloads(&redis, "short").await, ["9998", "9999", "10000"]);

    add(&redis, "young", 1..=2).await;
    let lasting = redis.stream("young").json::<u64>().max_age(Duration::MAX).max_len(u64::MAX);
    lasting.deliver(&delivery(&lasting, 1, &[3])).await.unwrap();
    assert_eq!(payloads(&redis, "young").await, ["1", "2", "3"]);
    let young = lasting.max_age(LONG);
    young.deliver(&delivery(&young, 2, &[4])).await.unwrap();
    assert_eq!(payloads(&redis, "young").await, ["3", "4"]);
}

#[tokio::test]
async fn a_partition_is_the_crc_32_of_the_key_modulo_the_count() {
    let (_server, redis) = started();
    let sink = redis.stream("out").json().partitions(7).by(String::clone);
    let record = "123456789".to_owned();
    let partition = 0xCBF4_3926 % 7;
    assert_eq!((sink.destinations(), sink.route(&record)), (7, partition));
    let mut delivery = delivery(&sink, 1, &[record]);
    delivery.destination = partition;
    sink.deliver(&delivery).await.unwrap();
    assert_eq!(payloads(&redis, &format!("out:{partition}")).await, ["\"123456789\""]);
}

#[tokio::test]
async fn options_that_do_not_apply_are_refused() {
    let (_server, redis) = started();
    let sink = || redis.stream("out").json::<u64>();
    for (sink, advice) in [
        (sink().start(Start::Beginning), "start is for reading"),
        (sink().allow_gaps(), "allow_gaps is for reading"),
        (sink().partitions(2), "partitions needs by"),
        (sink().by(u64::to_string), "needs partitions"),
        (sink().partitions(0).by(u64::to_string), "from 1 to 16384"),
        (sink().partitions(usize::MAX).by(u64::to_string), "from 1 to 16384"),
        (sink().max_len(0), "max_len of 0"),
        (sink().max_age(Duration::ZERO), "max_age of 0"),
    ] {
        assert!(sink.route(&1) < sink.destinations());
        assert_error(Sink::open(&sink, &opening()).await, ErrorKind::Invalid, &["stream out", advice]);
    }
}
