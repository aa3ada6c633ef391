//! The fields of a step's state.

use redbrook_core::store::{Commit, StateChanges, Store};

use super::fixture::*;

fn changing(epoch: u64, state: impl Into<Vec<StateChanges>>) -> Commit {
    Commit { epoch, state: state.into(), ..Commit::default() }
}

/// A commit touches only the fields that it names. An empty value is a value.
pub async fn fields_are_written_replaced_and_removed(store: &dyn Store) {
    let task = Task::owned(store).await;
    task.commit(changing(1, [changes(STEP, &[("a", "1"), ("b", "2"), ("c", "3")], &[])])).await;
    task.commit(changing(2, [changes(STEP, &[("a", ""), ("d", "4")], &["b", "never there"])])).await;
    task.commit(changing(3, [changes(STEP, &[], &[])])).await;
    assert_eq!(task.state(STEP).await, fields(&[("a", ""), ("c", "3"), ("d", "4")]));

    task.commit(changing(4, [changes(STEP, &[], &["a", "c", "d"])])).await;
    assert_eq!(task.state(STEP).await, Fields::new());
}

/// A field that is empty differs from one that is missing, removed, or another step's.
pub async fn one_field_is_read_by_its_name(store: &dyn Store) {
    let task = Task::owned(store).await;
    let read = async |step, name: &'static str| {
        store.field(&task.lease.job, task.lease.task, step, name.into()).await.unwrap()
    };
    assert_eq!(read(STEP, "a").await, None);

    task.commit(changing(1, [changes(STEP, &[("a", "1"), ("a\0\r\n", ""), ("b", "2")], &[])])).await;
    task.commit(changing(2, [changes(STEP, &[("a", "3")], &["b"])])).await;
    assert_eq!(read(STEP, "a").await, Some("3".into()));
    assert_eq!(read(STEP, "a\0\r\n").await, Some("".into()));
    assert_eq!([read(STEP, "b").await, read(STEP, "").await, read("other", "a").await], [None, None, None]);
}

/// Steps share no fields, even when one's id begins another's or names a part of the task.
pub async fn steps_are_kept_apart(store: &dyn Store) {
    let task = Task::owned(store).await;
    let steps = ["a", "ab", "a.b", "A", "head", "inbox", "outbox", "dead"];
    task.commit(changing(1, steps.map(|step| changes(step, &[("b", step), ("", step)], &[])))).await;
    task.commit(changing(2, [changes("a", &[], &["b", ""])])).await;

    assert_eq!(task.state("a").await, Fields::new());
    assert_eq!(task.state("unused").await, Fields::new());
    for step in &steps[1..] {
        assert_eq!(task.state(step).await, fields(&[("b", step), ("", step)]));
    }
    assert_eq!(task.outbox().await, []);
}

/// 25,000 fields with binary names, one of them empty, are written, read back and mostly removed.
pub async fn pages_hold_every_field(store: &dyn Store) {
    let task = Task::owned(store).await;
    let mut expected: Fields =
        (0..24_997_u32).map(|n| (n.to_le_bytes().into(), n.to_be_bytes().repeat(n as usize % 3))).collect();
    expected.extend([(vec![], vec![7; 5 << 20]), (vec![0], vec![0]), (vec![0xff; 300], b"\r\n".into())]);
    let set = expected.clone().into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    task.commit(changing(1, [StateChanges { set, ..changes(STEP, &[], &[]) }])).await;
    let stored = task.state(STEP).await;
    assert_eq!(stored.len(), 25_000);
    assert!(stored == expected);

    let removed = expected.extract_if(.., |_, value| value.len() != 4).map(|(name, _)| name.into()).collect();
    task.commit(changing(2, [StateChanges { removed, ..changes(STEP, &[], &[]) }])).await;
    assert!(task.state(STEP).await == expected);
}
