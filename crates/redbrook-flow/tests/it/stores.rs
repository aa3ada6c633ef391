//! The conformance suite on both embedded stores, and what is particular to each.

use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{Blob, Commit, Coordination, Lease, Store, TaskLog, Token};
use redbrook_core::{ErrorKind, JobId, TaskId};

const TASK: TaskId = TaskId { stage: 0, index: 0 };
const HOUR: Duration = Duration::from_secs(3600);

fn job() -> JobId {
    JobId { name: "orders".into(), generation: 7 }
}

async fn claim(store: &impl Store, token: u64) -> Lease {
    let lease = Lease { job: job(), task: TASK, token: Token(token) };
    store.create_task(&lease.job, TASK).await.unwrap();
    assert!(store.acquire(&lease, HOUR).await.unwrap());
    lease
}

/// Replaces the blob of the epoch before.
fn setting(epoch: u64, bytes: Bytes) -> Commit {
    let (added, removed) = (vec![Blob { name: epoch.to_string(), bytes }], vec![(epoch - 1).to_string()]);
    Commit { epoch, added, removed, ..Commit::default() }
}

async fn stored_value(store: &impl Store) -> Bytes {
    let (_, names) = store.list_blobs(&job(), TASK).await.unwrap();
    assert_eq!(names.len(), 1);
    store.read_blobs(&job(), TASK, &names).await.unwrap().remove(0).unwrap()
}

mod memory {
    use redbrook_flow::MemoryStore;

    use super::*;

    redbrook_testkit::store_conformance!((MemoryStore::new(), ()));

    #[tokio::test(start_paused = true)]
    async fn clones_share_leases_that_follow_paused_time() {
        let store = MemoryStore::new();
        claim(&store.clone(), 1).await;
        tokio::time::advance(HOUR - Duration::from_millis(1)).await;
        assert!(store.head(&job(), TASK).await.unwrap().leased);
        tokio::time::advance(Duration::from_millis(1)).await;
        assert!(!store.head(&job(), TASK).await.unwrap().leased);
    }

    #[tokio::test]
    async fn payloads_are_shared_until_they_are_removed() {
        let store = MemoryStore::new();
        let lease = claim(&store, 1).await;
        let buffer = Bytes::from(vec![7; 1 << 20]);
        store
            .commit(&lease, &Commit { output: vec![buffer.clone()], ..setting(1, buffer.clone()) })
            .await
            .unwrap();
        assert_eq!(store.outbox(&job(), TASK).await.unwrap()[0].1.as_ptr(), buffer.as_ptr());
        assert_eq!(stored_value(&store).await.as_ptr(), buffer.as_ptr());

        store.forget(&lease, 1).await.unwrap();
        store.commit(&lease, &setting(2, "another".into())).await.unwrap();
        assert!(buffer.is_unique());
    }

