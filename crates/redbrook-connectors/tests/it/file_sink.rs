use std::fs;
use std::path::Path;

use redbrook_connectors::file::FileSink;
use redbrook_core::sink::{Delivery, Opening, Receipt};
use redbrook_core::{Marker, Result, Sink, TaskId, Text};
use tempfile::TempDir;

use crate::support::{Input, assert_says, job};

const TASK: TaskId = TaskId { stage: 0, index: 0 };

async fn open(path: &Path, delivered: u64, committed: u64) -> Result<FileSink<u32>> {
    let sink = FileSink::json_lines(path);
    sink.open(&Opening::new(job(), TASK, delivered, committed)).await.map(|()| sink)
}

async fn deliver(sink: &FileSink<u32>, offset: u64, numbers: &[u32]) -> Result<Receipt> {
    let encode = |number| {
        let mut line = Vec::new();
        sink.encode(number, &mut line).unwrap();
        line
    };
    let mut delivery = Delivery::new(job(), TASK, Marker::NONE, numbers.iter().map(encode).collect());
    delivery.offset = offset;
    sink.deliver(&delivery).await
}

#[tokio::test]
async fn a_fresh_job_makes_the_folders_and_replaces_the_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a/b/out.jsonl");
    deliver(&open(&path, 0, 0).await.unwrap(), 0, &[1, 2]).await.unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "1\n2\n");
    open(&path, 0, 0).await.unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "");
}

#[tokio::test]
async fn a_torn_or_repeated_delivery_leaves_each_line_once() {
    let file = Input::new("1\n22\n3");
    let sink = open(&file.path(), 2, 9).await.unwrap();
    for (offset, number) in [(2, 22), (5, 333), (2, 22), (9, 4)] {
        assert_eq!(deliver(&sink, offset, &[number]).await, Ok(Receipt::Taken));
    }
    assert_eq!(fs::read_to_string(file.path()).unwrap(), "1\n22\n333\n4\n");
}

#[tokio::test]
async fn a_file_of_the_wrong_size_is_an_error_and_is_left_alone() {
    let file = Input::new("1\n2\n");
    assert_says(open(&file.path(), 6, 8).await.err().unwrap(), &["has 4 bytes", "wrote 6", "--reset"]);
    assert_says(open(&file.path(), 2, 2).await.err().unwrap(), &["has 4 bytes", "only 2", "--reset"]);
    assert_eq!(fs::read_to_string(file.path()).unwrap(), "1\n2\n");
}

#[tokio::test]
async fn a_file_that_is_removed_while_the_job_runs_is_an_error() {
    let file = Input::new("1\n");
    let sink = open(&file.path(), 2, 2).await.unwrap();
    fs::remove_file(file.path()).unwrap();
    assert_says(deliver(&sink, 2, &[2]).await.unwrap_err(), &["removed", "--reset"]);
    assert!(!file.path().exists());
}

#[tokio::test]
async fn what_is_not_a_file_is_refused() {
    let folder = TempDir::new().unwrap();
    assert_says(open(folder.path(), 0, 0).await.err().unwrap(), &["a folder"]);
    assert_says(open(Path::new("/dev/null"), 0, 0).await.err().unwrap(), &["a device", "`stdout`"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_one_line() {
    let error = deliver(&FileSink::json_lines("/dev/full"), 0, &[1]).await.unwrap_err();
    assert_says(error, &["/dev/full", "the disk is full"]);
}

#[test]
fn a_record_with_a_line_break_is_rejected() {
    assert_says(FileSink::new("out", Text).encode(&"a\nb", &mut Vec::new()).unwrap_err(), &["line break"]);
}
