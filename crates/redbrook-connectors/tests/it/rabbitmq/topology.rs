use redbrook_connectors::rabbitmq::lapin::ExchangeKind;
use redbrook_connectors::rabbitmq::lapin::options::ExchangeDeclareOptions;
use redbrook_connectors::rabbitmq::lapin::types::FieldTable;
use redbrook_connectors::rabbitmq::{Envelope, Exchange, Queue, RabbitMq, Retries};
use redbrook_core::broker::DeadLetterPolicy;
use redbrook_core::{ErrorKind, Message};
use redbrook_queue::{Consumer, Json, Outcome, Producer, Received};
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::{RabbitMqServer, eventually};

use super::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn bindings_choose_what_a_group_gets() {
    let mut in_french = FieldTable::default();
    in_french.insert("lang".into(), text("fr"));
    for (exchange, queue, expected) in [
        (Exchange::topic(), Queue::classic().bind("eu.*").bind("*.paid"), &[0, 1, 2][..]),
        (Exchange::direct(), Queue::classic().bind("eu.new"), &[0]),
        (Exchange::fanout(), Queue::classic().named(fresh_name()), &[0, 1, 2, 3]),
        (Exchange::headers(), Queue::classic().bind_with("", in_french), &[1, 3]),
    ] {
        let rabbit = rabbit().exchange(exchange).queue(queue);
        let topic = topic_of(&rabbit, 0).await;
        for (number, key) in (0u32..).zip(["eu.new", "eu.paid", "us.paid", "us.new"]) {
            let message = Message::new(number.to_string()).with_key(key);
            let message = message.with_header("lang", if number % 2 == 0 { "en" } else { "fr" });
            let sent = Producer::new(rabbit.clone(), &*topic).send(message).await;
            assert_eq!(sent.is_ok(), expected.contains(&number), "{sent:?}");
        }
        assert_eq!(drain(consumer(&rabbit, &topic)).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn temporary_queues_retry_and_then_go_away() {
    for queue in [Queue::server_named(), Queue::classic().auto_delete(), Queue::exclusive().auto_delete()] {
        let (rabbit, topic, seen) = (rabbit().queue(queue), fresh_name(), Log::default());
        let consumer = consumer(&rabbit, &topic);
        let (handle, producer) = (consumer.handle(), Producer::new(rabbit.clone(), &*topic));
        let handler = async |message: Received| {
            seen.push(Envelope::of(message.message()).unwrap().queue().unwrap());
            if message.attempt() < 3 { Outcome::retry() } else { Outcome::ack() }
        };
        let (stats, ()) = tokio::join!(consumer.run(handler), async {
            eventually("a bound queue", async || producer.send(Message::new("0")).await.is_ok()).await;
            seen.reaches(3).await;
            handle.stop();
        });
        assert_eq!(stats.unwrap().acked, 1);
        eventually("the queue to go", async || counts(&rabbit, &seen.all()[0]).await.is_none()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exclusive_queue_is_hidden_from_other_connections() {
    let owner = rabbit().queue(Queue::exclusive());
    let topic = topic_of(&owner, 2).await;
    assert_eq!(counts(&rabbit(), &format!("{topic}.{GROUP}")).await, None);
    assert_eq!(drain(consumer(&owner, &topic)).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn delay_queues_are_named_after_their_queue_and_are_as_durable_as_asked() {
    let mut expected = Vec::new();
    for (queue, row) in [
        (Queue::classic(), "true\tquorum"),
        (Queue::quorum(), "true\tquorum"),
        (Queue::classic().retries(Retries::Transient), "false\tclassic"),
        (Queue::classic().retries(Retries::Held), ""),
    ] {
        let rabbit = rabbit().queue(queue);
        let topic = topic_of(&rabbit, 1).await;
        let failing = consumer(&rabbit, &topic).until_empty().run(async |_: Received| Outcome::retry());
        assert_eq!(patiently(failing).await.unwrap().handled, 3);
        assert_eq!(dead(&rabbit, &topic).await[0].attempts, 3);
        expected.push((format!("{topic}.{GROUP}:retry-20ms\t"), row));
    }
    let rows = RabbitMqServer::shared().control(&["list_queues", "name", "durable", "type"]);
    for (name, row) in expected {
        assert_eq!(rows.lines().find_map(|line| line.strip_prefix(&name)).unwrap_or_default(), row);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_existing_queue_is_left_as_it_is() {
    let (name, mut arguments) = (fresh_name(), FieldTable::default());
    arguments.insert("x-max-priority".into(), 3.into());
    declare(&rabbit(), &name, arguments).await;
    send(&rabbit().exchange(Exchange::none()), &name, 0..3).await;

    let rabbit = rabbit().queue(Queue::existing(&name).retries(Retries::Held).reject_dead_letters());
    assert_eq!(drain(consumer(&rabbit, &name)).await, [0, 1, 2]);
    let queues = RabbitMqServer::shared().control(&["list_queues", "name"]);
    assert_eq!(queues.lines().filter(|line| line.contains(&name)).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_defaults_take_what_is_there() {
    let made = rabbit().exchange(Exchange::fanout().transient()).queue(Queue::quorum());
    let topic = topic_of(&made, 1).await;
    send(&rabbit(), &topic, 1..2).await;
    assert_eq!(drain(consumer(&rabbit(), &topic)).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_honoured_is_an_error_at_start() {
    let (rabbit, direct) = (rabbit(), fresh_name());
    let topic = topic_of(&rabbit, 0).await;
    let (channel, options) = (rabbit.channel().await.unwrap(), ExchangeDeclareOptions::default());
    channel
        .exchange_declare((&*direct).into(), ExchangeKind::Direct, options, FieldTable::default())
        .await
        .unwrap();
    let on = |queue| consumer(&rabbit.queue(queue), &topic);
    let policy = DeadLetterPolicy::default;
    for (consumer, advice) in [
        (on(Queue::quorum()), "inequivalent arg"),
        (on(Queue::quorum().auto_delete()), "auto-delete"),
        (on(Queue::existing("nowhere")), "no queue `nowhere`"),
        (on(Queue::existing("nowhere").bind("eu")), "left as it is"),
        (on(Queue::exclusive().retries(Retries::Durable)), "durable"),
        (on(Queue::classic().named("n".repeat(250))), "255 bytes"),
        (on(Queue::classic().reject_dead_letters()).dead_letters(policy().to("morgue")), "no policy"),
        (on(Queue::classic()).dead_letters(policy().to(format!("{topic}.{GROUP}"))), "its own dead letters"),
        (on(Queue::classic()).prefetch(70_000), "65535"),
        (consumer(&rabbit.exchange(Exchange::fanout()), &topic), "'type'"),
        (consumer(&rabbit.exchange(Exchange::existing()), "nowhere"), "no exchange"),
        (consumer(&rabbit, &direct), "direct exchange"),
    ] {
        assert_fails(patiently(consumer.run(async |_: Received| ())).await, ErrorKind::Invalid, advice);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_have_a_channel_each_or_share_one() {
    let channels = async |rabbit: RabbitMq| {
        let (topics, seen) = ([topic_of(&rabbit, 50).await, topic_of(&rabbit, 50).await], Log::default());
        let handler = async |Json(_): Json<u32>, message: Received| {
            seen.push(Envelope::of(message.message()).unwrap().channel().unwrap().id());
        };
        let consumer = Consumer::new(rabbit, &topics[0], GROUP).then(&topics[1]).name("twice");
        assert_eq!(patiently(consumer.until_empty().run(handler)).await.unwrap().acked, 100);
        let mut ids = seen.sorted();
        ids.dedup();
        ids.len()
    };
    assert_eq!((channels(rabbit()).await, channels(rabbit().on_one_channel()).await), (2, 1));
}