    #[tokio::test]
    async fn only_the_first_dead_letters_are_kept() {
        let store = MemoryStore::new();
        let lease = claim(&store, 1).await;
        let letters: Vec<Bytes> = (0..18_000).map(|n| format!(r#"{{"n":{n}}}"#).into()).collect();
        for (epoch, batch) in (1..).zip(letters.chunks(6_000)) {
            let commit = Commit { epoch, dead_letters: batch.to_vec(), ..Commit::default() };
            store.commit(&lease, &commit).await.unwrap();
        }
        let (mut kept, mut from) = (Vec::new(), Default::default());
        while let page @ [.., (last, _)] = &store.dead_letters(&job(), TASK, from).await.unwrap()[..] {
            kept.extend(page.iter().map(|(_, letter)| letter.clone()));
            from = last.next();
        }
        assert!(kept == letters[..10_000]);
    }

    #[tokio::test(start_paused = true)]
    async fn deleting_a_job_ends_the_wait_of_its_readers() {
        let store = MemoryStore::new();
        claim(&store, 1).await;
        let mut inbox = store.inbox(&job(), TASK).await.unwrap();
        let deleting = async {
            tokio::time::sleep(HOUR).await;
            store.delete_job(&job(), &[TASK]).await.unwrap();
        };
        assert_eq!(tokio::join!(inbox.next(1), deleting).0.unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[cfg(feature = "folder")]
mod folder {
    use std::fs;
    use std::path::Path;

    use redbrook_core::Marker;
    use redbrook_core::store::{Batch, Head, Posted};
    use redbrook_flow::FolderStore;
    use tempfile::{TempDir, tempdir};

    use super::*;

    redbrook_testkit::store_conformance!({
        let folder = tempdir().unwrap();
        (FolderStore::open(&folder).await.unwrap(), folder)
    });

    async fn used_folder() -> TempDir {
        let folder = tempdir().unwrap();
        let store = FolderStore::open(&folder).await.unwrap();
        store.commit(&claim(&store, 1).await, &setting(1, "a value to find".into())).await.unwrap();
        folder
    }

    async fn assert_refused(folder: &Path, kind: ErrorKind, words: &str) {
        let error = FolderStore::open(folder).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        let message = error.to_string();
        assert!(message.contains(words) && message.contains(folder.to_str().unwrap()), "{message}");
    }

    #[tokio::test]
    async fn reopening_keeps_everything_but_leases_and_workers() {
        let parent = tempdir().unwrap();
        let folder = parent.path().join("not/made/yet");
        let marker = Marker { epoch: 1, nonce: 9 };
        let batch = Batch { producer: TASK, previous: Marker::NONE, marker, payload: "rows".into() };
        let store = FolderStore::open(&folder).await.unwrap();
        let old = claim(&store, 1).await;
        let commit = Commit {
            progress: "here".into(),
            output: vec!["out".into()],
            dead_letters: vec!["{}".into()],
            ..setting(1, "5".into())
        };
        store.commit(&old, &commit).await.unwrap();
        store.post(&job(), TASK, &batch, 1).await.unwrap();
        store.swap_manifest("orders", None, Some("plan".into())).await.unwrap();
        store.heartbeat(&job(), "old", HOUR).await.unwrap();
        drop(store);

        let store = FolderStore::open(&folder).await.unwrap();
        let head =
            Head { epoch: 1, progress: "here".into(), leased: false, outbox: 1, inbox: 1, dead_letters: 1 };
        assert_eq!(store.head(&job(), TASK).await.unwrap(), head);
        assert_eq!(store.manifest("orders").await.unwrap().unwrap(), "plan");
        assert_eq!(stored_value(&store).await, "5");
        assert_eq!(store.outbox(&job(), TASK).await.unwrap(), [(1, "out".into())]);
        assert_eq!(store.dead_letters(&job(), TASK, Default::default()).await.unwrap()[0].1, "{}");
        assert_eq!(store.post(&job(), TASK, &batch, 1).await.unwrap(), Posted::Holds(marker));
        assert_eq!(store.inbox(&job(), TASK).await.unwrap().next(1).await.unwrap()[0].1, batch);
        assert_eq!(store.heartbeat(&job(), "new", HOUR).await.unwrap(), ["new"]);
        assert_eq!(store.renew(&old, HOUR).await.unwrap_err().kind(), ErrorKind::Fenced);
    }

    fn size_of(folder: &Path) -> usize {
        // The store may delete a segment meanwhile.
        let sizes = fs::read_dir(folder).unwrap().filter_map(|entry| entry.unwrap().metadata().ok());
        sizes.map(|metadata| metadata.len() as usize).sum()
    }

    #[tokio::test]
    async fn rows_that_pass_from_task_to_task_are_written_once() {
        let folder = tempdir().unwrap();
        let store = FolderStore::open(&folder).await.unwrap();
        let (lease, rows) = (claim(&store, 1).await, Bytes::from_iter((0..250).cycle().take(1 << 20)));
        let before = size_of(folder.path());
        let commit = Commit { epoch: 1, output: vec!["head".into(), rows.clone()], ..Commit::default() };
        store.commit(&lease, &commit).await.unwrap();
        let marker = Marker { epoch: 1, nonce: 9 };
        let batch = Batch { producer: TASK, previous: Marker::NONE, marker, payload: rows.clone() };
        store.post(&job(), TASK, &batch, 1).await.unwrap();
        store.forget(&lease, 1).await.unwrap();
        // The reader then gets them from the disk.
        drop(store);

        let store = FolderStore::open(&folder).await.unwrap();
        let (_, batch) = store.inbox(&job(), TASK).await.unwrap().next(1).await.unwrap().remove(0);
        let commit = Commit { epoch: 2, output: vec![batch.payload.slice(5..)], ..Commit::default() };
        store.commit(&claim(&store, 2).await, &commit).await.unwrap();
        assert!(store.outbox(&job(), TASK).await.unwrap() == [(2, rows.slice(5..))]);
        assert!(size_of(folder.path()) - before < rows.len() + 1_000);
    }

    #[tokio::test]
    async fn the_folder_shrinks_while_it_is_open_and_when_it_is_closed() {
        let folder = tempdir().unwrap();
        let store = FolderStore::open(&folder).await.unwrap();
        let (lease, empty) = (claim(&store, 1).await, size_of(folder.path()));
        for (epoch, size) in (1..).zip([1 << 20, 1 << 20, 1 << 20, 10]) {
            store.commit(&lease, &setting(epoch, vec![7; size].into())).await.unwrap();
        }
        redbrook_testkit::eventually("it to shrink", async || size_of(folder.path()) < empty + 1_000).await;
        assert_eq!(stored_value(&store).await, [7; 10][..]);

        store.commit(&lease, &setting(5, vec![7; 1 << 20].into())).await.unwrap();
        store.delete_job(&job(), &[TASK]).await.unwrap();
        drop(store);
        assert!(size_of(folder.path()) <= empty);
    }

    #[tokio::test]
    async fn a_refused_call_spoils_none_that_share_its_sync() {
        let folder = tempdir().unwrap();
        let store = FolderStore::open(&folder).await.unwrap();
        let owner = claim(&store, 1).await;
        let zombie = Lease { token: Token(2), ..owner.clone() };
        let commits = Vec::from_iter((1..=20).map(|epoch| setting(epoch, epoch.to_string().into())));
        let calls =
            commits.iter().flat_map(|commit| [store.commit(&zombie, commit), store.commit(&owner, commit)]);
        for pair in futures_util::future::join_all(calls).await.chunks(2) {
            assert_eq!((pair[0].as_ref().unwrap_err().kind(), &pair[1]), (ErrorKind::Fenced, &Ok(())));
        }
        drop(store);
        assert_eq!(stored_value(&FolderStore::open(&folder).await.unwrap()).await, "20");
    }

    #[tokio::test]
    async fn a_call_that_is_not_polled_holds_up_no_other() {
        let folder = tempdir().unwrap();
        let store = FolderStore::open(&folder).await.unwrap();
        let lease = claim(&store, 1).await;
        let commit = setting(1, "5".into());
        let mut parked = store.commit(&lease, &commit);
        _ = futures_util::FutureExt::now_or_never(&mut parked);
        let value = tokio::time::timeout(Duration::from_secs(60), stored_value(&store)).await;
        assert_eq!(value.unwrap(), "5");
    }

    #[tokio::test]
    async fn a_second_opener_is_refused_until_the_last_clone_is_gone() {
        let folder = used_folder().await;
        let clone = FolderStore::open(&folder).await.unwrap().clone();
        assert_refused(folder.path(), ErrorKind::Failed, "one process at a time").await;
        drop(clone);
        assert_eq!(stored_value(&FolderStore::open(&folder).await.unwrap()).await, "a value to find");
    }

    #[tokio::test]
    async fn a_newer_format_is_refused_by_name() {
        let folder = used_folder().await;
        fs::write(folder.path().join("store.head"), "redbrook store 3 and whatever that has\n").unwrap();
        assert_refused(folder.path(), ErrorKind::Invalid, "has format 3").await;
    }

    /// It is all that a release of format 1 looks at, and without it that would start afresh.
    #[tokio::test]
    async fn the_file_of_format_1_says_that_the_format_is_newer() {
        use redb::{ReadableDatabase, ReadableTable};

        let folder = used_folder().await;
        let path = folder.path().join("store.redb");
        for _ in ["as made", "as made again"] {
            let about = redb::TableDefinition::<&str, u32>::new("redbrook");
            let database = redb::ReadOnlyDatabase::open(&path).unwrap();
            let about = database.begin_read().unwrap().open_table(about).unwrap();
            assert_eq!(about.get("format").unwrap().unwrap().value(), 2);
            fs::remove_file(&path).unwrap();
            assert_eq!(stored_value(&FolderStore::open(&folder).await.unwrap()).await, "a value to find");
        }
    }

    #[tokio::test]
    async fn a_damaged_file_is_never_a_fresh_start() {
        let folder = used_folder().await;
        for name in ["store.head", "store-00000001.segment"] {
            let (path, words) = (folder.path().join(name), format!("{name} is damaged"));
            let whole = fs::read(&path).unwrap();
            let mut flipped = whole.clone();
            flipped[whole.len() / 2] ^= 1;
            for damaged in [&flipped, &whole[..whole.len() - 1], b"some notes", b""] {
                fs::write(&path, damaged).unwrap();
                assert_refused(folder.path(), ErrorKind::Damaged, &words).await;
            }
            fs::remove_file(&path).unwrap();
            assert_refused(folder.path(), ErrorKind::Damaged, &words).await;
            fs::write(&path, whole).unwrap();
        }
        assert_eq!(stored_value(&FolderStore::open(&folder).await.unwrap()).await, "a value to find");
    }

    #[tokio::test]
    async fn a_file_is_not_a_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_refused(file.path(), ErrorKind::Failed, "needs a folder").await;
    }

    /// Each of these tests runs again in a child process, where it finds the folder in its environment.
    #[cfg(unix)]
    mod processes {
        use tokio::process::Command;

        use super::*;

        const CHILD_FOLDER: &str = "REDBROOK_TEST_CHILD_FOLDER";

        fn this_test_as_child(shell_setup: &str, folder: &Path) -> Command {
            let mut command = Command::new("sh");
            command.args(["-c", &format!(r#"{shell_setup} exec "$@""#), "sh"]);
            command.arg(std::env::current_exe().unwrap());
            command.args(["--exact", std::thread::current().name().unwrap()]);
            command.env(CHILD_FOLDER, folder).stdout(std::process::Stdio::piped()).kill_on_drop(true);
            command
        }

        #[tokio::test]
        async fn a_killed_process_is_taken_over_at_once() {
            if let Some(folder) = std::env::var_os(CHILD_FOLDER) {
                let store = FolderStore::open(&folder).await.unwrap();
                let lease = claim(&store, 1).await;
                for epoch in 1..100_000 {
                    store.commit(&lease, &setting(epoch, epoch.to_string().into())).await.unwrap();
                    if epoch == 20 {
                        fs::write(Path::new(&folder).join("twenty"), "").unwrap();
                    }
                }
                return;
            }
            let folder = tempdir().unwrap();
            let mut child = this_test_as_child("", folder.path()).spawn().unwrap();
            redbrook_testkit::eventually("20 commits", async || folder.path().join("twenty").exists()).await;
            assert_refused(folder.path(), ErrorKind::Failed, "one process at a time").await;
            child.kill().await.unwrap();

            let store = FolderStore::open(&folder).await.unwrap();
            claim(&store, 2).await;
            let epoch = store.head(&job(), TASK).await.unwrap().epoch;
            assert!(epoch >= 20);
            assert_eq!(stored_value(&store).await, epoch.to_string());
        }

        #[tokio::test]
        async fn a_full_disk_refuses_a_commit_whole_and_the_store_goes_on() {
            if let Some(folder) = std::env::var_os(CHILD_FOLDER) {
                let store = FolderStore::open(&folder).await.unwrap();
                let lease = claim(&store, 2).await;
                let error = store.commit(&lease, &setting(2, vec![0; 32 << 20].into())).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Unavailable);
                assert!(error.to_string().contains("the disk is full"), "{error}");
                assert_refused(folder.as_ref(), ErrorKind::Failed, "one process at a time").await;
                assert_eq!(stored_value(&store).await, "a value to find");
                return store.commit(&lease, &setting(2, "fits".into())).await.unwrap();
            }
            // A limit on the size of files stands in for the disk: 8 or 16 MiB, by the shell's block size.
            let folder = used_folder().await;
            let child = this_test_as_child("trap '' XFSZ; ulimit -f 16384;", folder.path()).output().await;
            let child = child.unwrap();
            assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
            assert_eq!(stored_value(&FolderStore::open(&folder).await.unwrap()).await, "fits");
        }
    }
}
