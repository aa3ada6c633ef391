use fastrand::Rng;
use redbrook_connectors::file::FileSource;
use redbrook_connectors::format;
use redbrook_core::Text;
use redbrook_core::source::{Extent, Flow, Reader, Source, Split};

use crate::support::{Input, Runs, assert_says, job, pairs, read, utf16};

/// Text that is thick with everything that a scanner must get right.
fn tangle(rng: &mut Rng, pieces: usize) -> Vec<u8> {
    const PIECES: [&str; 14] = [
        "a",
        "ü",
        "😀",
        ",",
        ",",
        "\n",
        "\n",
        "\r\n",
        "\r",
        "\"",
        "\"\"",
        " ",
        "1,\"x\ny\"\n",
        "a rather long cell",
    ];
    let body: String = (0..pieces).map(|_| PIECES[rng.usize(..PIECES.len())]).collect();
    let text = format!("Title\r\nshop,amount\r\n{body}");
    match rng.u8(..4) {
        0 => utf16(&format!("\u{feff}{text}")),
        1 => format!("\u{feff}{text}").into(),
        2 => text.bytes().map(|byte| if byte == b'y' { 0xff } else { byte }).collect(),
        _ => text.into(),
    }
}

fn source(input: &Input, seed: u64) -> FileSource<String> {
    let source = if seed.is_multiple_of(3) { input.lines() } else { input.source(pairs(&["shop"])) };
    source.max_record_size(if seed.is_multiple_of(2) { 30 } else { 4096 })
}

#[tokio::test]
async fn stopping_after_any_batch_changes_nothing() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        // The first few are longer than a block.
        let (pieces, largest_batch) = if seed < 4 { (100_000, 5000) } else { (200, 8) };
        let input = Input::new(tangle(&mut rng, pieces));
        let (source, straight) = (source(&input, seed), read(source(&input, seed)).await);
        assert!(!straight.records.is_empty(), "seed {seed}");
        let mut runs = Runs::new();
        loop {
            let limits: Vec<usize> = (0..rng.u8(1..4)).map(|_| rng.usize(1..largest_batch)).collect();
            if runs.run(&source, Extent::All, limits).await.unwrap() {
                break;
            }
        }
        assert!(runs.outcome == straight, "seed {seed}");
    }
}

#[tokio::test]
async fn catching_up_with_a_file_as_it_grows_changes_nothing() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let bytes = tangle(&mut rng, 200);
        let straight = read(source(&Input::new(&bytes), seed)).await;
        let (input, mut runs) = (Input::new(""), Runs::new());
        let (source, mut written) = (source(&input, seed), 0);
        while written < bytes.len() {
            let end = bytes.len().min(written + if written == 0 { 50 } else { rng.usize(1..60) });
            input.append(&bytes[written..end]);
            written = end;
            runs.finish(&source, Extent::CatchUp).await.unwrap();
        }
        runs.finish(&source, Extent::Drain).await.unwrap();
        assert_eq!(runs.outcome, straight, "seed {seed}");
    }
}

#[tokio::test]
async fn an_unfinished_line_is_read_once_it_is_complete() {
    let (input, mut runs) = (Input::new(""), Runs::new());
    let source = input.source(pairs(&["shop"]));
    for (text, records) in [("", 0), ("sh", 0), ("op\na\nb", 1), ("c\n\"d\n", 2), ("e\"\n", 3)] {
        input.append(text);
        runs.finish(&source, Extent::CatchUp).await.unwrap();
        assert_eq!(runs.outcome.records.len(), records, "after {text:?}");
    }
    assert_eq!(runs.outcome.records, ["shop=a", "shop=bc", "shop=d\ne"]);
    runs.outcome.assert_rejected(&[]);
}

#[tokio::test]
async fn catching_up_does_not_hide_a_missing_column() {
    let input = Input::new("price\n1\n");
    let error = Runs::new().finish(&input.source(pairs(&["shop"])), Extent::CatchUp).await.unwrap_err();
    assert_says(error, &["missing: \"shop\""]);
}

