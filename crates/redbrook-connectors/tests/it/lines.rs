use std::process::Command;

use redbrook_connectors::file::FileSource;
use redbrook_connectors::format::{self, Encoding};
use redbrook_core::{Source, Text};

use crate::support::{Input, assert_says, read, try_read, utf16};

#[tokio::test]
async fn every_line_end_counts_once_and_blank_lines_are_skipped() {
    let outcome = read(Input::new("\u{feff}a\r\nb\n\n \t\r\nc\rd").lines()).await;
    assert_eq!(outcome.records, ["a", "b", "c", "d"]);
    assert_eq!(outcome.places(), ["in:1", "in:2", "in:5", "in:6"]);
    assert_eq!(outcome.origins[0].raw, b"a");
    outcome.assert_rejected(&[]);
}

#[tokio::test]
async fn an_empty_file_has_no_records() {
    assert_eq!(read(Input::new("").lines()).await.records, [""; 0]);
}

#[tokio::test]
async fn a_bad_line_is_rejected_alone() {
    let outcome = read(Input::new("1\n[2\n3\n").source(format::json_lines::<u8>())).await;
    assert_eq!(outcome.records, [1, 3]);
    outcome.assert_rejected(&[("in:2", "expected u8")]);
    assert_eq!(outcome.rejected[0].0.raw, b"[2");
}

#[tokio::test]
async fn bytes_that_do_not_decode_reject_their_line_and_are_kept() {
    let input = Input::new(b"Z\xfcrich\nBern\n");
    let outcome = read(input.lines()).await;
    assert_eq!(outcome.records, ["Bern"]);
    outcome.assert_rejected(&[("in:1", "`encoding`")]);
    assert_eq!(outcome.rejected[0].0.raw, b"Z\xfcrich");

    assert_eq!(read(input.lines().encoding("latin1".parse().unwrap())).await.records, ["Zürich", "Bern"]);
}

#[tokio::test]
async fn a_byte_order_mark_overrides_the_encoding() {
    for bytes in [utf16("\u{feff}Zürich\n"), "\u{feff}Zürich\n".into()] {
        let outcome = read(Input::new(bytes).lines().encoding("gbk".parse().unwrap())).await;
        assert_eq!(outcome.records, ["Zürich"]);
    }
}

#[tokio::test]
async fn half_a_surrogate_pair_is_rejected_rather_than_replaced() {
    let outcome =
        read(Input::new([utf16("\u{feff}a"), vec![0, 0xd8], utf16("\nb\n")].concat()).lines()).await;
    assert_eq!(outcome.records, ["b"]);
    outcome.assert_rejected(&[("in:1", "UTF-16LE; set `encoding`")]);
}

#[tokio::test]
async fn utf16_without_a_mark_names_the_encoding() {
    let outcome = read(Input::new(utf16("1")).source(format::json_lines::<u8>())).await;
    outcome.assert_rejected(&[("in:1", "utf-16le")]);
}

#[test]
fn an_unknown_encoding_is_refused() {
    assert_says("klingon".parse::<Encoding>().unwrap_err(), &["klingon", "windows-1252"]);
}

#[tokio::test]
async fn a_line_past_the_limit_is_rejected_with_its_start() {
    let (fits, too_long) = ("x".repeat((4 << 20) - 1), "y".repeat(9 << 20));
    let outcome = read(Input::new(format!("{fits}\n{too_long}\r\nafter\n{too_long}")).lines()).await;
    assert!(outcome.records == [&fits, "after"]);
    assert_eq!(outcome.places(), ["in:1", "in:3"]);
    outcome.assert_rejected(&[("in:2", "4194304 bytes"), ("in:4", "`max_record_size`")]);
    assert_eq!(outcome.rejected[0].0.raw, [b'y'; 1024]);
}

#[tokio::test]
async fn a_limit_of_zero_is_refused() {
    assert_says(
        try_read(Input::new("a").lines().max_record_size(0)).await.unwrap_err(),
        &["max_record_size"],
    );
}

#[tokio::test]
async fn what_is_not_a_file_is_refused_without_blocking() {
    let input = Input::new("");
    let (folder, pipe) = (input.path().with_file_name("."), input.path().with_file_name("pipe"));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let absent = input.path().with_file_name("absent");
    for (path, words) in [(folder, "a folder"), (pipe, "`stdin`"), (absent, "absent: No such file")] {
        let source = FileSource::new(path, format::lines(Text));
        assert_says(source.splits().await.unwrap_err(), &[words]);
        assert_says(try_read::<String>(source).await.unwrap_err(), &[words]);
    }
}

#[test]
fn the_name_does_not_depend_on_the_folder() {
    assert_eq!(Input::new("").lines().name(), "file in");
}
