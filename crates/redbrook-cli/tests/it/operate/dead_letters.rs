//! `job dlq replay` and `job dlq delete`.

use redbrook_testkit::eventually_blocking;
use serde_json::json;

use super::{COPY, Site};
use crate::rows::parse;
use crate::support::Desk;

#[test]
fn a_mended_job_takes_each_rejected_record_in_once_even_through_kills() {
    const LETTERS: usize = 3_000;
    let (site, mut pipeline) = (Site::new(), redis::pipe());
    for n in 0..LETTERS {
        pipeline.cmd("XADD").arg(&["in", "*", "n", &format!("{n}.5")]);
    }
    pipeline.cmd("XADD").arg(&["in", "*", "n", "never"]).exec(&mut site.server.connect().unwrap()).unwrap();
    let mut worker = site.worker();
    site.submit(COPY);
    site.await_status("copy", |status| status["dead_letters"] == LETTERS + 1);
    site.desk.write("job.yaml", &COPY.replace("int", "float"));
    site.ok("job upgrade job.yaml");

    let first = site.ok("job dlq list copy --limit 2").rows();
    let [id, next] = [0, 1].map(|at| first[at]["id"].as_str().unwrap());
    assert_eq!(site.ok(&format!("job dlq list copy --limit 1 --after {id}")).rows()[0]["id"], next);
    site.await_status("copy", |status| status["state"] == "running");
    assert_eq!(site.ok(&format!("job dlq replay copy {id} {id}")).stdout, "1 replayed\n");
    site.run(&format!("job dlq replay copy {id}")).exited(1).said(&["no dead letter"]);

    let replays = [0, 1].map(|_| site.start_with("job dlq replay copy --wait 1m", &[]));
    for goal in [2, 1_000] {
        site.await_rows("out", goal);
        worker.kill();
        worker = site.worker();
    }
    for replay in replays {
        replay.finish().exited(0);
    }
    site.await_status("copy", |status| status["dead_letters"] == 1);
    let mut numbers: Vec<_> =
        site.await_rows("out", LETTERS).iter().map(|row| row["n"].as_f64().unwrap()).collect();
    numbers.sort_by(f64::total_cmp);
    assert_eq!(numbers, Vec::from_iter((0..LETTERS).map(|n| n as f64 + 0.5)));
    assert_eq!(site.server.query::<usize>(&["XLEN", "in"]), LETTERS + 1);

    eventually_blocking("the last to go", || site.ok("job dlq delete copy").stdout == "0 deleted\n");
}

#[test]
fn a_row_of_a_file_is_replayed_by_the_next_run_on_a_folder() {
    let job =
        "name: rows\nsource: {file: {path: in.csv}, fields: {n: int}}\nsinks: [{file: {path: out.jsonl}}]";
    let desk = Desk::with(job, "");
    desk.write("in.csv", "note;n\na;1\n\"two\nlines\";2,5\n");
    desk.run("run job.yaml --store state --catch-up").exited(3);
    desk.write("job.yaml", &job.replace("int", "float"));
    desk.run("run job.yaml --store state --catch-up --upgrade").exited(0);
    assert!(desk.run("job dlq replay rows --store state").exited(0).stdout.contains("waiting"));
    for _ in 0..2 {
        desk.run("run job.yaml --store state --catch-up").exited(0);
    }
    assert_eq!(
        parse(&desk.read("out.jsonl")),
        [json!({"note": "a", "n": 1}), json!({"note": "two\nlines", "n": 2.5})]
    );
    assert!(desk.dead_letters("rows", "state").is_empty());
}

#[test]
fn a_record_that_reached_another_sink_is_not_replayed() {
    let site = Site::new();
    site.desk.write("job.yaml", &format!("{COPY}  - {{stdout: {{}}, steps: [{{set: {{x: 1 / n}}}}]}}\n"));
    site.add("in", &["n", "0"]);
    site.run("run job.yaml --catch-up").exited(3);
    let letter = site.ok("job dlq list copy").rows().remove(0);
    site.run(&format!("job dlq replay copy {}", letter["id"].as_str().unwrap())).exited(1).said(&["a fork"]);
    site.ok("job dlq replay copy");
    site.ok("run job.yaml --catch-up");
    assert_eq!((site.await_rows("out", 1).len(), site.ok("job dlq list copy").rows()), (1, vec![letter]));
}
