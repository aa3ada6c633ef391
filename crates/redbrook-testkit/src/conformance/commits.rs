//! Epochs, progress, the outbox and dead letters.

use redbrook_core::ErrorKind::Fenced;
use redbrook_core::store::{Commit, Head, LetterId, PAGE_BYTES, Store};

use super::fixture::*;

/// A commit is applied once. Its repeat brings back no output that has been forgotten since.
pub async fn a_repeated_commit_changes_nothing(store: &dyn Store) {
    let task = Task::owned(store).await;
    let once = Contents {
        head: Head { epoch: 1, progress: "once".into(), leased: true, outbox: 1, inbox: 0, dead_letters: 1 },
        outbox: vec![(1, "once".into())],
        blobs: blobs(&[("once", "once")]),
        dead_letters: vec![r#"{"cause":"once"}"#.into()],
    };
    for word in ["once", "once", "another"] {
        task.commit(busy_commit(1, word)).await;
        assert_eq!(task.contents().await, once);
    }
    store.forget(&task.lease, 1).await.unwrap();
    task.commit(busy_commit(1, "once")).await;
    assert_eq!(task.outbox().await, []);
}

/// An epoch that skips ahead or lies behind is refused whole.
pub async fn an_epoch_out_of_turn_is_fenced(store: &dyn Store) {
    let task = Task::owned(store).await;
    assert_fails(store.commit(&task.lease, &busy_commit(2, "early")).await, Fenced);
    task.commit(busy_commit(1, "one")).await;
    task.commit(busy_commit(2, "two")).await;
    let before = task.contents().await;
    for epoch in [0, 1, 4, u64::MAX] {
        assert_fails(store.commit(&task.lease, &busy_commit(epoch, "wrong")).await, Fenced);
    }
    assert_eq!(task.contents().await, before);
    task.commit(busy_commit(3, "three")).await;
}

/// The head shows the last commit's progress, byte for byte, even if it is empty.
pub async fn progress_is_replaced(store: &dyn Store) {
    let task = Task::owned(store).await;
    for (epoch, progress) in (1..).zip([&b"a long way"[..], b"\0\xff\r\n", b""]) {
        task.commit(Commit { epoch, progress: progress.into(), ..Commit::default() }).await;
        assert_eq!(
            task.head().await,
            Head { epoch, progress: progress.into(), leased: true, ..Head::default() }
        );
    }
}

/// Entries are in the order of their epochs. Empty output is an entry, and no output is none.
pub async fn the_outbox_keeps_output_until_it_is_forgotten(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut expected = Vec::new();
    for epoch in 1..=12 {
        let output = (epoch % 4 != 0).then(|| vec![0xff; (epoch as usize - 1) * 10_000]);
        expected.extend(output.clone().map(|output| (epoch, output)));
        task.commit(Commit {
            epoch,
            output: output.into_iter().map(Into::into).collect(),
            ..Commit::default()
        })
        .await;
    }
    for forgotten in [0, 2, 2, 1, 4, 10, 12] {
        store.forget(&task.lease, forgotten).await.unwrap();
        expected.retain(|(epoch, _)| *epoch > forgotten);
        assert!(task.outbox().await == expected, "after forgetting up to {forgotten}");
        assert_eq!(task.head().await.outbox, expected.len() as u64);
    }
}

/// Whatever their sizes, and even if one is given twice.
pub async fn the_parts_of_an_output_come_back_as_one(store: &dyn Store) {
    let task = Task::owned(store).await;
    let large = noise(1, 300_000);
    let output = vec!["head".into(), large.clone(), "".into(), large.slice(7..70_000), noise(2, 99), large];
    task.commit(Commit { epoch: 1, output: output.clone(), ..Commit::default() }).await;
    assert!(task.outbox().await == [(1, output.concat())]);
}

/// A page ends with the letter that fills it.
pub async fn a_page_of_dead_letters_is_bounded_in_bytes(store: &dyn Store) {
    let task = Task::owned(store).await;
    let dead_letters = Vec::from_iter((0..5).map(|seed| noise(seed, PAGE_BYTES / 2)));
    task.commit(Commit { epoch: 1, dead_letters: dead_letters.clone(), ..Commit::default() }).await;
    assert_eq!(store.dead_letters(&task.lease.job, TASK, LetterId::default()).await.unwrap().len(), 2);
    assert!(task.dead_letters().await == dead_letters);
}

/// Each letter is given exactly once, oldest first, even where two are alike.
pub async fn dead_letters_come_back_in_order(store: &dyn Store) {
    let task = Task::owned(store).await;
    let letters: Vec<Vec<u8>> = (0..2_500).map(|n| format!(r#"{{"n":{}}}"#, n / 2).into()).collect();
    for (epoch, batch) in (1..).zip(letters.chunks(1_100)) {
        let dead_letters = batch.iter().cloned().map(Into::into).collect();
        task.commit(Commit { epoch, dead_letters, ..Commit::default() }).await;
    }
    assert!(task.dead_letters().await == letters);
}

/// A letter leaves by itself or with the commit that replays it, once, and its id is never given again.
pub async fn dead_letters_are_removed_and_replayed_by_id(store: &dyn Store) {
    let task = Task::owned(store).await;
    task.commit(Commit {
        epoch: 1,
        dead_letters: ["a", "b", "c"].map(Into::into).into(),
        ..Commit::default()
    })
    .await;
    let ids: Vec<_> = task.numbered_letters().await.into_iter().map(|(id, _)| id).collect();
    for was_there in [1, 0] {
        assert_eq!(store.remove_dead_letters(&task.lease.job, TASK, &ids[..1]).await, Ok(was_there));
    }
    let replayed = vec![ids[0], ids[2]];
    task.commit(Commit { epoch: 2, replayed, dead_letters: vec!["d".into()], ..Commit::default() }).await;
    assert_eq!(
        (task.dead_letters().await, task.head().await.dead_letters),
        (vec![b"b".into(), b"d".into()], 2)
    );
    let rest = store.dead_letters(&task.lease.job, TASK, ids[1]).await.unwrap();
    assert!(rest[0].0 == ids[1] && rest[1].0 > ids[2]);
}
