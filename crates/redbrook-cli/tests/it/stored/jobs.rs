use std::collections::BTreeSet;

use serde_json::Value;

use super::{Fixture, Results, keys};

const KILLED: [&str; 3] = ["windows", "joins", "steps"];
const STORES: [&str; 2] = ["redis", "folder"];

fn killed_jobs_go_on(store: &'static str) {
    for fixture in KILLED.map(|job| Fixture::of(job, store)) {
        fixture.add_the_rest_of_the_input();
        fixture.drain("").said(&["rewritten for this release"]);
        fixture.assert_results();
        if store == "redis" {
            fixture.assert_migrated();
        }
    }
}

#[test]
fn killed_jobs_on_redis_go_on() {
    killed_jobs_go_on("redis");
}

#[test]
fn killed_jobs_in_folders_go_on() {
    killed_jobs_go_on("folder");
}

/// Streams get the rows after a savepoint again, and so do the dead letters in a store.
fn restore(fixture: &Fixture, flags: &str) {
    keys(&fixture.server, "out:*").iter().for_each(|key| fixture.server.query(&["DEL", key]));
    fixture.add_the_rest_of_the_input();
    fixture.drain(flags);
    let mut expected: Results = fixture.json("expected.json");
    if !fixture.desk.path("rejects.jsonl").exists() {
        expected.remove("letters");
    }
    fixture.assert_results_of(expected, fixture.json("savepoint-rows.json"));
}

#[test]
fn savepoints_in_a_store_are_listed_and_restored() {
    for (job, store) in KILLED.into_iter().flat_map(|job| STORES.map(|store| (job, store))) {
        let fixture = Fixture::of(job, store);
        assert!(fixture.run(&format!("savepoint list {job}")).exited(0).stdout.contains("early"));
        restore(&fixture, "--restore early");
    }
}

#[test]
fn savepoints_in_files_are_restored_on_another_store() {
    for job in KILLED {
        restore(
            &Fixture { store: "elsewhere".into(), ..Fixture::of(job, "redis") },
            "--restore-file job.savepoint",
        );
    }
}

#[test]
fn an_edited_job_is_refused_until_it_is_upgraded() {
    let fixture = Fixture::of("joins", "redis");
    let (manifest, job) = (fixture.manifest(), fixture.desk.read("job.yaml"));
    fixture.desk.write("job.yaml", &job.replace("partitions: 2", "partitions: 3"));
    let refused =
        fixture.run(&fixture.run_job("--drain")).said(&["partitions was 2 and is now 3", "--upgrade"]);
    assert!(!refused.status.success() && fixture.manifest() == manifest);
    fixture.add_the_rest_of_the_input();
    fixture.drain("--upgrade");
    fixture.assert_results();
    fixture.assert_migrated();
}

#[test]
fn commands_read_a_job_that_is_not_migrated_yet() {
    for fixture in STORES.map(|store| Fixture::of("windows", store)) {
        let rows = |command| fixture.run(command).exited(0).rows();
        assert_eq!(rows("job list --json")[0]["name"], "windows");
        assert!(rows("job status windows --json")[0]["tasks"][0]["state_fields"] == 1);
        assert!(rows("job dlq list windows").iter().any(|letter| letter["reason"] == "late"));
        assert!(rows("job state get windows window-1 s0")[0]["entry"]["start"].is_string());
        fixture.drain("").said(&["rewritten for this release"]);
    }
}

#[test]
fn missing_state_stops_the_migration_and_changes_nothing() {
    let fixture = Fixture::of("windows", "redis");
    fixture.server.query::<u64>(&["DEL", &keys(&fixture.server, "rb:{windows:*:state:window-1")[0]]);
    fixture.run(&fixture.run_job("--drain")).exited(1).said(&["window-1", "were committed"]);
    assert_eq!(fixture.manifest()["format"], 1);
}

