//! What the manual shows, apart from its Rust, which the documentation tests compile.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use redbrook_testkit::Server;

use crate::support::{Desk, Running, repository};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CONTRIBUTING.md", "examples/README.md"].map(|name| repository().join(name));
    let pages = docs.chain(others).filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    let (desk, page) = (Desk::new(), fs::read_to_string(repository().join("docs/tutorial.md")).unwrap());
    desk.write("orders.csv", blocks(&page, "csv").next().unwrap());
    desk.write("totals.yaml", blocks(&page, "yaml").next().unwrap());
    let programs = Path::new(env!("CARGO_BIN_EXE_redbrook")).parent().unwrap().display();
    assert_eq!(blocks(&page, "console").count(), 4);
    for block in blocks(&page, "console") {
        let (typed, mut shown): (Vec<_>, Vec<_>) = block.lines().partition(|line| line.starts_with("$ "));
        let script = format!("PATH='{programs}':$PATH\n{}", typed.join("\n").replace("$ ", ""));
        let ended =
            Running::start(Command::new("sh").args(["-ec", &script]).current_dir(desk.path("")), None);
        let printed = ended.finish().exited(0).stdout;
        let mut printed = Vec::from_iter(printed.lines());
        // Partitions write in no fixed order.
        [&mut printed, &mut shown].into_iter().for_each(|lines| lines.sort_unstable());
        assert_eq!(printed, shown);
    }
}

/// The words before `--help` are checked, and nothing is run.
#[test]
fn every_command_has_only_words_that_the_program_knows() {
    let (pages, mut checked) = (pages(), 0);
    for line in pages.iter().flat_map(|(_, page)| blocks(page, "sh")).flat_map(str::lines) {
        let Some((_, rest)) = line.split_once("redbrook ") else { continue };
        let words =
            [" -- ", " &", " #", " > "].iter().fold(rest, |rest, end| rest.split(end).next().unwrap());
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("\"$0\" {words} --help"), env!("CARGO_BIN_EXE_redbrook")])
            .env("B", "memory");
        let help = Running::start(&mut shell, None).finish().exited(0).stdout;
        assert!(help.contains("Usage: redbrook "), "{line}");
        checked += 1;
    }
    assert!(checked > 30, "{checked}");
}

#[test]
fn the_readme_loads_the_flights_and_consumes_an_order() {
    let (server, page) = (Server::start(), fs::read_to_string(repository().join("README.md")).unwrap());
    let script = String::from_iter(blocks(&page, "sh").filter(|block| block.contains("redis://localhost")))
        .replace("target/release/redbrook", env!("CARGO_BIN_EXE_redbrook"))
        .replace("redis://localhost", &server.url());
    let ended = Running::start(Command::new("sh").args(["-ec", &script]).current_dir(repository()), None);
    assert_eq!(ended.finish().exited(0).stdout.trim(), r#"{"id": 7}"#);
    assert!(server.query::<u64>(&["XLEN", "departures"]) > 0);
}

#[test]
fn every_piece_of_a_job_file_passes_the_check() {
    const SOURCE: &str = "source:\n  file: {path: in.jsonl}\n  time: {field: at}\n";
    const SINKS: &str = "sinks: [{stdout: {}}]\n";
    let (desk, mut checked, mut faults) = (Desk::new(), 0, Vec::new());
    // The starter's settings are no job, and its own tests read them.
    for (path, page) in pages().iter().filter(|(path, _)| !path.ends_with("starter.md")) {
        for block in blocks(page, "yaml") {
            let indented =
                |depth| block.lines().map(|line| format!("{:depth$}{line}\n", "")).collect::<String>();
            let piece = match block.split([':', ' ']).next().unwrap() {
                "-" => format!("steps:\n{block}"),
                "fields" => format!("{SOURCE}{}", indented(2)),
                "aggregate" => format!("steps:\n- window:\n    tumble: 1m\n{}", indented(4)),
                _ => block.to_owned(),
            };
            let lacks = |whole: &&str| !piece.lines().any(|line| line.starts_with(&whole[..5]));
            desk.write(
                "job.yaml",
                &(String::from_iter(["name: piece\n", SOURCE, SINKS].into_iter().filter(lacks)) + &piece),
            );
            let mut command = desk.command("check job.yaml");
            command.envs(["DATABASE_URL", "REPORTS_URL"].map(|name| (name, "postgres://app@localhost/shop")));
            command.envs([("SEARCH_URL", "http://localhost"), ("AMQP_URL", "amqp://localhost")]);
            command.envs([("TOKEN", "token"), ("PASSWORD", "password")]);
            let ended = Running::start(&mut command, None).finish();
            faults.extend((!ended.status.success()).then(|| format!("{}: {}", path.display(), ended.stderr)));
            checked += 1;
        }
    }
    assert!(faults.is_empty() && checked > 20, "of {checked}:\n{}", faults.join("\n"));
}

#[test]
fn every_page_with_rust_is_a_documentation_test() {
    let mut search = Command::new("grep");
    search.args(["-rh", "doc = include_str!", "crates"]).current_dir(repository());
    let included = Running::start(&mut search, None).finish().exited(0).stdout;
    for (path, _) in pages().iter().filter(|(_, page)| page.contains("```rust")) {
        let name = path.strip_prefix(repository()).unwrap().display();
        assert!(included.contains(&format!("/{name}\"")), "no crate includes {name}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), ""))
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_place = || {
                fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|title| title == place)
            };
            if !(link.starts_with("https://") || target.exists() && (place.is_empty() || has_place())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
