//! Running a job file, and what the file says about the job as a whole.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use redbrook_core::DeadLetter;
use redbrook_core::source::Extent;
use redbrook_flow::{Job, MemoryStore};
use redbrook_job::{Context, JobFile};

pub(crate) struct Outcome {
    pub(crate) rows: Vec<String>,
    pub(crate) dead_letters: Vec<DeadLetter>,
}

impl Outcome {
    pub(crate) fn sorted(&self) -> Vec<&str> {
        let mut rows: Vec<_> = self.rows.iter().map(String::as_str).collect();
        rows.sort_unstable();
        rows
    }

    /// Each is a place, and words of the cause.
    #[track_caller]
    pub(crate) fn assert_dead_letters(&self, expected: &[(&str, &str)]) {
        let found: Vec<_> = self.dead_letters.iter().map(DeadLetter::to_string).collect();
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        for (place, words) in expected {
            assert!(
                found.iter().any(|letter| letter.starts_with(place) && letter.contains(words)),
                "{found:#?}"
            );
        }
    }
}

pub(crate) fn build(text: &str, folder: &Path, context: &Context) -> Job {
    let file = JobFile::parse(&format!("name: test\n{text}"), folder.join("job.yaml"), |_| None);
    file.and_then(|file| file.build(context)).unwrap_or_else(|error| panic!("{error}")).extent(Extent::Drain)
}

pub(crate) fn lines(folder: &Path, name: &str) -> Vec<String> {
    fs::read_to_string(folder.join(name)).unwrap().lines().map(Into::into).collect()
}

/// Runs a job that lacks its name and its sinks, in a folder that holds `files`.
pub(crate) async fn run(text: &str, files: &[(&str, &str)]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hear = Arc::clone(&heard);
    build(&format!("{text}\nsinks: [file: {{path: out.jsonl}}]"), folder.path(), &Context::new())
        .on_dead_letter(move |letter| hear.lock().unwrap().push(letter.clone()))
        .run(MemoryStore::new())
        .await
        .unwrap();
    let dead_letters = heard.lock().unwrap().clone();
    Outcome { rows: lines(folder.path(), "out.jsonl"), dead_letters }
}

const DIVIDE: &str = "
source: {values: [{x: 2}, {x: 0, note: kept}]}
steps: [{id: divide, select: {y: 4 // x}}]
sinks: [file: {path: out.jsonl}]
";

#[tokio::test]
async fn each_sink_has_its_own_steps_and_gets_the_fields_that_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let text = "
source: {values: [{a: 1, b: 2, c: 3}, {a: 4, b: 5, c: 6}]}
sinks:
  - file: {path: a.jsonl}
    steps: [select: a]
  - file: {path: b.jsonl}
    steps: [filter: c > 3, select: b]
";
    build(text, folder.path(), &Context::new()).run(MemoryStore::new()).await.unwrap();
    assert_eq!(lines(folder.path(), "a.jsonl"), [r#"{"a":1}"#, r#"{"a":4}"#]);
    assert_eq!(lines(folder.path(), "b.jsonl"), [r#"{"b":5}"#]);
}

#[tokio::test]
async fn rejects_get_the_whole_record_with_its_cause_and_its_step() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("{DIVIDE}rejects: {{file: {{path: rejects.jsonl}}}}");
    build(&text, folder.path(), &Context::new()).run(MemoryStore::new()).await.unwrap();
    assert_eq!(lines(folder.path(), "out.jsonl"), [r#"{"y":2}"#]);
    let [line] = &lines(folder.path(), "rejects.jsonl")[..] else { panic!("not one dead letter") };
    let letter: DeadLetter = serde_json::from_str(line).unwrap();
    assert_eq!(
        (&*letter.place, &*letter.step, &*letter.record),
        ("values:2", "divide", r#"{"x":0,"note":"kept"}"#)
    );
    assert_eq!(letter.cause, "in `4 // x`: division by zero");
}

#[tokio::test]
async fn on_error_fail_stops_the_job_until_it_is_taken_out() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
    let strict = build(&format!("{DIVIDE}on_error: fail"), folder.path(), &Context::new());
    let error = strict.run(store.clone()).await.unwrap_err().to_string();
    assert!(error.contains("values:2") && error.contains("division by zero"), "{error}");
    build(DIVIDE, folder.path(), &Context::new()).run(store).await.unwrap();
    assert_eq!(lines(folder.path(), "out.jsonl"), [r#"{"y":2}"#]);
}

#[tokio::test]
async fn an_edited_expression_is_refused_on_old_state_but_a_comment_is_not() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
    let run = async |text: &str| build(text, folder.path(), &Context::new()).run(store.clone()).await;
    run(DIVIDE).await.unwrap();
    run(&format!("# A comment.\n{}", DIVIDE.replace("[file:", "\n  [ file:"))).await.unwrap();
    let error = run(&DIVIDE.replace("4 //", "8 //")).await.unwrap_err().to_string();
    assert!(error.contains("reset"), "{error}");
}

#[tokio::test]
async fn open_windows_are_stored_and_taken_up_by_the_next_run() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
    let text = "
partitions: 3
source:
  file: {path: in.csv}
  fields: {price: decimal, size: float}
  time: {field: at, unit: s}
steps:
  - window: {tumble: 1m, by: size, aggregate: {total: sum(price), first: min(at)}}
  - select: [size, total, first]
sinks: [file: {path: out.jsonl}]
";
    let mut rows = String::from("at,price,size\n");
    for (row, extent) in [("1,0.10,2\n", Extent::CatchUp), ("2,0.20,2.0\n", Extent::Drain)] {
        rows += row;
        fs::write(folder.path().join("in.csv"), &rows).unwrap();
        build(text, folder.path(), &Context::new()).extent(extent).run(store.clone()).await.unwrap();
    }
    assert_eq!(
        lines(folder.path(), "out.jsonl"),
        [r#"{"size":2.0,"total":0.30,"first":"1970-01-01T00:00:01Z"}"#]
    );
}
