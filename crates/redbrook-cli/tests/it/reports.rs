//! What a run says on standard error, and its dead letters.

use redbrook_testkit::Server;

use crate::rows::parse;
use crate::support::{COPY, Desk};

/// Two good lines, and 25 bad ones between them.
fn spoilt() -> String {
    format!("{{\"n\":1}}\n{}{{\"n\":2}}\n", "oops\n".repeat(25))
}

#[test]
fn the_first_twenty_dead_letters_are_shown_and_memory_keeps_none() {
    let ended = Desk::with(COPY, &spoilt()).run("run job.yaml").exited(3);
    let ended = ended.said(&[
        "in.jsonl:2:",
        "in.jsonl:21:",
        "27 read, 2 written, 0 late, 25 rejected",
        "not kept",
        "rejects:",
    ]);
    assert_eq!(ended.stderr.lines().filter(|line| line.starts_with("in.jsonl:")).count(), 20);
    assert_eq!(ended.rows().len(), 2);
}

#[test]
fn a_clean_run_says_its_guarantee_and_one_line() {
    let ended = Desk::with(COPY, "{}\n").run("run job.yaml").exited(0).said(&[
        "guarantee: file in.jsonl -> ",
        "at least once",
        "1 read, 1 written, 0 late, 0 rejected",
    ]);
    assert_eq!(ended.lines_said(), 1, "{}", ended.stderr);
}

#[test]
fn the_summary_can_be_json() {
    let summary = Desk::with(COPY, &spoilt()).run("run job.yaml --json").exited(3).summary();
    let counts = ["read", "written", "late", "rejected"].map(|count| summary[count].as_u64().unwrap());
    assert_eq!(counts, [27, 2, 0, 25]);
    assert_eq!(
        [&summary["job"], &summary["outcome"], &summary["dead_letters"]],
        ["copy", "finished", "not_kept"]
    );
}

#[test]
fn a_store_keeps_all_dead_letters() {
    let (server, desk) = (Server::start(), Desk::with(COPY, &spoilt()));
    for store in ["state", &server.url()] {
        desk.run(&format!("run job.yaml --store {store}")).exited(3).said(&["job dlq list copy"]);
        let letters = desk.dead_letters("copy", store);
        assert_eq!(letters.len(), 25);
        assert_eq!(
            [&letters[24]["place"], &letters[24]["record"], &letters[24]["reason"]],
            ["in.jsonl:26", "oops", "rejected"]
        );
        desk.run(&format!("job dlq list other --store {store}")).exited(1).said(&["other"]);
    }
}

#[test]
fn listing_dead_letters_makes_no_store() {
    let desk = Desk::new();
    desk.run("job dlq list copy --store mistyped").exited(1).said(&["mistyped"]);
    assert!(!desk.path("mistyped").exists());
}

#[test]
fn dead_letters_can_have_a_sink_of_their_own() {
    let desk = Desk::with(&format!("{COPY}rejects:\n  file: {{path: rejects.jsonl}}\n"), &spoilt());
    assert!(!desk.run("run job.yaml").exited(3).stderr.contains("not kept"));
    assert_eq!(parse(&desk.read("rejects.jsonl")).len(), 25);
}

#[test]
fn a_job_can_fail_at_its_first_bad_record() {
    Desk::with(&format!("{COPY}on_error: fail\n"), &spoilt())
        .run("run job.yaml")
        .exited(1)
        .said(&["in.jsonl:2"]);
}

#[test]
fn a_record_cannot_write_to_the_terminal() {
    let job = COPY.replace("sinks:", "  fields: {n: int}\nsinks:");
    let ended = Desk::with(&job, "{\"n\":\"\\u001b[2J\\nerror: forged\"}\n").run("run job.yaml").exited(3);
    assert!(!ended.stderr.contains('\x1b') && !ended.stderr.contains("\nerror"), "{:?}", ended.stderr);
}

#[test]
fn no_message_shows_a_password() {
    let (server, desk) = (Server::builder().password("right-secret").start(), Desk::with(COPY, &spoilt()));
    let address = server.address();
    let runs = [
        (format!("run job.yaml --store redis://:right-secret@{address}"), 3),
        (format!("job dlq list other --store redis://:right-secret@{address}"), 1),
        (format!("run job.yaml --store redis://:right-secret@{address}/x"), 2),
        (format!("run job.yaml --store redsi://:right-secret@{address}"), 2),
        (format!("run job.yaml --store redis:/:right-secret@{address}"), 2),
        (format!("run job.yaml redis://:right-secret@{address}"), 2),
        (format!("run redis://:right-secret@{address}"), 2),
    ];
    for (arguments, status) in runs {
        let stderr = desk.run(&arguments).exited(status).stderr;
        assert!(!stderr.contains("secret"), "{stderr}");
    }
    let refused = desk.run(&format!("run job.yaml --store redis://:wrong-secret@{address}"));
    assert!(!refused.status.success() && !refused.stderr.contains("secret"), "{}", refused.stderr);
}

#[test]
fn a_server_that_is_not_there_at_the_start_is_a_failure() {
    let (mut server, desk) = (Server::start(), Desk::with(COPY, ""));
    server.kill();
    desk.run(&format!("run job.yaml --store {}", server.url()))
        .exited(1)
        .said(&[&server.address().to_string()]);
}
