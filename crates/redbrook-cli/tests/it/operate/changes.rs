//! Submitting, upgrading, rescaling, rolling back and deleting.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use redbrook_testkit::eventually_blocking;
use serde_json::{Value, json};

use super::{COPY, Site};
use crate::orders::{Orders, STREAMS, entries, job};
use crate::rows::assert_same;

/// Ends the load, also when an assertion fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn column(rows: Vec<Value>, name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn every_change_under_load_and_a_kill_in_the_middle_of_one_leave_the_rows_exact() {
    let (site, mut orders, is_over) = (Site::new(), Orders::new(), AtomicBool::new(false));
    let first = job("sales", STREAMS, "stream: {key: totals, format: json}");
    site.desk.write("second.yaml", &first.replace("steps:\n", "steps:\n  - filter: shop <> 'none'\n"));
    let mut workers = vec![site.worker(), site.worker(), site.worker()];
    site.submit(&first);
    let more_rows = || site.await_rows("totals", site.server.query::<usize>(&["XLEN", "totals"]) + 60);
    let document = |name| site.server.query::<String>(&["GET", &format!("rb:{{{name}}}:manifest")]);

    thread::scope(|scope| {
        let _finish = Finish(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                orders.add(&site.server, 40);
                thread::sleep(Duration::from_millis(40));
            }
        });
        more_rows();

        // A lease that no worker gives up holds the upgrade after it has begun to build the new state.
        let head = site.server.query::<Vec<String>>(&["KEYS", "*:1.3}:head"]).remove(0);
        site.server.query::<()>(&["HSET", &head, "owner", "held", "expires", "99999999999999"]);
        let upgrade = site.start_with("job upgrade second.yaml", &[]);
        eventually_blocking("the upgrade to begin", || document("sales").contains("replacing"));
        let deployment: Value = serde_json::from_str(&document("sales.deployment")).unwrap();
        let claimed_by = deployment["order"]["claimed_by"].as_str().unwrap();
        let victim =
            workers.iter().position(|worker| claimed_by.contains(&format!("/{}-", worker.child.id())));
        workers.remove(victim.unwrap()).kill();
        site.run("job rescale sales --partitions 2").exited(1).said(&["in the middle of a change"]);
        site.server.query::<()>(&["HDEL", &head, "owner", "expires"]);
        assert!(upgrade.finish().exited(0).stdout.contains("sales is at version 2"));
        more_rows();

        site.ok("job rescale sales --partitions 7");
        site.await_status("sales", |status| {
            status["tasks"].as_array().is_some_and(|tasks| tasks.len() == 4 + 7)
        });
        more_rows();
        site.ok("job rollback sales 1");
        site.await_status("sales", |status| status["version"] == 4 && status["workers"] == 2);
        more_rows();
    });
    site.ok("job stop sales");
    site.await_status("sales", |status| status["workers"] == 0);
    site.run("run job.yaml --drain").said(&["finished"]);

    site.desk.write("plain.yaml", &job("plain", STREAMS, "stream: {key: expected, format: json}"));
    site.run("run plain.yaml --drain").said(&["finished"]);
    assert_same(entries(&site.server, "totals"), entries(&site.server, "expected"));
    orders.assert_accounted_for(
        &entries(&site.server, "totals"),
        &site.desk.dead_letters("sales", &site.server.url()),
    );
    let history = site.ok("job history sales --json").rows();
    assert_eq!(column(history, "action"), json!(["submit", "upgrade", "rescale", "rollback"]));
    let audit = site.ok("job audit sales --json").rows();
    assert_eq!(column(audit, "outcome"), json!(["done", "failed", "done", "done", "done", "done"]));
}

#[test]
fn of_two_upgrades_at_once_one_wins() {
    let site = Site::new();
    let _workers = [site.worker(), site.worker()];
    site.submit(COPY);
    let racing = ["left", "right"].map(|side| {
        site.desk.write(side, &format!("{COPY}steps:\n  - set: {{side: \"'{side}'\"}}\n"));
        (side, site.start_with(&format!("job upgrade {side} --from-version 1"), &[]))
    });
    let ended = racing.map(|(side, upgrade)| (side, upgrade.finish().status.code()));
    let ([(winner, Some(0)), (_, Some(1))] | [(_, Some(1)), (winner, Some(0))]) = ended else {
        panic!("{ended:?}")
    };
    site.add("in", &["n", "1"]);
    assert_eq!(site.await_rows("out", 1), [json!({"n": 1, "side": winner})]);
    assert_eq!(site.ok("job history copy --json").rows().len(), 2);
}

