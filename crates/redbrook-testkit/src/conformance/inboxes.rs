//! Batches, their markers, and the room of their producers.

use std::collections::BTreeSet;

use redbrook_core::Marker;
use redbrook_core::store::{Batch, Commit, Posted, Store};

use super::fixture::*;

/// Batches of several producers come in the order of posting, each with an id of its own.
pub async fn batches_arrive_whole_and_in_order(store: &dyn Store) {
    let task = Task::owned(store).await;
    let payloads = [vec![], b"\0\xff\r\n".into(), vec![7; 5 << 20]].into_iter();
    let mut posted = Vec::new();
    for (epoch, payload) in (1..).zip(payloads.chain((0..10).map(|n| vec![n]))) {
        posted.extend([batch(OTHER_PRODUCER, epoch, payload), batch(PRODUCER, epoch, "between")]);
    }
    for batch in &posted {
        task.deliver(batch).await;
    }
    assert_eq!(task.head().await.inbox, posted.len() as u64);
    let (ids, batches): (BTreeSet<_>, Vec<_>) = task.waiting(posted.len()).await.into_iter().unzip();
    assert!(batches == posted);
    assert_eq!(ids.len(), posted.len());
}

/// A repeat, a gap and a batch from another history are all answered with the kept marker.
pub async fn a_batch_must_follow_the_kept_marker(store: &dyn Store) {
    let task = Task::owned(store).await;
    let [first, second, third] = [1, 2, 3].map(|epoch| batch(PRODUCER, epoch, "x"));
    assert_eq!(task.post(&second, ROOMY).await, Posted::Holds(Marker::NONE));
    task.deliver(&first).await;

    let forked = Batch { previous: Marker { nonce: 5, ..first.marker }, ..second.clone() };
    for refused in [&first, &third, &forked] {
        assert_eq!(task.post(refused, ROOMY).await, Posted::Holds(first.marker));
    }
    assert_eq!(task.head().await.inbox, 1);

    // Not every commit sends to every inbox, so epochs may skip.
    let later = Batch { marker: Marker { epoch: u64::MAX, nonce: 0 }, ..second };
    task.deliver(&later).await;
    assert_eq!(task.post(&later, ROOMY).await, Posted::Holds(later.marker));
}

/// Room is judged by what already waits, so a batch of any size can pass. `Holds` comes before `Full`.
pub async fn each_producer_has_its_own_room(store: &dyn Store) {
    let task = Task::owned(store).await;
    let [first, second, third] = [(1, 9), (2, 1), (3, 50)].map(|(n, size)| batch(PRODUCER, n, vec![0; size]));
    assert_eq!(task.post(&first, 10).await, Posted::Taken);
    assert_eq!(task.post(&second, 10).await, Posted::Taken);
    assert_eq!(task.post(&third, 10).await, Posted::Full);
    assert_eq!(task.post(&second, 10).await, Posted::Holds(second.marker));
    assert_eq!(task.post(&batch(OTHER_PRODUCER, 1, [0; 50]), 10).await, Posted::Taken);

    let waiting = task.waiting(3).await;
    task.consume(1, &waiting[2..]).await;
    assert_eq!(task.post(&third, 10).await, Posted::Full);
    task.consume(2, &waiting[..1]).await;
    assert_eq!(task.post(&third, 10).await, Posted::Taken);
}

/// A reader that waits holds up no other call, and gets each batch once.
pub async fn a_post_wakes_a_waiting_reader(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut inbox = task.inbox().await;
    for epoch in 1..=3 {
        let sent = batch(PRODUCER, epoch, "wake up");
        let posting = async {
            // Nothing shows that a reader has begun to wait. One that has not must pass too.
            tokio::time::sleep(SHORT).await;
            task.deliver(&sent).await;
        };
        let (received, ()) = tokio::join!(read(&mut *inbox, 1), posting);
        assert_eq!(received[0].1, sent);
    }
}

