//! Messages that are given up.

use std::time::Duration;

use redbrook_core::broker::{Ability, DeadLetterPolicy, DeadLetterQueue, DeadMessage};
use redbrook_core::{Message, Timestamp};
use redbrook_queue::{Consumer, Json, Outcome, Received};

use super::rig::{GROUP, Rig, firsts};
use crate::eventually;

async fn reject_all(consumer: Consumer) {
    consumer.until_empty().run(async |_: Received| Outcome::reject()).await.unwrap();
}

fn ids(letters: &[DeadMessage]) -> Vec<String> {
    letters.iter().map(|letter| letter.id.clone()).collect()
}

/// Its origin, its attempts, its last error and the message itself.
pub async fn a_message_out_of_attempts_is_kept_with_its_story(rig: &Rig) {
    let topic = rig.topic(4, &[GROUP]).await;
    let sent = Message::new(vec![0, 255, 10]).with_key("ann").with_header("cause", "a header of the user's");
    let published = rig.producer(&topic).send(sent.clone()).await.unwrap();
    let before = Timestamp::now() - Duration::from_secs(1);
    let failing = async |message: Received| Err::<(), _>(format!("failure {}", message.attempt()));
    let stats = rig.consumer(&topic, GROUP).until_empty().run(failing).await.unwrap();
    assert_eq!((stats.handled, stats.dead_lettered, stats.acked), (3, 1, 0));

    let [letter] = &rig.dead(&topic, GROUP).await[..] else { panic!("not one dead letter") };
    assert_eq!((&*letter.topic, &*letter.group), (&*topic, GROUP));
    assert_eq!((letter.partition, &letter.message_id), (published.partition, &published.id));
    assert_eq!((letter.attempts, &*letter.cause), (3, "failure 3"));
    let Message { payload, key, headers, .. } = &letter.message;
    assert_eq!((payload, key, headers), (&sent.payload, &sent.key, &sent.headers));
    assert!((before..Timestamp::now() + Duration::from_secs(1)).contains(&letter.at), "{}", letter.at);
    assert!(rig.dead(&topic, "audit").await.is_empty());
}

/// With the cause, and the others go on.
pub async fn an_undecodable_message_is_given_up_at_once(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP]).await;
    rig.send(&topic, ["0", "{", "1"].map(Message::new)).await;
    assert_eq!(rig.drain(rig.consumer(&topic, GROUP)).await, firsts(0..2));
    let [letter] = &rig.dead(&topic, GROUP).await[..] else { panic!("not one dead letter") };
    assert_eq!(letter.attempts, 1);
    assert!(letter.cause.contains("cannot decode") && letter.cause.contains("line 1"), "{}", letter.cause);
}

/// Oldest first, and looking changes nothing.
pub async fn they_are_paged_shown_and_deleted(rig: &Rig) {
    let topic = rig.topic_of(5).await;
    reject_all(rig.consumer(&topic, GROUP)).await;
    let queue = DeadLetterQueue::new(&topic, GROUP);
    let mut letters = rig.broker.dead_letters(&queue, None, 3).await.unwrap();
    assert_eq!(letters.len(), 3);
    letters.extend(rig.broker.dead_letters(&queue, Some(&letters[2].id), 3).await.unwrap());
    let payloads: Vec<_> = letters.iter().map(|letter| letter.message.payload.clone().unwrap()).collect();
    assert_eq!(payloads, ["0", "1", "2", "3", "4"]);

    let show = async || rig.broker.dead_letter(&queue, &letters[3].id).await.unwrap();
    assert_eq!(show().await.unwrap().message.payload.unwrap(), "3");
    for found in [2, 0] {
        assert_eq!(rig.broker.delete_dead_letters(&queue, &ids(&letters[2..4])).await.unwrap(), found);
    }
    assert!(show().await.is_none());
    assert_eq!(ids(&rig.dead(&topic, GROUP).await), [0, 1, 4].map(|place| letters[place].id.clone()));
    assert_eq!(rig.drain(rig.consumer(&topic, GROUP)).await, []);
}

