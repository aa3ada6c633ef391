use futures_util::FutureExt;
use redbrook_core::Error;
use redbrook_queue::{Consumer, Outcome, Received, Topic};
use redbrook_testkit::brokers::Log;
use tokio::time::{sleep, timeout};

use crate::support::{Flaky, GROUP, ms, secs};

/// The topics of the messages in the order in which they start, given so many in `a`, `b` and `c`.
async fn starts(topics: [Topic; 3], counts: [u32; 3]) -> String {
    let broker = Flaky::default();
    broker.faults().latency = ms(5);
    for (topic, count) in ["a", "b", "c"].into_iter().zip(counts) {
        broker.add(topic, 0..count).await;
    }
    let (seen, [a, b, c]) = (std::sync::Mutex::new(String::new()), topics);
    let handler = async |message: Received| {
        seen.lock().unwrap().push_str(message.topic());
        sleep(ms(1)).await;
    };
    Consumer::new(broker, a, GROUP).then(b).then(c).until_empty().run(handler).await.unwrap();
    seen.into_inner().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_lower_topic_waits_even_while_a_higher_one_is_being_fetched() {
    let expected = ["a".repeat(300), "b".repeat(20), "c".repeat(5)].concat();
    assert_eq!(starts(["a", "b", "c"].map(Topic::from), [300, 20, 5]).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_lower_topic_waits_behind_messages_that_are_settled_by_hand() {
    let (broker, seen) = (Flaky::default(), Log::default());
    broker.faults().latency = ms(5);
    broker.add("a", 0..30).await;
    broker.add("b", 0..5).await;
    let handler = async |message: Received| {
        seen.push(message.topic().to_owned());
        let (outcome, settler) = Outcome::later();
        tokio::spawn(sleep(secs(1)).map(|()| settler.settle(Outcome::ack())));
        outcome
    };
    Consumer::new(broker, "a", GROUP).then("b").until_empty().run(handler).await.unwrap();
    assert_eq!(seen.all().concat(), "a".repeat(30) + "bbbbb");
}

#[tokio::test(start_paused = true)]
async fn a_weight_gives_lower_topics_a_turn() {
    let topics = || [Topic::new("a").weight(3), Topic::new("b").weight(2), "c".into()];
    assert_eq!(starts(topics(), [20, 5, 3]).await, "aaabaaabaaacaaabaaabaaacaabc");
    assert_eq!(starts(topics(), [8, 0, 1]).await, "aaacaaaaa");
}

#[tokio::test(start_paused = true)]
async fn a_higher_topic_that_is_stuck_does_not_stop_a_lower_one() {
    let (broker, seen) = (Flaky::default(), Log::default());
    broker.add("a", 0..5).await;
    broker.add("b", 0..1).await;
    broker.faults().refusal = Some(Error::unavailable("no route"));
    let consumer = Consumer::new(broker, "a", GROUP).then("b").prefetch(2);
    let running = consumer.run(async |message: Received| seen.push(message.topic().to_owned()));
    timeout(secs(5), running).await.unwrap_err();
    assert_eq!(seen.all(), ["a", "a", "b"]);
}