/// Reading removes nothing; a commit does. Ids stay the same from reader to reader.
pub async fn a_new_reader_starts_at_the_oldest_unconsumed_batch(store: &dyn Store) {
    let task = Task::owned(store).await;
    for epoch in 1..=4 {
        task.deliver(&batch(PRODUCER, epoch, "x")).await;
    }
    let all = task.waiting(4).await;
    assert_eq!(task.waiting(4).await, all);

    task.consume(1, &[all[0].clone(), all[2].clone()]).await;
    assert_eq!(task.head().await.inbox, 2);
    assert_eq!(task.waiting(2).await, [all[1].clone(), all[3].clone()]);
}

/// A batch that is gone is passed over, in a repeat and in a later commit.
pub async fn a_batch_consumed_twice_gives_room_once(store: &dyn Store) {
    let task = Task::owned(store).await;
    let [first, second, third] = [1, 2, 3].map(|epoch| batch(PRODUCER, epoch, [0; 10]));
    task.deliver(&first).await;
    task.deliver(&second).await;
    let waiting = task.waiting(2).await;
    for epoch in [1, 1, 2] {
        task.consume(epoch, &waiting[..1]).await;
    }
    let head = task.head().await;
    assert_eq!((head.epoch, head.inbox), (2, 1));
    assert_eq!(task.post(&third, 10).await, Posted::Full);
    assert_eq!(task.post(&third, 11).await, Posted::Taken);
}

/// Consuming every batch forgets neither what was taken nor where a reader stands.
pub async fn an_emptied_inbox_keeps_its_markers_and_reuses_no_id(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut inbox = task.inbox().await;
    let mut ids = BTreeSet::new();
    for epoch in 1..=3 {
        let sent = batch(PRODUCER, epoch, "x");
        assert_eq!(task.post(&sent, 1).await, Posted::Taken);
        let received = read(&mut *inbox, 1).await;
        assert!(ids.insert(received[0].0));
        task.consume(epoch, &received).await;
        assert_eq!(task.post(&sent, 1).await, Posted::Holds(sent.marker));
        assert_eq!(task.head().await.inbox, 0);
    }
}

/// Once a reader has seen how large the batches are, it gives no more of them than are asked for, and always one.
pub async fn a_read_is_bounded_in_bytes(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut inbox = task.inbox().await;
    for epoch in 1..=9 {
        task.deliver(&batch(PRODUCER, epoch, noise(epoch, 100_000))).await;
        if epoch == 1 {
            read(&mut *inbox, 1).await;
        }
    }
    assert_eq!(inbox.next(1).await.unwrap().len(), 1);
    assert!((2..=3).contains(&inbox.next(250_000).await.unwrap().len()));
}

/// Bytes go from an outbox to an inbox, and on into the next outbox and a blob, as a job's do.
pub async fn slices_that_are_handed_on_outlive_what_they_were_cut_from(store: &dyn Store) {
    let (sender, task, rows) = (Task::owned(store).await, Task::owned(store).await, noise(1, 200_000));
    sender.commit(Commit { epoch: 1, output: vec!["head".into(), rows.clone()], ..Commit::default() }).await;
    task.deliver(&Batch { payload: rows.slice(10..), ..batch(PRODUCER, 1, "") }).await;
    store.delete_job(&sender.lease.job, &[TASK]).await.unwrap();

    let batches = task.waiting(1).await;
    let payload = &batches[0].1.payload;
    let (output, added) =
        (vec![payload.slice(90_000..), payload.slice(..50_000)], vec![blob("all", payload.clone())]);
    task.commit(Commit { epoch: 1, output, added, consumed: consumed(&batches), ..Commit::default() }).await;
    drop(batches);
    assert!(task.outbox().await == [(1, [&rows[90_010..], &rows[10..50_010]].concat())]);
    assert!(task.blobs().await == Blobs::from([("all".into(), rows.slice(10..))]));
}
