//! The conformance suite on both embedded stores, and what is particular to each.

use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{Commit, Lease, StateChanges, Store, Token};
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

fn setting(epoch: u64, value: Bytes) -> Commit {
    let changes = StateChanges { step: "sum".into(), set: vec![("key".into(), value)], removed: vec![] };
    Commit { epoch, state: vec![changes], ..Commit::default() }
}

async fn stored_value(store: &impl Store) -> Bytes {
    store.state(&job(), TASK, "sum", None).await.unwrap().items.remove(0).1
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
    async fn output_is_shared_but_a_small_value_pins_no_buffer() {
        let store = MemoryStore::new();
        let lease = claim(&store, 1).await;
        let buffer = Bytes::from(vec![7; 1 << 20]);
        let commit = Commit { output: Some(buffer.clone()), ..setting(1, buffer.slice(..8)) };
        store.commit(&lease, &commit).await.unwrap();
        drop(commit);
        assert_eq!(store.outbox(&job(), TASK).await.unwrap()[0].1.as_ptr(), buffer.as_ptr());

        store.forget(&lease, 1).await.unwrap();
        assert!(buffer.is_unique());
        assert_eq!(stored_value(&store).await, [7; 8][..]);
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
        assert_eq!(tokio::join!(inbox.next(), deleting).0.unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[cfg(feature = "folder")]
mod folder {
    use std::collections::BTreeMap;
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
            output: Some("out".into()),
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
        assert_eq!(store.inbox(&job(), TASK).await.unwrap().next().await.unwrap()[0].1, batch);
        assert_eq!(store.heartbeat(&job(), "new", HOUR).await.unwrap(), ["new"]);
        assert_eq!(store.renew(&old, HOUR).await.unwrap_err().kind(), ErrorKind::Fenced);
    }

    /// The values are large enough to fill the log several times, and one is larger than all of it.
    #[tokio::test]
    async fn state_is_the_sum_of_its_commits_across_merges_and_reopenings() {
        let (folder, mut dice) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let mut model = BTreeMap::from(["a", "ab"].map(|step| (step, BTreeMap::<Bytes, Bytes>::new())));
        for life in 0..4 {
            let store = FolderStore::open(&folder).await.unwrap();
            let lease = claim(&store, 1).await;
            for (step, fields) in &model {
                assert!(whole_state(&store, step).await == *fields, "step {step} in life {life}");
            }
            for epoch in life * 25 + 1..=life * 25 + 25 {
                let mut commit = Commit { epoch, ..Commit::default() };
                for (step, fields) in &mut model {
                    let mut changes = StateChanges { step: (*step).into(), ..StateChanges::default() };
                    for number in dice.choose_multiple(0..40_u8, 8) {
                        let name = Bytes::from(vec![number]);
                        if dice.u8(..3) == 0 {
                            fields.remove(&name);
                            changes.removed.push(name);
                        } else {
                            let size = if epoch == 40 { 1 << 20 } else { dice.usize(..2) * 200_000 };
                            fields.insert(name.clone(), vec![dice.u8(..); size].into());
                            changes.set.push((name.clone(), fields[&name].clone()));
                        }
                    }
                    commit.state.push(changes);
                }
                store.commit(&lease, &commit).await.unwrap();
                for name in (0..40).map(|number| Bytes::from(vec![number])) {
                    let found = store.field(&job(), TASK, "a", name.clone()).await.unwrap();
                    assert!(found.as_ref() == model["a"].get(&name), "epoch {epoch}");
                }
            }
        }
    }

    async fn whole_state(store: &FolderStore, step: &str) -> BTreeMap<Bytes, Bytes> {
        let (mut fields, mut cursor) = (BTreeMap::new(), None);
        loop {
            let page = store.state(&job(), TASK, step, cursor).await.unwrap();
            fields.extend(page.items);
            cursor = page.cursor;
            if cursor.is_none() {
                return fields;
            }
        }
    }

    #[tokio::test]
    async fn a_refused_call_spoils_none_that_share_its_transaction() {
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
        let database = redb::Database::open(folder.path().join("store.redb")).unwrap();
        let transaction = database.begin_write().unwrap();
        let about = redb::TableDefinition::<&str, u32>::new("redbrook");
        transaction.open_table(about).unwrap().insert("format", 2).unwrap();
        transaction.commit().unwrap();
        drop(database);
        assert_refused(folder.path(), ErrorKind::Invalid, "has format 2").await;
    }

    #[tokio::test]
    async fn a_damaged_file_is_never_a_fresh_start() {
        let folder = used_folder().await;
        let path = folder.path().join("store.redb");
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.windows(15).position(|bytes| bytes == b"a value to find").unwrap()] ^= 1;
        for damaged in [&flipped, &whole[..whole.len() / 2], &whole[..100], b"some notes", b""] {
            fs::write(&path, damaged).unwrap();
            assert_refused(folder.path(), ErrorKind::Damaged, "store.redb is damaged").await;
        }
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
