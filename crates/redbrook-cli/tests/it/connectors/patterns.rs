//! Patterns that match many files, and files that come and go.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{job, start, written};
use crate::support::{Desk, Running};

const START: usize = 1_700_000_040;

fn many() -> usize {
    if redbrook_testkit::soak() { 100_000 } else { 2_000 }
}

fn folder(source: &str, rest: &str) -> Desk {
    let desk = job(&format!("source:\n  {source}\n{rest}\nsinks:\n  - file: {{path: out.jsonl}}"));
    fs::create_dir(desk.path("in")).unwrap();
    desk
}

/// Writes a file whole, as a program does that hands it over.
fn put(desk: &Desk, name: impl std::fmt::Display, text: &str) {
    desk.write("in/.draft", text);
    fs::rename(desk.path("in/.draft"), desk.path(&format!("in/{name}.jsonl"))).unwrap();
}

fn seconds(seconds: std::ops::Range<usize>) -> String {
    seconds.map(|second| format!("{{\"n\":{}}}\n", START + second)).collect()
}

fn numbers(desk: &Desk) -> Vec<usize> {
    let mut all =
        Vec::from_iter(written(desk, "out.jsonl").iter().map(|row| row["n"].as_u64().unwrap() as usize));
    all.sort_unstable();
    all
}

/// Like [`start`], with room for few open files.
fn start_cramped(desk: &Desk, flags: &str) -> Running {
    let run = format!("ulimit -n 256; exec \"$0\" run job.yaml --store state --lease 1s {flags}");
    let mut command = Command::new("sh");
    Running::start(
        command.args(["-c", &run, env!("CARGO_BIN_EXE_redbrook")]).current_dir(desk.path(".")),
        None,
    )
}

fn status(desk: &Desk) -> Value {
    serde_json::from_str(&desk.run("job status j --store state --json").exited(0).stdout).unwrap()
}

#[test]
fn many_files_are_each_read_once_through_a_kill() {
    for follow in [false, true] {
        let desk = folder(&format!("file: {{path: 'in/*.jsonl', follow: {follow}}}"), "");
        (0..many())
            .for_each(|file| desk.write(&format!("in/{file}.jsonl"), &seconds(2 * file..2 * file + 2)));
        let has_written = |_: &Running| fs::metadata(desk.path("out.jsonl")).is_ok_and(|file| file.len() > 0);
        let mut killed = start_cramped(&desk, "");
        redbrook_testkit::eventually_blocking("the first rows", || {
            has_written(&killed) || killed.has_ended()
        });
        drop(killed);
        start_cramped(&desk, "--drain").finish().exited(0);
        assert!(numbers(&desk).into_iter().eq(START..START + 2 * many()), "follow: {follow}");
    }
}

#[test]
fn a_backfill_has_no_late_records_whatever_the_names_of_its_files() {
    let window = "steps:\n  - window: {tumble: 1m, aggregate: {n: count(*)}}";
    let desk = folder("file: {path: 'in/*.jsonl'}\n  time: {field: n, unit: s}", window);
    let minutes = many() / 4;
    for minute in 0..minutes {
        desk.write(&format!("in/{}.jsonl", minutes - minute), &seconds(60 * minute..60 * minute + 60));
    }
    start_cramped(&desk, "").finish().exited(0);
    assert_eq!(numbers(&desk), vec![60; minutes]);
}

#[test]
fn large_files_that_overlap_take_turns_to_be_open() {
    let window = "steps:\n  - window: {tumble: 1m, aggregate: {n: count(*)}}";
    let desk = folder("file: {path: 'in/*.jsonl'}\n  time: {field: n, unit: s}", window);
    (0..12).for_each(|file| put(&desk, file, &seconds(0..6_000)));
    start(&desk, "--memory 2MiB").finish().exited(0);
    assert_eq!(numbers(&desk), vec![12 * 60; 100]);
}

#[test]
fn files_that_are_read_and_deleted_are_closed_and_forgotten() {
    let desk = folder("file: {path: 'in/*.jsonl', follow: true}", "");
    put(&desk, "first", "{\"n\":0}\n");
    let mut job = start(&desk, "");
    // More than stay open. Those of the second turn are like the deleted ones, and may get their inodes.
    for turn in 1..=2 {
        (0..150).for_each(|file| put(&desk, format!("{turn}-{file}"), &seconds(file..file + 1)));
        job.wait_for("the new files", |_| numbers(&desk).len() == 1 + 150 * turn);
        (0..150).for_each(|file| fs::remove_file(desk.path(&format!("in/{turn}-{file}.jsonl"))).unwrap());
    }
    #[cfg(target_os = "linux")]
    job.wait_for("the files to be closed", |job| {
        let links = fs::read_dir(format!("/proc/{}/fd", job.child.id())).unwrap();
        let mut targets = links.filter_map(|link| fs::read_link(link.ok()?.path()).ok());
        !targets.any(|target| target.to_string_lossy().ends_with(".jsonl (deleted)"))
    });
    let said = job.kill().stderr;
    let ended = start(&desk, "--catch-up").finish().exited(0);
    assert!(!said.contains("lost") && !ended.stderr.contains("lost"), "{said}{}", ended.stderr);
    assert_eq!((numbers(&desk).len(), &status(&desk)["tasks"][0]["state_fields"]), (301, &json!(1)));
}