#[tokio::test]
async fn another_file_in_its_place_is_an_error() {
    let text: String = (0..1000).map(|number| format!("line {number}\n")).collect();
    let others = [
        String::new(),
        text[..text.len() - 1].to_owned(),
        text.replace("line 0\n", "LINE 0\n"),
        text.replace("line 999\n", "LINE 999\n"),
        text.replace("line 500\n", "line 500\nmore\n"),
    ];
    for encode in [|text: &str| text.as_bytes().to_vec(), |text: &str| utf16(&format!("\u{feff}{text}"))] {
        let (input, mut runs) = (Input::new(encode(&text)), Runs::new());
        runs.finish(&input.lines(), Extent::CatchUp).await.unwrap();
        for other in &others {
            input.replace(encode(other));
            let error = runs.finish(&input.lines(), Extent::CatchUp).await.unwrap_err();
            assert_says(error, &["in was replaced", "line 1000", "--reset"]);
        }
        input.replace(encode(&format!("{text}more\n")));
        runs.finish(&input.lines(), Extent::CatchUp).await.unwrap();
        assert_eq!(runs.outcome.records.len(), 1001);
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_under_the_reader_is_an_error() {
    let input = Input::new(format!("{}\n", "x".repeat(999)).repeat(5000));
    let mut reader = input.lines().open(Split::new(job(), "in", None, Extent::All)).await.unwrap();
    input.replace("");
    for _ in 0..100 {
        if let Err(error) = reader.read(4096).await {
            return assert_says(error, &["in", "cut short"]);
        }
    }
    panic!("the reader took what was left for the whole file");
}

#[tokio::test]
async fn a_file_that_is_overwritten_under_the_reader_is_an_error() {
    let text: String = (0..5000).map(|number| format!("{number:0999}\n")).collect();
    let in_the_middle = text.replacen("0100\n", "XXXX\n", 1).replacen("4000\n", "XXXX\n", 1);
    for other in [text.replace('0', "1"), format!("more\n{text}"), in_the_middle] {
        let input = Input::new(&text);
        let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
        std::fs::File::open(input.path()).unwrap().set_modified(earlier).unwrap();
        let mut reader = input.lines().open(Split::new(job(), "in", None, Extent::All)).await.unwrap();
        reader.read(1).await.unwrap();
        input.replace(&other);
        let error = loop {
            match reader.read(4096).await {
                Ok(batch) => assert_ne!(batch.flow, Flow::Ended, "the reader gave lines of two files"),
                Err(error) => break error,
            }
        };
        assert_says(error, &["in", "overwritten"]);
    }
}

#[tokio::test]
async fn a_file_that_grows_under_the_reader_is_read_on() {
    let input = Input::new(format!("{}\n", "x".repeat(999)).repeat(5000));
    let mut reader = input.lines().open(Split::new(job(), "in", None, Extent::All)).await.unwrap();
    input.append("last\n");
    let mut lines = Vec::new();
    let mut flow = Flow::Behind;
    while flow != Flow::Ended {
        let batch = reader.read(4096).await.unwrap();
        flow = batch.flow;
        lines.extend(batch.records);
    }
    assert_eq!((lines.len(), lines[5000].as_str()), (5001, "last"));
}

#[tokio::test]
async fn a_matched_file_that_goes_away_unread_is_an_error_unless_gaps_are_allowed() {
    let input = Input::new("a\n");
    let source = || FileSource::<String>::new(input.path().with_file_name("i*"), format::lines(Text));
    let name = source().splits().await.unwrap().remove(0);
    std::fs::remove_file(input.path()).unwrap();
    let split = || Split::new(job(), name.clone(), None, Extent::All);

    assert_says(source().open(split()).await.err().unwrap(), &[&name, "put it back", "allow_gaps"]);
    let last = source().allow_gaps().open(split()).await.unwrap().read(10).await.unwrap();
    assert_eq!((last.records.len(), last.flow), (0, Flow::Ended));
}
