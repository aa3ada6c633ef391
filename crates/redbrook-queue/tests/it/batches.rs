use redbrook_core::{Backoff, Message};
use redbrook_queue::{Json, OnFailure, Order, Outcome, Received, blocking};
use redbrook_testkit::brokers::Log;
use tokio::time::{Instant, sleep};

use crate::support::{Flaky, TOPIC, ms, secs};

fn numbers(batch: Vec<Json<u32>>) -> Vec<u32> {
    batch.into_iter().map(|Json(number)| number).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_starts_when_it_is_full_or_its_oldest_has_waited() {
    let (broker, start, seen) = (Flaky::with(0..7).await, Instant::now(), Log::default());
    let handler = async |batch: Vec<Json<u32>>| seen.push((start.elapsed().as_secs(), numbers(batch)));
    let (stats, ()) = tokio::join!(broker.consumer().until_empty().run_batches(3, secs(5), handler), async {
        sleep(secs(2)).await;
        broker.add(TOPIC, 7..8).await;
    });
    assert_eq!(stats.unwrap().acked, 8);
    assert_eq!(seen.all(), [(0, vec![0, 1, 2]), (0, vec![3, 4, 5]), (5, vec![6, 7])]);
}

#[tokio::test(start_paused = true)]
async fn batches_larger_than_a_fetch_fill_up() {
    let (broker, sizes) = (Flaky::with(0..10_000).await, Log::default());
    let consumer = broker.consumer().until_empty();
    consumer.run_batches(2500, secs(60), async |batch: Vec<Received>| sizes.push(batch.len())).await.unwrap();
    assert_eq!(sizes.all(), [2500; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_outcome_is_never_an_ack() {
    for (given, acked) in [(0, 0), (2, 2), (4, 0)] {
        let broker = Flaky::with(0..3).await;
        let consumer = broker.consumer().on_error(OnFailure::Ack).retry(Backoff::exponential().attempts(1));
        let handler = async |_: Vec<Received>| vec![Outcome::ack(); given];
        assert_eq!(consumer.until_empty().run_batches(3, secs(1), handler).await.unwrap().acked, acked);
        let cause = format!("the handler gave {given} outcomes for 3 messages");
        assert_eq!(broker.dead().await, vec![(1, cause); 3 - acked as usize]);
    }
}

#[tokio::test(start_paused = true)]
async fn undecodable_messages_leave_the_batch_and_the_outcomes_still_match() {
    let (broker, seen) = (Flaky::default(), Log::default());
    broker.add_messages(TOPIC, ["x", "1", "y", "2", "3"].map(Message::new)).await;
    let handler = async |batch: Vec<Json<u32>>| {
        let batch = numbers(batch);
        seen.push(batch.clone());
        if seen.all().len() == 1 {
            return Err("the database is down");
        }
        Ok(batch.into_iter().map(|n| if n == 2 { Err("two") } else { Ok(()) }).collect::<Vec<_>>())
    };
    assert_eq!(broker.consumer().until_empty().run_batches(5, ms(10), handler).await.unwrap().acked, 2);
    assert_eq!(seen.all(), [vec![1, 2, 3], vec![1, 2, 3], vec![2]]);
    let dead = broker.dead().await;
    assert!(dead[..2].iter().all(|(attempts, cause)| *attempts == 1 && cause.starts_with("cannot decode")));
    assert_eq!(dead[2..], [(3, "two".into())]);
}

#[tokio::test(start_paused = true)]
async fn an_ordered_batch_has_one_message_of_each_key() {
    let (broker, seen) = (Flaky::default(), Log::default());
    let keyed = (0..).zip(["a", "a", "b", "a", "b"]).map(|(n, key)| Message::json(&n).unwrap().with_key(key));
    broker.add_messages(TOPIC, keyed).await;
    let consumer = broker.consumer().order(Order::Key).until_empty();
    consumer.run_batches(5, ms(10), async |batch: Vec<Json<u32>>| seen.push(numbers(batch))).await.unwrap();
    assert_eq!(seen.all(), [vec![0, 2], vec![1, 4], vec![3]]);
}

#[tokio::test]
async fn a_whole_batch_may_block_and_be_settled_by_hand() {
    let handler = blocking(|_: Vec<String>| {
        let (outcome, settler) = Outcome::later();
        std::thread::spawn(|| settler.settle(Outcome::reject()));
        outcome
    });
    let stats = Flaky::with(0..6).await.consumer().until_empty().run_batches(3, secs(60), handler).await;
    assert_eq!(stats.unwrap().dead_lettered, 6);
}
