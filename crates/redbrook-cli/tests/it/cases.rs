//! Runs the jobs in steps under `cases/`, whose README says what a case is. `conformance` runs those in SQL.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::rows::{difference, parse};
use crate::support::{Desk, Running, repository};

pub(crate) fn cases_under(folder: &Path) -> Vec<PathBuf> {
    if folder.join("job.yaml").exists() {
        return vec![folder.to_owned()];
    }
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).flat_map(|path| cases_under(&path)).collect()
}

pub(crate) fn rules(case: &Path) -> Value {
    fs::read(case.join("case.json")).map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
}

pub(crate) fn expected(case: &Path) -> Vec<Value> {
    parse(&fs::read_to_string(case.join("expected.jsonl")).unwrap())
}

fn fault(case: &Path, store: &str) -> Option<String> {
    let rules = rules(case);
    let desk = Desk::new();
    let ended =
        Running::start(desk.command(&format!("run --store {store}")).arg(case.join("job.yaml")), None)
            .finish();
    if ended.status.code().map(i64::from) != Some(rules["exit"].as_i64().unwrap_or(0)) {
        return Some(format!("{}: {}", ended.status, ended.stderr));
    }
    let mut words = rules["stderr"].as_array().into_iter().flatten().map(|word| word.as_str().unwrap());
    if let Some(word) = words.find(|word| !ended.stderr.to_lowercase().contains(&word.to_lowercase())) {
        return Some(format!("{word:?} is not in: {}", ended.stderr));
    }
    difference(ended.rows(), expected(case), &rules["within"])
}

fn all_pass_on(store: &str) {
    let kinds = ["core", "input", "operators"].map(|kind| repository().join("cases").join(kind));
    let cases: Vec<_> = kinds.iter().flat_map(|kind| cases_under(kind)).collect();
    assert!(!cases.is_empty());
    let faults: Vec<_> = cases
        .iter()
        .filter_map(|case| Some(format!("{}: {}", case.display(), fault(case, store)?)))
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn all_pass_in_memory() {
    all_pass_on("memory");
}

#[test]
fn all_pass_on_a_fresh_folder() {
    all_pass_on("state");
}
