//! Manifests, workers, and the making and deleting of tasks.

use std::time::Duration;

use redbrook_core::ErrorKind::Damaged;
use redbrook_core::store::{Lease, Posted, Store, Token};
use redbrook_core::{JobId, TaskId};

use super::fixture::*;
use crate::eventually;

/// A swap says whether the manifest is now the new one, so a repeat succeeds. An empty manifest is still one.
pub async fn a_manifest_is_swapped_only_from_the_expected_one(store: &dyn Store) {
    let name = new_job().name;
    let [one, two, empty] = [&b"one"[..], b"\xff\0two", b""].map(Some);
    assert_eq!(store.manifest(&name).await.unwrap(), None);
    for (expected, new, stored) in [
        (one, two, None),
        (empty, two, None),
        (None, one, one),
        (None, one, one),
        (None, two, one),
        (two, None, one),
        (one, two, two),
        (one, two, two),
        (two, empty, empty),
        (None, one, empty),
        (empty, None, None),
        (empty, None, None),
    ] {
        let swapped = store.swap_manifest(&name, expected.map(Into::into), new.map(Into::into)).await;
        assert_eq!(swapped, Ok(stored == new), "from {expected:?} to {new:?}");
        assert_eq!(store.manifest(&name).await.unwrap().as_deref(), stored);
        assert_eq!(store.manifest(&format!("{name}.2")).await.unwrap(), None);
    }
}

/// Two workers that start one job at once agree on its manifest.
pub async fn one_of_two_racing_manifests_wins(store: &dyn Store) {
    let name = new_job().name;
    let swap = async |new: &'static str| store.swap_manifest(&name, None, Some(new.into())).await.unwrap();
    let (left, right) = tokio::join!(swap("left"), swap("right"));
    assert_ne!(left, right);
    assert_eq!(store.manifest(&name).await.unwrap().unwrap(), if left { "left" } else { "right" });
}

async fn beat(store: &dyn Store, job: &JobId, worker: &str, ttl: Duration) -> Vec<String> {
    let mut alive = store.heartbeat(job, worker, ttl).await.unwrap();
    alive.sort();
    alive
}

/// A worker is listed once, for one generation of one job, until it leaves or its time runs out.
pub async fn heartbeats_list_the_living(store: &dyn Store) {
    let job = new_job();
    assert_eq!(beat(store, &job, "a", LONG).await, ["a"]);
    assert_eq!(beat(store, &job, "b", LONG).await, ["a", "b"]);
    assert_eq!(beat(store, &job, "b", LONG).await, ["a", "b"]);
    assert_eq!(beat(store, &job, "stranger", Duration::ZERO).await, ["a", "b"]);
    assert_eq!(beat(store, &JobId { generation: !job.generation, ..job.clone() }, "c", LONG).await, ["c"]);

    beat(store, &job, "b", SHORT).await;
    eventually("a silent worker to drop out", async || beat(store, &job, "a", LONG).await == ["a"]).await;
    assert!(beat(store, &job, "a", Duration::ZERO).await.is_empty());
}

/// Making a task that exists leaves it, and its lease, as they are.
pub async fn a_task_starts_empty_and_is_made_once(store: &dyn Store) {
    let job = new_job();
    let task = Task::create(store, &job, TASK).await;
    assert_eq!(task.contents().await, Contents::default());

    task.fill().await;
    let before = task.contents().await;
    store.create_task(&job, TASK).await.unwrap();
    assert_eq!(task.contents().await, before);
    task.commit(busy_commit(2, "next")).await;
}

async fn assert_missing(store: &dyn Store, lease: &Lease) {
    let (job, task) = (&lease.job, lease.task);
    assert_fails(store.acquire(lease, LONG).await, Damaged);
    assert_fails(store.renew(lease, LONG).await, Damaged);
    assert_fails(store.commit(lease, &busy_commit(1, "lost")).await, Damaged);
    assert_fails(store.forget(lease, 1).await, Damaged);
    assert_fails(store.release(lease).await, Damaged);
    assert_fails(store.post(job, task, &batch(PRODUCER, 1, "lost"), ROOMY).await, Damaged);
    assert_fails(store.inbox(job, task).await.map(drop), Damaged);
    assert_fails(store.outbox(job, task).await, Damaged);
    assert_fails(store.list_blobs(job, task).await, Damaged);
    assert_fails(store.read_blobs(job, task, &["a".into()]).await, Damaged);
    assert_fails(store.dead_letters(job, task, Default::default()).await, Damaged);
    assert_fails(store.head(job, task).await, Damaged);
}

