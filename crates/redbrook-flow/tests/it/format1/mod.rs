//! Rust jobs that release 8e9ce44 left behind go on. The fixtures' README says what they hold.

mod faults;
mod jobs;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use redbrook_core::ErrorKind;
use redbrook_core::store::Coordination;
use redbrook_flow::{FolderStore, Items, MemoryStore, Outcome, Savepoints, StoredJob};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use self::jobs::{JOBS, Ledger, ORDERS, Results, World, order, shop};

struct Fixture {
    name: &'static str,
    folder: TempDir,
}

impl Fixture {
    fn of(name: &'static str) -> Self {
        let (archive, folder) = (
            format!("{}/tests/fixtures/1/{name}.tar.gz", env!("CARGO_MANIFEST_DIR")),
            TempDir::new().unwrap(),
        );
        assert!(
            Command::new("tar").args(["-xzf", &archive]).current_dir(&folder).status().unwrap().success()
        );
        Self { name, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// A call that a crash has cut off may have the folder for a moment longer.
    async fn store(&self, name: &str) -> FolderStore {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            match FolderStore::open(self.path(name)).await {
                Err(error) if error.to_string().contains("in use") && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                opened => return opened.unwrap(),
            }
        }
    }

    fn after_the_kill(&self) -> World {
        world_with(self.json("ledger.json"))
    }

    fn at_the_savepoint(&self) -> World {
        world_with(Ledger { rows: self.json("savepoint-rows.json"), ..Ledger::default() })
    }

    #[track_caller]
    fn assert_rows(&self, results: &Results, when: &str) {
        let (name, expected) = (self.name, self.json::<Results>("expected.json"));
        let wrong = results.rows.iter().zip(&expected.rows).find(|(got, expected)| got != expected);
        assert_eq!((wrong, results.rows.len()), (None, expected.rows.len()), "{name}, {when}");
        assert_eq!(results.exposed, expected.exposed, "{name}, {when}");
    }

    #[track_caller]
    fn assert_all(&self, results: &Results, when: &str) {
        self.assert_rows(results, when);
        let expected = self.json::<Results>("expected.json").dead_letters;
        assert_eq!(results.dead_letters, expected, "{}, {when}", self.name);
    }
}

fn world_with(ledger: Ledger) -> World {
    World::new(Items::new((0..ORDERS).map(order)), ledger)
}

#[tokio::test]
async fn killed_jobs_go_on() {
    for fixture in JOBS.map(Fixture::of) {
        let (name, world, store) = (fixture.name, fixture.after_the_kill(), fixture.store("killed").await);
        world.job(name).run(store.clone()).await.unwrap();
        fixture.assert_all(&world.results(store, name).await, "after the kill");
    }
}

#[tokio::test]
async fn savepoints_in_a_store_are_listed_and_restored() {
    for fixture in JOBS.map(Fixture::of) {
        let (name, world, store) = (fixture.name, fixture.at_the_savepoint(), fixture.store("killed").await);
        let listed = Savepoints::of(store.clone(), name).unwrap().list().await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|savepoint| &savepoint.name)), ["early"]);
        world.job(name).restore("early").run(store.clone()).await.unwrap();
        fixture.assert_rows(&world.results(store, name).await, "from the savepoint");
    }
}

#[tokio::test]
async fn savepoints_in_files_are_restored() {
    for fixture in JOBS.map(Fixture::of) {
        let (name, world, store) = (fixture.name, fixture.at_the_savepoint(), MemoryStore::new());
        world.job(name).restore_file(fixture.path("savepoint")).run(store.clone()).await.unwrap();
        fixture.assert_rows(&world.results(store, name).await, "from the file");
    }
}

#[tokio::test]
async fn a_finished_job_stays_finished_and_its_table_can_be_read() {
    let fixture = Fixture::of("tables");
    let (world, store) = (world_with(Ledger::default()), fixture.store("finished").await);
    let expected = Results { rows: Vec::new(), ..fixture.json("expected.json") };
    assert_eq!(world.results(store.clone(), "tables").await, expected);
    let summary = world.job("tables").run(store.clone()).await.unwrap();
    assert_eq!(summary.outcome, Outcome::AlreadyFinished);
    assert_eq!(world.results(store, "tables").await, expected);
}

async fn format_of(store: &FolderStore, job: &str) -> u64 {
    let manifest = store.manifest(job).await.unwrap().unwrap();
    serde_json::from_slice::<serde_json::Value>(&manifest).unwrap()["format"].as_u64().unwrap()
}

#[tokio::test]
async fn an_edited_job_is_refused_until_it_is_upgraded_and_may_then_have_other_partitions() {
    for fixture in ["sessions", "joins", "crowd", "tables"].map(Fixture::of) {
        let (name, world, store) = (fixture.name, fixture.after_the_kill(), fixture.store("killed").await);
        for edited in [world.job(name).version("2"), world.job(name).partitions(3)] {
            let error = edited.run(store.clone()).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("--upgrade"), "{error}");
        }
        assert_eq!(format_of(&store, name).await, 1);
        world.job(name).partitions(3).upgrade(true).run(store.clone()).await.unwrap();
        assert_eq!(format_of(&store, name).await, 2);
        fixture.assert_all(&world.results(store, name).await, "in three partitions");
    }
}

#[tokio::test]
async fn a_job_can_be_looked_at_before_it_is_migrated() {
    let fixture = Fixture::of("sessions");
    let store = fixture.store("killed").await;
    let stored = StoredJob::open(store.clone(), "sessions").await.unwrap();
    let status = stored.status().await.unwrap();
    assert!(status.total.read > 100 && status.tasks.iter().all(|task| task.state_fields > 0), "{status:?}");

    let entries = stored.state("window-2", &shop(0)).await.unwrap();
    assert!(entries[0].value["records"].as_u64().unwrap() > 10, "{entries:?}");
    let fates = fixture.after_the_kill().job("sessions").preview_upgrade(store.clone()).await.unwrap();
    assert!(fates.len() == 6 && fates.iter().all(|it| it.fate == redbrook_flow::Fate::Kept), "{fates:?}");
    assert_eq!(format_of(&store, "sessions").await, 1);
}

/// It owes its sink nothing, as a job must for a savepoint, and has records that wait and records in flight.
#[tokio::test]
async fn a_job_can_be_copied_before_it_is_migrated() {
    let fixture = Fixture::of("waiting");
    let store = fixture.store("killed").await;
    let savepoints = Savepoints::of(store.clone(), "waiting").unwrap();
    savepoints.take("later").await.unwrap();
    savepoints.export(fixture.path("later")).await.unwrap();
    assert_eq!(format_of(&store, "waiting").await, 1);

    let (world, elsewhere) = (fixture.after_the_kill(), MemoryStore::new());
    world.job("waiting").restore_file(fixture.path("later")).run(elsewhere.clone()).await.unwrap();
    fixture.assert_all(&world.results(elsewhere, "waiting").await, "from the file");
    let world = fixture.after_the_kill();
    world.job("waiting").restore("later").run(store.clone()).await.unwrap();
    fixture.assert_all(&world.results(store, "waiting").await, "from the store");
}
