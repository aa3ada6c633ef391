use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redbrook::layers::{deduped, limited};
use redbrook::queue::{
    Backoff, Broker, Consumer, DeadLetterQueue, MemoryBroker, Message, Outcome, Producer, Received,
};
use redbrook::services::Services;
use redbrook::services::dedupe::{Deduper, Remember};
use redbrook::services::limit::{Limit, Limiter};
use redbrook_testkit::{PATIENCE, Server, eventually};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);

async fn holding(broker: Broker, texts: impl IntoIterator<Item: ToString>) -> Broker {
    let producer = Producer::new(broker.clone(), "orders");
    for text in texts {
        producer.enqueue(Message::new(text.to_string())).await.unwrap();
    }
    producer.flush().await.unwrap();
    broker
}

fn memory() -> Broker {
    Broker::Memory(MemoryBroker::new())
}

fn consumer(broker: &Broker, attempts: u32) -> Consumer {
    let backoff = Backoff::fixed(Duration::from_millis(10)).attempts(attempts);
    Consumer::new(broker.clone(), "orders", "mailer").retry(backoff).until_empty()
}

/// With so long a lease, a claim that is left behind stops the test.
async fn deduper(url: &str) -> Deduper {
    Services::connect(url).await.unwrap().deduper("mailer", Remember::forever()).unwrap().lease(HOUR)
}

fn text(message: &Received) -> Option<String> {
    Some(message.payload().escape_ascii().to_string()).filter(|text| !text.is_empty())
}