/// Once, at its first attempt, and it can be given up again.
pub async fn a_replay_reaches_its_own_group_alone(rig: &Rig) {
    let topic = rig.topic(2, &[GROUP, "audit"]).await;
    rig.send(&topic, ["0", "1", "2"].map(|number| Message::new(number).with_key("ann"))).await;
    rig.consumer(&topic, GROUP).until_empty().run(async |_: Received| Outcome::retry()).await.unwrap();
    let queue = DeadLetterQueue::new(&topic, GROUP);
    let mut letters = rig.dead(&topic, GROUP).await;
    letters.sort_by_key(|letter| letter.message.payload.clone());
    for found in [2, 0] {
        assert_eq!(rig.broker.replay_dead_letters(&queue, &ids(&letters[..2])).await.unwrap(), found);
    }
    assert_eq!(ids(&rig.dead(&topic, GROUP).await), ids(&letters[2..]));

    let handler = async |Json(number): Json<u32>, message: Received| {
        let fresh = message.attempt() == 1 && message.key().is_some_and(|key| key == "ann");
        if number == 0 && fresh { Outcome::ack() } else { Outcome::reject() }
    };
    let stats = rig.consumer(&topic, GROUP).until_empty().run(handler).await.unwrap();
    assert_eq!((stats.acked, stats.dead_lettered), (1, 1));
    assert_eq!(rig.dead(&topic, GROUP).await.len(), 2);
    assert_eq!(rig.drain(rig.consumer(&topic, "audit")).await, firsts(0..3));
}

/// Each sees, replays and deletes only its own.
pub async fn groups_may_share_a_named_destination(rig: &Rig) {
    let (topic, morgue) = (rig.topic(1, &[GROUP, "audit"]).await, rig.topic(1, &[]).await);
    rig.send_numbers(&topic, 0..2).await;
    let consumer = |group| rig.consumer(&topic, group).dead_letters(DeadLetterPolicy::default().to(&morgue));
    let queue = |group| DeadLetterQueue::new(&topic, group).at(&morgue);
    let list = async |group| rig.broker.dead_letters(&queue(group), None, 2).await.unwrap();
    reject_all(consumer("audit")).await;
    reject_all(consumer(GROUP)).await;
    assert!(rig.dead(&topic, GROUP).await.is_empty());

    let letters = list(GROUP).await;
    assert_eq!(letters.iter().map(|letter| &*letter.group).collect::<Vec<_>>(), [GROUP; 2]);
    assert_eq!(rig.broker.replay_dead_letters(&queue(GROUP), &ids(&letters)).await.unwrap(), 2);
    assert_eq!(rig.drain(consumer(GROUP)).await, firsts(0..2));
    assert_eq!(rig.drain(consumer("audit")).await, []);
    assert_eq!((list(GROUP).await.len(), list("audit").await.len()), (0, 2));
}

/// It stays on the list.
pub async fn one_without_its_payload_cannot_be_replayed(rig: &Rig) {
    let topic = rig.topic_of(1).await;
    reject_all(rig.consumer(&topic, GROUP).dead_letters(DeadLetterPolicy::default().without_payload())).await;
    let letters = rig.dead(&topic, GROUP).await;
    assert!(letters[0].payload_omitted && letters[0].message.payload.is_none());
    let queue = DeadLetterQueue::new(&topic, GROUP);
    let error = rig.broker.replay_dead_letters(&queue, &ids(&letters)).await.unwrap_err();
    assert!(error.to_string().contains("payload"), "{error}");
    assert_eq!(ids(&rig.dead(&topic, GROUP).await), ids(&letters));
}

/// By number and by age, while a consumer runs. The oldest go first.
pub async fn they_have_their_own_retention(rig: &Rig) {
    let policy = DeadLetterPolicy::default;
    for (policy, most) in [(policy().keep_last(10), 200), (policy().keep_for(Duration::from_millis(100)), 0)]
    {
        let topic = rig.topic_of(400).await;
        let consumer = || rig.consumer(&topic, GROUP).dead_letters(policy.clone());
        if rig.refuses_to_run(Ability::DeadLetterRetention, consumer()).await {
            continue;
        }
        let consumer = consumer();
        let handle = consumer.handle();
        let (stats, ()) = tokio::join!(consumer.run(async |_: Received| Outcome::reject()), async {
            eventually("the rejections", async || handle.stats().dead_lettered == 400).await;
            eventually("the oldest to go", async || rig.dead(&topic, GROUP).await.len() <= most).await;
            handle.stop();
        });
        stats.unwrap();
        if most > 0 {
            let left = rig.dead(&topic, GROUP).await;
            assert!(left.len() >= 10, "only {} are left", left.len());
            assert_eq!(left.last().unwrap().message.payload, Some("399".into()));
        }
    }
}