#[test]
fn a_sink_that_has_lost_rows_stops_the_migration() {
    let fixture = Fixture::of("windows", "redis");
    fixture.server.query::<u64>(&["DEL", &keys(&fixture.server, "rb:*:markers:*copy")[0]]);
    fixture.run(&fixture.run_job("--drain")).exited(1).said(&["went back in time", "out:copy"]);
    assert_eq!(fixture.manifest()["format"], 1);
}

/// The first two migrations fail after they have delivered what the sink was owed.
#[test]
fn rows_that_a_sink_refuses_become_dead_letters_once() {
    let fixture = Fixture::of("refused", "redis");
    let is_taken = |id: &u64| fixture.server.query(&["SETNX", &format!("order:{id}"), "no hash"]);
    // Every 23rd order is late, and never reaches the sink.
    let refused = Vec::from_iter((0..300).filter(|id| id % 23 != 22).filter(is_taken));
    let state = keys(&fixture.server, "rb:{refused:*:state:dedupe-1").remove(0);
    fixture.server.query::<()>(&["RENAME", &state, "aside"]);
    for _ in 0..2 {
        fixture.run(&fixture.run_job("--drain")).exited(1).said(&["were committed"]);
    }
    fixture.server.query::<()>(&["RENAME", "aside", &state]);
    fixture.add_the_rest_of_the_input();
    fixture.drain("");

    let letters = fixture.run("job dlq list refused").exited(0).rows();
    let letters = Vec::from_iter(letters.iter().filter(|letter| letter["reason"] == "rejected"));
    assert_eq!((letters.len(), refused.len() > 150), (refused.len(), true));
    assert_eq!(
        BTreeSet::from_iter(letters.iter().map(|letter| letter["record"].as_str())).len(),
        refused.len()
    );
}

#[test]
fn records_that_waited_for_several_files_are_not_late() {
    let fixture = Fixture::of("limited", "folder");
    // So slowly that watermarks are sent while some still wait.
    let mut command = fixture.desk.command(&fixture.run_job("--drain"));
    command.env("RATE", "150");
    assert!(matches!(fixture.start_as(command).finish().status.code(), Some(0 | 3)));
    fixture.assert_results();
}

#[test]
fn patterns_of_files_are_read_on() {
    for archive in ["redis", "folder", "followed-redis", "followed-folder"] {
        let fixture = Fixture::of("files", archive);
        fixture.drain("");
        fixture.assert_results();
    }
}

#[test]
fn dead_letters_are_kept_and_a_waiting_replay_is_carried_out() {
    for fixture in STORES.map(|store| Fixture::of("letters", store)) {
        fixture.add_the_rest_of_the_input();
        fixture.drain("");
        fixture.assert_results();
    }
}

#[test]
fn a_finished_job_stays_finished() {
    for fixture in ["finished-redis", "finished-folder"].map(|archive| Fixture::of("deployed", archive)) {
        let state = || fixture.run("job status deployed --json").exited(0).rows().remove(0)["state"].take();
        assert_eq!(state(), "finished");
        fixture.server.query::<String>(&[
            "XADD",
            "in",
            "*",
            "data",
            r#"{"id": 0, "ts": 9000, "shop": "new"}"#,
        ]);
        fixture.drain("").said(&["already"]);
        assert_eq!(state(), "finished");
        fixture.assert_results();
    }
}

#[test]
fn a_worker_takes_over_a_deployment() {
    let fixture = Fixture::of("deployed", "redis");
    let history = || fixture.run("job history deployed --json").exited(0).rows();
    let versions = history();
    assert_eq!(Vec::from_iter(versions.iter().map(|it| &it["number"])), [&Value::from(1), &Value::from(2)]);

    fixture.add_the_rest_of_the_input();
    let mut worker = fixture.start("worker --host here --allow-env INPUT --allow-env OUTPUT");
    let expected: Results = fixture.json("expected.json");
    worker.wait_for("every row", |_| fixture.held_by("out:sessions").len() >= expected["out:sessions"].len());
    worker.wait_for("every letter", |_| fixture.held_by("letters").len() >= expected["letters"].len());
    worker.signal("TERM");
    worker.wait().exited(0);
    fixture.assert_results();
    assert_eq!(history(), versions);
}