async fn soon<T>(work: impl Future<Output = redbrook::Result<T>>) -> T {
    timeout(PATIENCE, work).await.expect("it never ended").unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_kind_of_failure_makes_its_retry_a_duplicate() {
    let server = Server::start();
    let failures = ["error", "panic", "retry", "timeout", "later: retry", "later: dropped", "later: never"];
    let (broker, done, unsettled) =
        (holding(memory(), failures).await, Mutex::new(vec![]), Mutex::new(vec![]));
    let handler = async |failure: String, message: Received| {
        let (later, settler) = Outcome::later();
        match failure.as_str() {
            _ if message.attempt() > 1 => {
                done.lock().unwrap().push(failure);
                return Ok(Outcome::ack());
            }
            "error" => return Err("it failed"),
            "panic" => panic!("it panicked"),
            "retry" => return Ok(Outcome::retry()),
            "timeout" => pending().await,
            "later: retry" => assert!(settler.settle(Outcome::retry())),
            "later: dropped" => drop(settler),
            _ => unsettled.lock().unwrap().push(settler),
        }
        Ok(later)
    };
    let handler = deduped(deduper(&server.url()).await, text, handler);
    let stats = soon(consumer(&broker, 10).concurrency(8).timeout(SECOND).run(handler)).await;
    let done = done.into_inner().unwrap();
    assert!(failures.iter().all(|failure| done.contains(&failure.to_string())), "{done:?}");
    assert_eq!((done.len(), stats.acked), (7, 7));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replayed_dead_letter_and_a_message_without_an_id_are_handled() {
    let server = Server::start();
    let (broker, deduper) = (holding(memory(), ["a"]).await, deduper(&server.url()).await);
    soon(consumer(&broker, 1).run(deduped(deduper.clone(), text, async |_: String| Outcome::reject()))).await;
    let dead = DeadLetterQueue::new("orders", "mailer");
    let id = broker.dead_letters(&dead, None, 1).await.unwrap().remove(0).id;
    broker.replay_dead_letters(&dead, &[id]).await.unwrap();

    let (broker, seen) = (holding(broker, ["", ""]).await, Mutex::new(vec![]));
    let handler = deduped(deduper, text, async |text: String| seen.lock().unwrap().push(text));
    soon(consumer(&broker, 1).run(handler)).await;
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), ["", "", "a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_message_frees_its_place_and_is_marked_when_it_is_settled() {
    let server = Server::start();
    let (broker, waiting) = (holding(memory(), ["a", "b", "c", "a"]).await, Mutex::new(vec![]));
    let in_threes = async |_: String| {
        let ((later, settler), mut waiting) = (Outcome::later(), waiting.lock().unwrap());
        waiting.push(settler);
        if waiting.len() == 3 {
            assert!(waiting.drain(..).all(|settler| settler.settle(Outcome::ack())));
        }
        later
    };
    let handler = deduped(deduper(&server.url()).await, text, in_threes);
    assert_eq!(soon(consumer(&broker, 1).concurrency(1).prefetch(8).run(handler)).await.acked, 4);
}

#[cfg(feature = "redis")]
#[tokio::test(flavor = "multi_thread")]
async fn eight_consumers_on_a_cluster_share_dedupe_and_a_limit() {
    let cluster = Server::builder().start_cluster(3, 0);
    let copies = (0..40).flat_map(|order| [order; 4]);
    let broker = holding(Broker::connect(&cluster.url()).await.unwrap(), copies).await;
    let (calls, mut consumers) = (Arc::new([const { AtomicU32::new(0) }; 40]), JoinSet::new());
    let limit = Limit::sliding_window(100, HOUR);
    let limiter = async || Services::connect(&cluster.url()).await.unwrap().limiter("mail", limit).unwrap();
    for _ in 0..8 {
        let calls = calls.clone();
        let fail_once =
            async move |order: String| match calls[order.parse::<usize>().unwrap()].fetch_add(1, Relaxed) {
                0 => Outcome::retry(),
                _ => Outcome::ack(),
            };
        let handler = deduped(deduper(&cluster.url()).await, text, limited(limiter().await, fail_once));
        consumers.spawn(soon(consumer(&broker, 2).concurrency(2).prefetch(2).run(handler)));
    }
    assert_eq!(consumers.join_all().await.iter().map(|stats| stats.acked).sum::<u64>(), 160);
    assert!(calls.iter().all(|calls| calls.load(Relaxed) == 2), "{calls:?}");
    assert_eq!(limiter().await.try_acquire_many("", 0).await.unwrap().remaining(), 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_uses_up_no_attempt() {
    let server = Server::start();
    let limiter =
        Services::connect(&server.url()).await.unwrap().limiter("mail", Limit::sliding_window(9, HOUR));
    let (broker, calls) = (holding(memory(), ["a", ""]).await, AtomicU32::new(0));
    let count = async |_: String| _ = calls.fetch_add(1, Relaxed);
    let handler = deduped(deduper(&server.url()).await, text, limited(limiter.unwrap(), count));
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let make_room = async {
        let refusals = || {
            let errors: String = server.query(&["INFO", "errorstats"]);
            errors.lines().find_map(|line| line.strip_prefix("errorstat_OOM:count=")?.parse::<u32>().ok())
        };
        eventually("several refusals", async || refusals() > Some(6)).await;
        assert_eq!(calls.load(Relaxed), 0);
        server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    };
    let (stats, ()) = tokio::join!(soon(consumer(&broker, 1).concurrency(2).run(handler)), make_room);
    assert_eq!((stats.acked, calls.into_inner()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn each_key_is_paced_by_itself() {
    let (broker, seen) = (holding(memory(), ["a", "a", "a", "b"]).await, Mutex::new(vec![]));
    let (limiter, began) = (Limiter::in_process(Limit::leaky_bucket(1, SECOND, 4)).unwrap(), Instant::now());
    let note = async |key: String| seen.lock().unwrap().push(format!("{key}{}", began.elapsed().as_secs()));
    let handler = limited(limiter, note).by(|message| text(message).unwrap());
    soon(consumer(&broker, 1).concurrency(4).run(handler)).await;
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), ["a0", "a1", "a2", "b0"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_beyond_the_burst_waits_for_all_its_permits() {
    let (broker, seen) = (holding(memory(), 0..10).await, Mutex::new(vec![]));
    let (limiter, began) = (Limiter::in_process(Limit::sliding_window(4, SECOND)).unwrap(), Instant::now());
    let note = async |batch: Vec<String>| seen.lock().unwrap().push((batch.len(), began.elapsed().as_secs()));
    soon(consumer(&broker, 1).run_batches(10, SECOND / 10, limited(limiter, note))).await;
    assert_eq!(*seen.lock().unwrap(), [(10, 2)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_takes_a_permit_of_its_key_for_each_record() {
    use redbrook::{Collect, Items};
    let (job, out) = (redbrook::Job::new("paced"), Collect::new());
    let limiter = Limiter::in_process(Limit::sliding_window(2, HOUR)).unwrap();
    let records = ["a", "b", "a"].map(String::from);
    job.read(Items::new(records.clone())).rate_limit_by(limiter.clone(), String::clone).write(out.clone());
    job.run(redbrook::MemoryStore::new()).await.unwrap();
    assert_eq!(out.records(), records);
    assert!(!limiter.try_acquire("a").await.unwrap().is_allowed());
    assert!(limiter.try_acquire("b").await.unwrap().is_allowed());
}
