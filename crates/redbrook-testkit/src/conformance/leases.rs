//! Who owns a task, and what becomes of those who no longer do.

use redbrook_core::ErrorKind::Fenced;
use redbrook_core::store::{Commit, Store};

use super::fixture::*;

/// Only the owner can acquire a leased task, as it does when a reply is lost.
pub async fn a_running_lease_keeps_others_out(store: &dyn Store) {
    let owner = Task::owned(store).await;
    assert!(owner.head().await.leased);
    assert!(!owner.rival().acquire(LONG).await);
    assert!(owner.acquire(LONG).await);
    owner.commit(busy_commit(1, "mine")).await;
}

/// Of two workers that claim a free task at once, exactly one gets it.
pub async fn one_of_two_racing_claims_wins(store: &dyn Store) {
    let left = Task::create(store, &new_job(), TASK).await;
    let right = left.rival();
    let (left_won, right_won) = tokio::join!(left.acquire(LONG), right.acquire(LONG));
    assert_ne!(left_won, right_won);
    let winner = if left_won { left } else { right };
    winner.commit(busy_commit(1, "won")).await;
}

/// A slow worker loses nothing until another takes over, and the other inherits all that it committed.
pub async fn a_lease_that_ran_out_is_good_until_taken(store: &dyn Store) {
    let slow = Task::create(store, &new_job(), TASK).await;
    assert!(slow.acquire(SHORT).await);
    slow.lease_runs_out().await;
    slow.commit(busy_commit(1, "late")).await;
    slow.commit(busy_commit(2, "later")).await;
    store.forget(&slow.lease, 1).await.unwrap();
    store.renew(&slow.lease, SHORT).await.unwrap();
    slow.lease_runs_out().await;

    let heir = slow.rival();
    assert!(heir.acquire(LONG).await);
    assert_eq!(heir.outbox().await, [(2, "later".into())]);
    assert_fails(store.commit(&slow.lease, &busy_commit(3, "too late")).await, Fenced);
    heir.commit(busy_commit(3, "inherited")).await;
}

/// A renewal counts from now, whether that makes the lease longer or shorter.
pub async fn renewing_sets_the_time_left(store: &dyn Store) {
    let renewed = Task::create(store, &new_job(), TASK).await;
    assert!(renewed.acquire(SHORT).await);
    store.renew(&renewed.lease, LONG).await.unwrap();

    let shortened = Task::owned(store).await;
    store.renew(&shortened.lease, SHORT).await.unwrap();
    shortened.lease_runs_out().await;

    assert!(renewed.head().await.leased);
    assert!(!renewed.rival().acquire(LONG).await);
}

/// Releasing frees a task, and a repeat does not free it from its next owner.
pub async fn a_released_task_is_free_at_once(store: &dyn Store) {
    let owner = Task::owned(store).await;
    for _ in 0..2 {
        store.release(&owner.lease).await.unwrap();
        assert!(!owner.head().await.leased);
    }
    let heir = owner.rival();
    assert!(heir.acquire(LONG).await);
    store.release(&owner.lease).await.unwrap();
    assert!(!owner.acquire(LONG).await);
    heir.commit(busy_commit(1, "inherited")).await;
}

/// A former owner is fenced even when it repeats its last commit, and so is one who never owned the task.
pub async fn a_stale_lease_changes_nothing(store: &dyn Store) {
    let zombie = Task::create(store, &new_job(), TASK).await;
    assert_fails(store.commit(&zombie.lease, &busy_commit(1, "unclaimed")).await, Fenced);
    assert_fails(store.renew(&zombie.lease, LONG).await, Fenced);
    zombie.fill().await;
    store.renew(&zombie.lease, SHORT).await.unwrap();
    zombie.lease_runs_out().await;
    let heir = zombie.rival();
    assert!(heir.acquire(LONG).await);
    let before = heir.contents().await;

    let next = Commit { consumed: consumed(&zombie.waiting(1).await), ..busy_commit(2, "zombie") };
    assert_fails(store.commit(&zombie.lease, &next).await, Fenced);
    assert_fails(store.commit(&zombie.lease, &busy_commit(1, "filled")).await, Fenced);
    assert_fails(store.forget(&zombie.lease, 1).await, Fenced);
    assert_fails(store.renew(&zombie.lease, SHORT).await, Fenced);
    assert_eq!(heir.contents().await, before);
}