/// Also shows that the task has no marker and no batch.
async fn assert_starts_afresh(store: &dyn Store, job: &JobId, task: TaskId) {
    let task = Task::create(store, job, task).await;
    assert_eq!(task.contents().await, Contents::default());
    let first = batch(PRODUCER, 1, "fresh");
    assert_eq!(task.post(&first, 1).await, Posted::Taken);
    assert_eq!(task.waiting(1).await[0].1, first);
}

/// Every call on a task that does not exist fails, and makes nothing.
pub async fn a_missing_task_is_damage(store: &dyn Store) {
    let lease = Lease { job: new_job(), task: TASK, token: Token(1) };
    assert_missing(store, &lease).await;
    assert_starts_afresh(store, &lease.job, TASK).await;
}

/// Nothing of a task shows in another task, in another generation of its job, or in another job.
pub async fn tasks_and_generations_are_kept_apart(store: &dyn Store) {
    let job = new_job();
    let task = Task::create(store, &job, TASK).await;
    task.fill().await;
    let before = task.contents().await;

    assert_starts_afresh(store, &job, OTHER_TASK).await;
    assert_starts_afresh(store, &JobId { generation: job.generation ^ 1, ..job.clone() }, TASK).await;
    assert_starts_afresh(store, &JobId { name: format!("{}.2", job.name).into(), ..job }, TASK).await;
    assert_eq!(task.contents().await, before);
}

/// Deleting takes a generation's tasks and workers, passes over what is missing, and touches nothing else.
pub async fn deleting_a_job_leaves_nothing_of_it(store: &dyn Store) {
    let job = new_job();
    let next_generation = JobId { generation: job.generation ^ 1, ..job.clone() };
    let doomed = [Task::create(store, &job, TASK).await, Task::create(store, &job, OTHER_TASK).await];
    let survivor = Task::create(store, &next_generation, TASK).await;
    for task in doomed.iter().chain([&survivor]) {
        task.fill().await;
        beat(store, &task.lease.job, "old", LONG).await;
    }
    assert!(store.swap_manifest(&job.name, None, Some("kept".into())).await.unwrap());
    let before = survivor.contents().await;

    for _ in 0..2 {
        store.delete_job(&job, &[TASK, PRODUCER, OTHER_TASK]).await.unwrap();
    }
    for task in &doomed {
        assert_missing(store, &task.lease).await;
        assert_starts_afresh(store, &job, task.lease.task).await;
    }
    assert_eq!(beat(store, &job, "new", LONG).await, ["new"]);
    assert_eq!(beat(store, &next_generation, "new", LONG).await, ["new", "old"]);
    assert_eq!(survivor.contents().await, before);
    assert_eq!(store.manifest(&job.name).await.unwrap().unwrap(), "kept");
}

/// A step's time is given out once, and other steps and jobs have their own.
pub async fn bookings_follow_one_another(store: &dyn Store) {
    let job = new_job();
    assert!(store.book(&job, "a", LONG).await.unwrap().is_zero());
    for earlier in 1..=2 {
        let wait = store.book(&job, "a", LONG).await.unwrap();
        assert!(LONG * earlier - LONG / 2 < wait && wait <= LONG * earlier, "{wait:?}");
    }
    assert!(store.book(&job, "b", LONG).await.unwrap().is_zero());
    assert!(store.book(&new_job(), "a", LONG).await.unwrap().is_zero());
}

/// A name is listed from its manifest's making to its removal.
pub async fn names_follow_manifests(store: &dyn Store) {
    let name = new_job().name.to_string();
    store.swap_manifest(&name, None, Some("plan".into())).await.unwrap();
    assert!(store.names().await.unwrap().contains(&name));
    store.swap_manifest(&name, Some("plan".into()), None).await.unwrap();
    assert!(!store.names().await.unwrap().contains(&name));
}

/// A report stays under its own topic until it is replaced, is taken off, or runs out.
pub async fn reports_are_replaced_and_run_out(store: &dyn Store) {
    let topic = format!("of:{}", new_job().name);
    for (name, text, ttl) in
        [("a", "old", LONG), ("a", "1:new\0", LONG), ("b", "brief", SHORT), ("c", "", LONG)]
    {
        store.put_report(&topic, name, text.into(), ttl).await.unwrap();
    }
    store.put_report(&topic, "c", "".into(), Duration::ZERO).await.unwrap();
    let left = [("a".to_owned(), bytes::Bytes::from("1:new\0"))];
    eventually("the brief report to run out", async || store.reports(&topic).await.unwrap() == left).await;
    assert!(store.reports(&format!("{topic}2")).await.unwrap().is_empty());
}