#[test]
fn a_file_that_is_closed_is_read_on_when_it_grows_or_is_rotated() {
    let desk = folder("file: {path: 'in/*.jsonl', follow: true}", "");
    (0..200).for_each(|file| put(&desk, file, &seconds(file..file + 1)));
    let mut job = start(&desk, "");
    job.wait_for("the first lines", |_| numbers(&desk).len() == 200);
    for file in 0..200 {
        let name = format!("in/{file}.jsonl");
        desk.append(&name, &seconds(200 + file..201 + file));
        if file % 2 == 0 {
            fs::rename(desk.path(&name), desk.path(&format!("{name}.1"))).unwrap();
        }
        fs::File::options().create(true).append(true).open(desk.path(&name)).unwrap();
        desk.append(&name, &seconds(400 + file..401 + file));
    }
    job.wait_for("the other lines", |_| numbers(&desk).len() >= 600);
    assert!(numbers(&desk).into_iter().eq(START..START + 600));
    assert!(!job.kill().stderr.contains("lost"));
}

#[test]
fn new_files_do_not_keep_old_ones_from_going_idle() {
    let window = "steps:\n  - window: {tumble: 1m, aggregate: {n: count(*)}}";
    let desk = folder(
        "file: {path: 'in/*.jsonl', follow: true}\n  time: {field: n, unit: s, idle_after: 3s}",
        window,
    );
    put(&desk, 0, &seconds(0..60));
    let (mut job, mut minute) = (start(&desk, ""), 0);
    job.wait_for("windows to close", |_| {
        minute += 1;
        put(&desk, minute, &seconds(60 * minute..60 * minute + 60));
        std::thread::sleep(std::time::Duration::from_millis(200));
        numbers(&desk).len() >= 3
    });
    assert!(numbers(&desk).iter().all(|&count| count == 60));
}

#[test]
fn dead_letters_have_their_files_and_are_replayed_with_their_headers() {
    let desk =
        job("source:\n  file: {path: '*.csv'}\n  fields: {n: int}\nsinks:\n  - file: {path: out.jsonl}");
    desk.write("a.csv", "n,x\n1,a\n2.5,a\n");
    desk.write("b.csv", "x;n\nb;3.5\n");
    start(&desk, "--catch-up").finish();
    let mut places = Vec::from_iter(desk.dead_letters("j", "state").iter().map(|it| it["place"].to_string()));
    places.sort();
    assert_eq!(places, ["\"a.csv:3\"", "\"b.csv:2\""]);

    desk.write("job.yaml", &desk.read("job.yaml").replace("int", "float"));
    start(&desk, "--catch-up --upgrade").finish().exited(0);
    desk.run("job dlq replay j --store state --wait 0s");
    start(&desk, "--catch-up").finish().exited(0);
    let mut all = Vec::from_iter(written(&desk, "out.jsonl").iter().map(|row| row["n"].as_f64().unwrap()));
    all.sort_by(f64::total_cmp);
    assert_eq!(all, [1.0, 2.5, 3.5]);
}

#[test]
fn the_dead_letters_of_a_deleted_file_are_replayed_unless_they_need_its_header() {
    for (ending, text, expected) in [("jsonl", "{\"n\":0.5}\n", 2), ("csv", "n\n0.5\n", 1)] {
        let desk = folder(&format!("file: {{path: 'in/*.{ending}'}}\n  fields: {{n: int}}"), "");
        ["a", "b"].iter().for_each(|name| desk.write(&format!("in/{name}.{ending}"), text));
        start(&desk, "--catch-up").finish();
        fs::remove_file(desk.path(&format!("in/a.{ending}"))).unwrap();
        desk.write("job.yaml", &desk.read("job.yaml").replace("int", "float"));
        start(&desk, "--catch-up --upgrade").finish().exited(0);
        desk.run("job dlq replay j --store state --wait 0s");
        start(&desk, "--catch-up").finish();
        assert_eq!(written(&desk, "out.jsonl"), vec![json!({"n": 0.5}); expected]);
        let letters = desk.dead_letters("j", "state");
        assert_eq!(letters.len(), 2 - expected);
        assert!(letters.iter().all(|letter| letter["cause"].to_string().contains("in/a.csv is gone")));
    }
}

#[test]
fn a_file_keeps_its_position_when_the_path_becomes_a_pattern_and_back() {
    let desk = folder("file: {path: 'in/a.jsonl'}", "");
    let yaml = desk.read("job.yaml");
    let run = |path: &str| {
        desk.write("job.yaml", &yaml.replace("in/a.jsonl", path));
        start(&desk, "--catch-up --upgrade").finish().exited(0)
    };
    put(&desk, "a", &seconds(0..1));
    put(&desk, "b", &seconds(1..2));
    put(&desk, "c", &seconds(2..3));
    run("in/a.jsonl");
    run("in/*.jsonl");
    desk.append("in/c.jsonl", &seconds(9..10));
    desk.append("in/a.jsonl", &seconds(3..4));
    run("in/[ab].jsonl").said(&["no longer has some splits of file in/*.jsonl"]);
    desk.append("in/b.jsonl", &seconds(4..5));
    run("in/b.jsonl");
    assert!(numbers(&desk).into_iter().eq(START..START + 5));
}
