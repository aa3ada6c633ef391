//! Rust jobs that release 8e9ce44 left behind go on. The fixtures' README says what they hold.

mod jobs;

use std::path::PathBuf;
use std::process::Command;

use redbrook_flow::{FolderStore, Items, MemoryStore, Outcome, Savepoints};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use self::jobs::{JOBS, Ledger, ORDERS, Results, World, order};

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

    async fn store(&self, name: &str) -> FolderStore {
        FolderStore::open(self.path(name)).await.unwrap()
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
