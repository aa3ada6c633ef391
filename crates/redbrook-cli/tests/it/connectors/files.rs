use std::fs;
use std::io::Write;

use fastrand::Rng;
use serde_json::json;

use super::{job, start, written};
use crate::support::Desk;

fn gzip(desk: &Desk, name: &str, text: &str) {
    let mut packer =
        flate2::write::GzEncoder::new(fs::File::create(desk.path(name)).unwrap(), Default::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap();
}

fn lines_of(file: &str) -> Desk {
    job(&format!("source:\n  file: {{format: lines, {file}}}\nsinks:\n  - file: {{path: out.jsonl}}"))
}

fn lines(desk: &Desk) -> String {
    written(desk, "out.jsonl").iter().map(|row| row["line"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn rename(desk: &Desk, from: &str, to: &str) {
    fs::rename(desk.path(from), desk.path(to)).unwrap();
}

#[test]
fn a_pattern_reads_each_file_once_as_files_come_and_go() {
    let desk = job(
        "source:\n  file: {path: 'in/*.csv*', format: csv}\nsteps:\n  - select: [n]\nsinks:\n  - stdout: {}",
    );
    let run = || start(&desk, "--catch-up").finish();
    run().exited(1).said(&["no file matches", "in/*.csv*"]);
    fs::create_dir(desk.path("in")).unwrap();
    desk.write("in/m.csv", "n,x\n1,a\n");
    desk.write("in/empty.csv", "");
    desk.write("in/blank.csv", "\u{feff}\r\n");
    desk.write("in/empty.csv.gz", "");
    gzip(&desk, "in/nothing.csv.gz", "");
    desk.write("in/.unfinished.csv", "n\n9\n");
    gzip(&desk, "in/z.csv.gz", "\u{feff}x;N\r\nb;2\r\n");
    crate::rows::assert_same(run().exited(0).rows(), vec![json!({"n": "1"}), json!({"n": "2"})]);

    desk.write("in/a.csv", "n\n3\n");
    fs::remove_file(desk.path("in/m.csv")).unwrap();
    let ended = run().exited(0);
    assert_eq!(ended.rows(), [json!({"n": "3"})]);
    assert!(!ended.stderr.contains("lost"), "{}", ended.stderr);
    job("source:\n  file: {path: '*.jsonl'}\nsinks:\n  - file: {path: out.jsonl}")
        .run("check job.yaml")
        .exited(2)
        .said(&["overwrite"]);
}

#[test]
fn a_file_that_is_not_whole_gzip_is_an_error() {
    let desk = lines_of("path: in.gz");
    gzip(&desk, "in.gz", &"line\n".repeat(100));
    let packed = fs::read(desk.path("in.gz")).unwrap();
    for bytes in [&packed[..packed.len() - 5], b"plain text that is long enough\n"] {
        fs::write(desk.path("in.gz"), bytes).unwrap();
        desk.run("run job.yaml").exited(1).said(&["cannot read", "in.gz"]);
    }
}

#[test]
fn a_json_array_gives_its_elements_and_their_lines() {
    let desk = job("source:\n  file: {path: in.json, max_record_size: 100}\nsinks:\n  - stdout: {}");
    let run = |text: &str| {
        desk.write("in.json", text);
        desk.run("run job.yaml")
    };
    let ended = run("\u{feff}\r\n[\r\n {\"n\": \"],\\\"\\\\\"},\r\n 7,\r\n {\"n\":\r\n [{}]}\r\n]\r\n")
        .exited(3)
        .said(&["in.json:4"]);
    assert_eq!(ended.rows(), [json!({"n": "],\"\\"}), json!({"n": [{}]})]);
    assert_eq!(run("{\"n\":1}\n{\"n\":2}\n").exited(0).rows().len(), 2);
    assert!(run(" [ ] ").exited(0).rows().is_empty());
    assert_eq!(
        run(&format!("[{}{{}}]", "{\"n\":1},".repeat(100_000))).exited(0).stdout.lines().count(),
        100_001
    );
    for cut in ["[{\"n\":1},{\"n\"", "[{\"n\":1},", "[{\"n\":1}"] {
        run(cut).exited(3).said(&["cut short"]);
    }
    run(&format!("[{{\"n\":\"{}\"}},{{}}]", "x".repeat(200)))
        .exited(1)
        .said(&["in.json:1", "max_record_size"]);
}

#[test]
fn an_unfinished_last_line_is_read_once_when_it_is_complete() {
    let desk = lines_of("path: app.log, follow: true");
    desk.write("app.log", "one\ntw");
    let mut job = start(&desk, "");
    job.wait_for("the whole line", |_| lines(&desk) == "one");
    desk.append("app.log", "o\nthr");
    job.wait_for("the second line", |_| lines(&desk) == "one two");
    job.kill();
    desk.append("app.log", "ee\n");
    start(&desk, "").wait_for("the third line", |_| lines(&desk) == "one two three");
}

#[test]
fn a_log_is_followed_through_each_kind_of_rotation() {
    let desk = lines_of("path: app.log, follow: true");
    desk.write("app.log", "a\n");
    let mut job = start(&desk, "");
    job.wait_for("the first line", |_| lines(&desk) == "a");

    rename(&desk, "app.log", "app.log.1");
    desk.write("app.log", "c\n");
    desk.append("app.log.1", "b");
    job.wait_for("a rename", |_| lines(&desk) == "a b c");

    job.signal("STOP");
    desk.append("app.log", "d\n");
    rename(&desk, "app.log.1", "app.log.2");
    fs::copy(desk.path("app.log"), desk.path("app.log.1")).unwrap();
    desk.write("app.log", "e\n");
    job.signal("CONT");
    job.wait_for("a copy and truncate", |_| lines(&desk) == "a b c d e");

    job.signal("STOP");
    desk.append("app.log", "f\n");
    fs::remove_file(desk.path("app.log")).unwrap();
    desk.write("app.log", "g\n");
    job.signal("CONT");
    job.wait_for("a removal", |_| lines(&desk) == "a b c d e f g");
    assert!(!job.kill().stderr.contains("lost"));
}

#[test]
fn rotations_while_the_job_is_stopped_are_made_up_for_or_reported() {
    let desk = lines_of("path: app.log, follow: true");
    let run = || start(&desk, "--catch-up").finish();
    desk.write("app.log", "a\n");
    run().exited(0);
    gzip(&desk, "app.log.3.gz", "a\nb\n");
    desk.write("app.log.2", "");
    desk.write("app.log.1", "c\n");
    desk.write("app.log", "d\n");
    run().exited(0);
    assert_eq!(lines(&desk), "a b c d");

    desk.write("app.log", "z\n");
    run().exited(1).said(&["lines may be missing", "allow_gaps"]);
    desk.write("job.yaml", &desk.read("job.yaml").replace("follow: true", "follow: true, allow_gaps: true"));
    run().exited(0).said(&["are lost"]);
    assert_eq!(lines(&desk), "a b c d z");
}

#[test]
fn a_followed_pattern_takes_on_new_files_but_not_rotated_ones() {
    let desk = lines_of("path: '*.log*', follow: true");
    desk.write("b.log.1", "old\n");
    desk.write("b.log", "b\n");
    let mut job = start(&desk, "");
    job.wait_for("the first file", |_| lines(&desk) == "b");
    desk.write("a.log", "a\n");
    job.wait_for("the new file", |_| lines(&desk) == "b a");
    desk.append("b.log", "c\n");
    job.wait_for("the first file again", |_| lines(&desk) == "b a c");
}

/// Two logs are rotated to names that the pattern matches too, while the job runs and while it is stopped.
#[test]
fn no_line_is_lost_or_doubled_by_rotations_within_a_pattern() {
    let seeds = if redbrook_testkit::soak() { 0..60 } else { 0..4 };
    std::thread::scope(|scope| {
        for lane in 0..4 {
            let seeds = seeds.clone().skip(lane).step_by(4);
            scope.spawn(|| seeds.for_each(rotate_within_a_pattern));
        }
    });
}

fn rotate_within_a_pattern(seed: u64) {
    let (desk, mut rng) = (lines_of("path: 'logs/*', follow: true"), Rng::with_seed(seed));
    let (logs, mut expected, mut rotated) = (["logs/a.log", "logs/b.log"], Vec::new(), Vec::<String>::new());
    let add = |expected: &mut Vec<String>, log: &str| {
        expected.push(format!("line-{:04}", expected.len()));
        desk.append(log, &format!("{}\n", expected[expected.len() - 1]));
    };
    let sorted = || {
        let mut lines: Vec<String> = lines(&desk).split_whitespace().map(Into::into).collect();
        lines.sort();
        lines
    };
    fs::create_dir(desk.path("logs")).unwrap();
    for log in logs {
        desk.write(log, "");
        add(&mut expected, log);
    }
    start(&desk, "--catch-up").finish().exited(0);
    for round in 0..6 {
        let mut job = rng.bool().then(|| start(&desk, "--lease 1s"));
        if let Some(job) = &mut job {
            job.wait_for("the lines so far", |_| sorted().len() >= expected.len());
        }
        for step in 0..rng.u8(2..7) {
            let (log, name) = (logs[rng.usize(..2)], format!("logs/old{round}{step}.log"));
            add(&mut expected, log);
            match rng.u8(..5) {
                kind @ (0 | 1) => {
                    match kind {
                        0 => rename(&desk, log, &name),
                        _ => desk.write(&name, &desk.read(log)),
                    }
                    desk.write(log, "");
                    rotated.push(name);
                }
                // As in a shift of numbers, each old file gets the name of another.
                2 if !rotated.is_empty() => {
                    rotated.insert(0, name);
                    rotated.windows(2).for_each(|pair| rename(&desk, &pair[1], &pair[0]));
                    rename(&desk, log, &rotated[rotated.len() - 1]);
                    desk.write(log, "");
                }
                3 if !rotated.is_empty() => {
                    let old = rotated.remove(0);
                    gzip(&desk, &format!("logs/packed{round}{step}.gz"), &desk.read(&old));
                    fs::remove_file(desk.path(&old)).unwrap();
                }
                _ => {}
            }
            add(&mut expected, log);
        }
        match job {
            Some(job) if rng.bool() => drop(job.kill()),
            Some(mut job) => job.wait_for("every line", |_| sorted().len() >= expected.len()),
            None if rng.bool() => drop(start(&desk, "--catch-up").finish().exited(0)),
            None => {}
        }
    }
    let ended = start(&desk, "--catch-up").finish().exited(0);
    assert_eq!(sorted(), expected, "seed {seed}: {}", ended.stderr);
}

#[test]
fn files_of_a_pattern_that_start_alike_are_each_read() {
    let desk = lines_of("path: '*.log', follow: true");
    let run = || {
        start(&desk, "--catch-up").finish().exited(0);
        let mut lines: Vec<String> = lines(&desk).split(' ').map(Into::into).collect();
        lines.sort();
        lines.join(" ")
    };
    desk.write("a.log", "start\n");
    desk.write("b.log", "start\n");
    assert_eq!(run(), "start start");
    desk.write("c.log", "start\nc\n");
    desk.append("b.log", "b\n");
    assert_eq!(run(), "b c start start start");
    desk.write("same.log", "start\nc\n");
    desk.write("shorter.log", "start\n");
    assert_eq!(run(), "b c c start start start start start");
}

#[test]
fn a_long_copy_a_link_and_a_packed_copy_are_read_only_once_they_differ() {
    let desk = lines_of("path: 'logs/*', follow: true");
    let run = || {
        start(&desk, "--catch-up").finish().exited(0);
        written(&desk, "out.jsonl").len()
    };
    fs::create_dir(desk.path("logs")).unwrap();
    desk.write("logs/long", &"line\n".repeat(300));
    desk.write("logs/short", "one\n");
    assert_eq!(run(), 301);
    desk.write("logs/copy", &desk.read("logs/long"));
    fs::hard_link(desk.path("logs/short"), desk.path("logs/link")).unwrap();
    gzip(&desk, "logs/packed.gz", "one\n");
    assert_eq!(run(), 301);
    desk.append("logs/copy", "more\n");
    assert_eq!(run(), 602);
}

#[test]
fn a_csv_cell_that_starts_like_a_formula_stays_text() {
    let desk = job(
        "source:\n  file: {path: in.jsonl}\nsinks:\n  - file: {path: out.csv}\nrejects:\n  file: {path: rejects.csv}",
    );
    let cells = [
        json!("=1+1"),
        json!("+x"),
        json!("-2+3"),
        json!("@a"),
        json!("\tb"),
        json!(" =c"),
        json!("a;=1"),
        json!("-5"),
        json!(-5),
        json!("\"x\"\ny"),
        json!([1, 2]),
        json!(null),
    ];
    desk.write(
        "in.jsonl",
        &(cells.map(|cell| format!("{}\n", json!({"=name": cell}))).concat() + "{\"new\":1}\n"),
    );
    desk.run("run job.yaml").exited(3);
    assert_eq!(
        desk.read("out.csv"),
        "'=name\n'=1+1\n'+x\n'-2+3\n'@a\n\"'\tb\"\n' =c\n\"a;=1\"\n-5\n-5\n\"\"\"x\"\"\ny\"\n\"[1,2]\"\n\"\"\n"
    );
    let rejects = desk.read("rejects.csv");
    assert!(
        rejects.starts_with("reason,cause,place,") && rejects.contains("`new`, which the header lacks"),
        "{rejects}"
    );
}

#[test]
fn a_csv_file_has_one_header_over_many_runs() {
    let desk = job(
        "source:\n  file: {path: in.jsonl}\nsinks:\n  - file: {path: out.tsv, columns: [b, a]}\n  - stdout: {format: csv, separator: ';'}",
    );
    let run = |flags: &str| start(&desk, &format!("--catch-up {flags}")).finish();
    desk.write("in.jsonl", "");
    run("").exited(0);
    assert_eq!(desk.read("out.tsv"), "b\ta\n");
    desk.append("in.jsonl", "{\"a\":1,\"b\":2}\n");
    assert_eq!(run("").exited(0).stdout, "a;b\n1;2\n");
    desk.append("in.jsonl", "{\"b\":4}\n");
    assert_eq!((run("").exited(0).stdout, desk.read("out.tsv")), (";4\n".into(), "b\ta\n2\t1\n4\t\n".into()));
    desk.write("job.yaml", &desk.read("job.yaml").replace("[b, a]", "[a, b]"));
    run("--upgrade").exited(1).said(&["other columns"]);
    desk.write("job.yaml", &desk.read("job.yaml").replace("[a, b]", "[b, a, more]"));
    run("--upgrade").exited(1).said(&["other columns"]);
}

#[test]
fn rows_are_not_added_to_a_file_of_another_separator_or_format() {
    let formats = ["format: jsonl", "format: csv", "format: tsv", "format: csv, separator: '|'"];
    for old in formats {
        let desk =
            job(&format!("source:\n  file: {{path: in.jsonl}}\nsinks:\n  - file: {{path: out, {old}}}"));
        let (yaml, record) = (desk.read("job.yaml"), "{\"a\":1,\"b;\\\"\\n,\":2,\"c|\":3}\n");
        let run = |new: &str| {
            desk.write("job.yaml", &yaml.replace(old, new));
            start(&desk, "--catch-up --upgrade").finish()
        };
        desk.write("in.jsonl", record);
        run(old).exited(0);
        let before = desk.read("out");
        desk.append("in.jsonl", record);
        for new in formats.into_iter().filter(|new| *new != old) {
            run(new).exited(1).said(&["another separator or another format"]);
            assert_eq!(desk.read("out"), before, "{old}, then {new}");
        }
        run(old).exited(0);
        assert!(desk.read("out").len() > before.len(), "{old}");
    }
}
