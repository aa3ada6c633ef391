use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use redbrook_core::sink::Receipt;
use redbrook_core::{Edit, ErrorKind, Marker, Sink};
use redbrook_redis::Redis;
use redbrook_redis::stream::Start;
use redbrook_testkit::{Proxy, Server, eventually};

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
async fn a_long_delivery_goes_in_pieces_and_on_from_the_last_that_was_written() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let redis = Redis::new(&proxy.url()).unwrap();
    let (sink, numbers) = (redis.stream("out").json::<u64>(), Vec::from_iter(0..20_000));
    let [first, long, next] = [(1, &numbers[..1]), (2, &numbers[1..10_000]), (3, &numbers[10_000..])]
        .map(|(epoch, records)| delivery(&sink, epoch, records));
    sink.deliver(&first).await.unwrap();

    // A worker is killed once it has written a piece.
    let is_begun = async || server.query::<usize>(&["XLEN", "out"]) > 1;
    let mut killed = Box::pin(sink.deliver(&long));
    eventually("a piece", async || (&mut killed).now_or_never().is_none() && is_begun().await).await;
    drop(killed);
    assert!(server.query::<usize>(&["XLEN", "out"]) < 10_000);
    assert_eq!(sink.deliver(&first).await, Ok(Receipt::Holds(marker(2))));
    assert_error(sink.deliver(&next).await, ErrorKind::Damaged, &["has only the first", "lost writes"]);
    assert_eq!(sink.deliver(&long).await, Ok(Receipt::Taken));

    // A frozen worker wakes beside its successor, and a reply is lost.
    proxy.swallow_reply_to("EVALSHA");
    let receipts = tokio::join!(sink.deliver(&next), sink.deliver(&next));
    for receipt in <[_; 2]>::from(receipts) {
        assert!([Receipt::Taken, Receipt::Holds(marker(3))].contains(&receipt.unwrap()));
    }
    assert!(payloads(&redis, "out").await == Vec::from_iter(numbers.iter().map(u64::to_string)));
}

#[tokio::test]
async fn a_long_delivery_to_a_list_keeps_its_order() {
    let (server, redis) = started();
    let (sink, numbers) = (redis.list("out").json::<u64>(), Vec::from_iter(0..40_000));
    assert_eq!(sink.deliver(&delivery(&sink, 1, &numbers)).await, Ok(Receipt::Taken));
    assert!(server.query::<Vec<u64>>(&["LRANGE", "out", "0", "-1"]) == numbers);
}

#[tokio::test]
async fn a_long_delivery_of_edits_goes_in_pieces_and_keeps_the_refusals_of_each() {
    let (server, redis) = started();
    server.query::<()>(&["SET", "taken", "by a string"]);
    let sink = redis.hash("out").by(["n"]);
    let edit = |n| Edit::put(BTreeMap::from([("n", n)])).to(if n % 1_500 == 7 { "taken" } else { "out" });
    let long = delivery(&sink, 1, &Vec::from_iter((0..4_500).map(edit)));

    let is_begun = async || server.query::<usize>(&["HLEN", "out"]) > 0;
    let mut killed = Box::pin(sink.deliver(&long));
    eventually("a piece", async || (&mut killed).now_or_never().is_none() && is_begun().await).await;
    drop(killed);
    assert!(server.query::<usize>(&["HLEN", "out"]) < 4_000);
    // A piece that was made again would bring it back.
    server.query::<()>(&["HDEL", "out", "0"]);
    for _ in ["the successor", "its repeat"] {
        let Ok(Receipt::Refused(refusals)) = sink.deliver(&long).await else {
            panic!("it should refuse some")
        };
        let refused = [7, 1_507, 3_007].map(|n| long.records.iter().nth(n).unwrap());
        assert_eq!(Vec::from_iter(refusals.iter().map(|refusal| &refusal.record[..])), refused);
        assert_eq!(server.query::<usize>(&["HLEN", "out"]), 4_496);
    }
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
