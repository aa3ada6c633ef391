//! The blobs that hold a task's state.

use bytes::Bytes;
use redbrook_core::store::{Blob, Commit, PAGE_BYTES, PAGE_ITEMS, Store};

use super::fixture::*;

fn changing(epoch: u64, added: impl Into<Vec<Blob>>, removed: &[&str]) -> Commit {
    Commit { epoch, added: added.into(), removed: names(removed), ..Commit::default() }
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// A commit touches only the blobs that it names. An empty blob differs from a missing one.
pub async fn blobs_are_added_read_and_removed(store: &dyn Store) {
    let task = Task::owned(store).await;
    assert_eq!(task.read_blobs(&names(&["a"])).await, [None]);
    assert_eq!(task.read_blobs(&[]).await, []);

    task.commit(changing(1, [blob("a", "\0\r\n"), blob("b", "2"), blob("head", "")], &[])).await;
    task.commit(changing(2, [blob("log/1:a_b-c.d", "4")], &["b", "never-there"])).await;
    task.commit(changing(3, [], &[])).await;
    assert_eq!(task.blobs().await, blobs(&[("a", "\0\r\n"), ("head", ""), ("log/1:a_b-c.d", "4")]));
    let page = task.read_blobs(&names(&["b", "head", "A", "a", "a"])).await;
    assert_eq!(
        page,
        [None, Some(""), None, Some("\0\r\n"), Some("\0\r\n")].map(|blob| blob.map(Bytes::from))
    );

    task.commit(changing(4, [], &["a", "head", "log/1:a_b-c.d"])).await;
    assert_eq!(task.blobs().await, Blobs::new());
    task.commit(changing(5, [blob("a", "again")], &[])).await;
    assert_eq!(task.blobs().await, blobs(&[("a", "again")]));
}

/// While commits go on, each list has exactly the blobs of the epoch that comes with it.
pub async fn the_list_of_blobs_is_in_order_and_as_of_its_head(store: &dyn Store) {
    let task = Task::owned(store).await;
    let of_epoch = |epoch: u64| ["B", "a/10", "a/9", "b"].map(|name| format!("{name}.{epoch}"));
    let committing = async {
        for epoch in 1..=40 {
            let added = of_epoch(epoch).iter().rev().map(|name| blob(name, "")).collect();
            task.commit(Commit { epoch, added, removed: of_epoch(epoch - 1).into(), ..Commit::default() })
                .await;
        }
    };
    let listing = async {
        loop {
            let (head, names) = store.list_blobs(&task.lease.job, TASK).await.unwrap();
            assert_eq!(names, of_epoch(head.epoch)[..if head.epoch == 0 { 0 } else { 4 }]);
            if head.epoch == 40 {
                return assert_eq!(head, task.head().await);
            }
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(committing, listing);
}

/// A page ends with the blob that fills it, however large that is.
pub async fn a_page_of_blobs_is_bounded_in_bytes_and_in_number(store: &dyn Store) {
    let task = Task::owned(store).await;
    let (half, huge) = (noise(1, PAGE_BYTES / 2), noise(2, PAGE_BYTES + 1));
    task.commit(changing(
        1,
        [blob("half", half.clone()), blob("huge", huge.clone()), blob("tiny", "1")],
        &[],
    ))
    .await;

    assert!(task.read_blobs(&names(&["half", "half", "tiny"])).await == [Some(half.clone()), Some(half)]);
    assert!(task.read_blobs(&names(&["none", "huge", "tiny"])).await == [None, Some(huge)]);
    assert_eq!(task.read_blobs(&names(&["tiny"; PAGE_ITEMS + 1])).await.len(), PAGE_ITEMS);
}

/// More than a script can pass to one command.
pub async fn a_commit_adds_and_removes_thousands_of_blobs(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut expected: Blobs = (0..9_000).map(|n| (format!("log/{n}"), noise(n, n as usize % 9))).collect();
    let added = expected.iter().map(|(name, bytes)| blob(name, bytes.clone())).collect();
    task.commit(Commit { epoch: 1, added, ..Commit::default() }).await;
    assert!(task.blobs().await == expected);

    let removed = expected.extract_if(.., |name, _| !name.ends_with("77")).map(|(name, _)| name).collect();
    task.commit(Commit { epoch: 2, removed, ..Commit::default() }).await;
    assert!(task.blobs().await == expected);
}