#[test]
fn an_upgrade_shows_and_guards_state_and_one_that_cannot_start_changes_nothing() {
    let (site, counting) =
        (Site::new(), format!("{COPY}steps:\n  - {{id: so_far, running: {{aggregate: {{n: sum(n)}}}}}}\n"));
    site.submit(&counting);
    site.run("job upgrade job.yaml").exited(1).said(&["start `redbrook worker`"]);
    let _worker = site.worker();
    site.add("in", &["n", "1"]);
    site.await_rows("out", 1);

    site.desk.write("renamed.yaml", &counting.replace("so_far", "total"));
    let fates = site.ok("job upgrade renamed.yaml --dry-run --json").rows().remove(0)["state"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(column(fates.clone(), "fate"), json!(["kept", "new", "dropped"]));
    assert_eq!(column(fates, "step"), json!(["source-1", "total", "so_far"]));
    site.run("job upgrade renamed.yaml").exited(1).said(&["the state of so_far", "--drop-state"]);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    site.server.query::<()>(&["SET", "text", "1"]);
    for (sink, cause) in [
        ("key: text", "not a stream"),
        ("key: \"${UNSET}\"", "UNSET"),
        (&format!("key: out, url: 'redis://{closed}'"), "127.0.0.1"),
    ] {
        site.desk.write("wrong.yaml", &counting.replace("key: out", sink));
        site.run("job upgrade wrong.yaml").exited(1).said(&["job copy is unchanged", cause]);
    }
    site.add("in", &["n", "2"]);
    assert_eq!(site.await_rows("out", 2)[1], json!({"n": 3}));

    site.ok("job upgrade renamed.yaml --drop-state");
    site.add("in", &["n", "4"]);
    assert_eq!(site.await_rows("out", 3)[2], json!({"n": 4}));
}

#[test]
fn a_job_is_paused_stopped_and_deleted_with_all_but_its_audit_log() {
    let site = Site::new();
    let worker = site.worker();
    site.submit(COPY);
    site.submit(COPY);
    site.add("in", &["n", "1"]);
    site.await_rows("out", 1);

    site.ok("job pause copy --as night-shift");
    site.await_status("copy", |status| status["state"] == "paused");
    site.add("in", &["n", "2"]);
    site.await_status("copy", |status| status["lag"]["records"] == 1);
    site.ok("job resume copy");
    site.await_rows("out", 2);

    site.run("job delete copy").exited(1).said(&["stop it"]);
    site.ok("job stop copy");
    site.ok("job delete copy");
    assert_eq!(site.server.query::<Vec<String>>(&["KEYS", "*copy*"]), ["rb:{copy.deployment}:manifest"]);
    assert!(site.ok("job list --json").rows().is_empty());
    let audit = site.ok("job audit copy --json").rows();
    assert_eq!(
        (&audit[2]["actor"], &audit.last().unwrap()["action"]),
        (&json!("night-shift"), &json!("delete"))
    );

    site.submit(COPY);
    assert_eq!(site.await_rows("out", 4).len(), 4);
    worker.signal("TERM");
    worker.wait().exited(0);
}

#[test]
fn a_failed_job_starts_again_and_leaves_the_others_alone() {
    let site = Site::new();
    let _worker = site.worker();
    site.submit(
        "name: lines\nsource: {file: {path: in.jsonl}}\nsinks: [{stream: {key: lines, format: json}}]",
    );
    site.submit(COPY);
    assert_eq!(site.await_summary("lines", "in.jsonl")["state"], "failing");
    site.add("in", &["n", "1"]);
    site.await_rows("out", 1);

    site.desk.write("next.jsonl", "{\"a\":1}\n");
    std::fs::rename(site.desk.path("next.jsonl"), site.desk.path("in.jsonl")).unwrap();
    assert!(
        site.await_status("lines", |status| status["state"] == "finished")["restarts"].as_u64() > Some(0)
    );
    assert_eq!(column(site.ok("job audit lines --json").rows(), "action"), json!(["submit", "run"]));
}

#[test]
fn a_wrong_file_is_refused_at_submission_even_with_variables() {
    let site = Site::new();
    for (job, words) in [
        (COPY.replace("{n: int}", "{n: integr}"), "integr"),
        (COPY.replace("key: in", "key: \"${KEY}\"").replace("sinks", "sink"), "did you mean `sinks`"),
        (COPY.replace("name: copy", "name: ${NAME}"), "holds no variable"),
    ] {
        site.desk.write("job.yaml", &job);
        site.run("job submit job.yaml").exited(2).said(&[words]);
    }
    site.run("job pause copy").exited(1).said(&["no job copy"]);
    assert_eq!(site.server.query::<usize>(&["DBSIZE"]), 0);
}
