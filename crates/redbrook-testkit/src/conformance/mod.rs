//! The rules of [`Store`](redbrook_core::store::Store), as scenarios that every store must pass.
//!
//! [`store_conformance!`](crate::store_conformance) runs them all. Each works on a job with a random name, so
//! they may share a server.

pub mod blobs;
pub mod commits;
mod fixture;
pub mod inboxes;
pub mod jobs;
pub mod leases;

/// Makes one `#[tokio::test]` for each scenario of [`conformance`](crate::conformance).
///
/// The expression is evaluated once in each test, and may `.await`. It gives a pair: the store, and a guard,
/// such as a server or a folder, that is dropped after it. For example, in a module of its own:
/// `store_conformance!((MemoryStore::new(), ()));`
#[macro_export]
macro_rules! store_conformance {
    ($make:expr) => {
        $crate::store_conformance! { @tests $make;
            jobs::a_manifest_is_swapped_only_from_the_expected_one
            jobs::one_of_two_racing_manifests_wins
            jobs::heartbeats_list_the_living
            jobs::names_follow_manifests
            jobs::reports_are_replaced_and_run_out
            jobs::bookings_follow_one_another
            jobs::a_task_starts_empty_and_is_made_once
            jobs::a_missing_task_is_damage
            jobs::tasks_and_generations_are_kept_apart
            jobs::deleting_a_job_leaves_nothing_of_it
            leases::a_running_lease_keeps_others_out
            leases::one_of_two_racing_claims_wins
            leases::a_lease_that_ran_out_is_good_until_taken
            leases::renewing_sets_the_time_left
            leases::a_released_task_is_free_at_once
            leases::a_stale_lease_changes_nothing
            commits::a_repeated_commit_changes_nothing
            commits::an_epoch_out_of_turn_is_fenced
            commits::progress_is_replaced
            commits::the_outbox_keeps_output_until_it_is_forgotten
            commits::the_parts_of_an_output_come_back_as_one
            commits::dead_letters_come_back_in_order
            commits::a_page_of_dead_letters_is_bounded_in_bytes
            commits::dead_letters_are_removed_and_replayed_by_id
            blobs::blobs_are_added_read_and_removed
            blobs::the_list_of_blobs_is_in_order_and_as_of_its_head
            blobs::a_page_of_blobs_is_bounded_in_bytes_and_in_number
            blobs::a_commit_adds_and_removes_thousands_of_blobs
            inboxes::a_read_is_bounded_in_bytes
            inboxes::slices_that_are_handed_on_outlive_what_they_were_cut_from
            inboxes::batches_arrive_whole_and_in_order
            inboxes::a_batch_must_follow_the_kept_marker
            inboxes::each_producer_has_its_own_room
            inboxes::a_post_wakes_a_waiting_reader
            inboxes::a_new_reader_starts_at_the_oldest_unconsumed_batch
            inboxes::a_batch_consumed_twice_gives_room_once
            inboxes::an_emptied_inbox_keeps_its_markers_and_reuses_no_id
        }
    };
    (@tests $make:expr; $($topic:ident::$scenario:ident)*) => {$(
        #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $scenario() {
            let (store, _guard) = $make;
            $crate::conformance::$topic::$scenario(&store).await;
            drop(store);
        }
    )*};
}
