//! A mistake in a job file shows its line, its cause and its fix.

use redbrook_job::{Context, JobFile, JobFileError};

const JOB: &str = "\
name: sales
source:
  file: {path: in.csv}
  fields: {amount: float}
  time: {field: at}
steps:
  - filter: amount > 0
  - window:
      tumble: 1m
      by: [shop]
      aggregate:
        total: sum(amount)
sinks:
  - stdout: {}
";

fn parse(text: &str) -> Result<JobFile, JobFileError> {
    let variables = |name: &str| match name {
        "FOUR" => Some("4".into()),
        "SNEAKY" => Some("1m\n      by: [other]".into()),
        _ => None,
    };
    JobFile::parse(text, "jobs/job.yaml", variables)
}

fn edited(from: &str, to: &str) -> Result<JobFile, JobFileError> {
    assert!(JOB.contains(from), "{from}");
    parse(&JOB.replacen(from, to, 1))
}

#[test]
fn the_report_points_into_the_file() {
    let report = edited("sum(amount)", "round(summ(amount))").unwrap_err().to_string();
    let expected = "\
unknown function `summ`
    ╭─[jobs/job.yaml:12:22]
 11 │       aggregate:
 12 │         total: round(summ(amount))
    ·                      ────
 13 │ sinks:
    ╰────
  help: did you mean `sum`?";
    assert_eq!(report, expected);
}

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    let sink = "stdout: {}";
    let source = "file: {path: in.csv}";
    let mut wrong = Vec::new();
    for (from, to, line, words) in [
        ("filter: amount > 0", "dedupe: {by: [shop], within: 0s}", 7, "above zero"),
        ("filter: amount > 0", "dedupe: {by: [], within: 1s}", 7, "at least one field"),
        ("filter: amount > 0", "dedupe: {by: [a], within: 1s, bloom: {keys: 0}}", 7, "at least 1 key"),
        ("filter: amount > 0", "running: {aggregate: {n: count(*)}, ttl: 0s}", 7, "above zero"),
        ("filter: amount > 0", "running: {by: [shop], aggregate: {}}", 7, "at least one aggregate"),
        ("filter: amount > 0", "rate_limit: {per_second: 0}", 7, "above zero"),
        ("name:", "nmae:", 1, "did you mean `name`?"),
        ("name: sales", "name: my sales", 1, "use letters, digits"),
        ("name: sales", "name: a\npartitions: 0", 2, "from 1 to 256"),
        ("name: sales", "name: a\npartitions: many", 2, "a whole number"),
        ("name: sales", "name: a\non_error: fial", 2, "did you mean `fail`?"),
        ("name: sales", "name: a\nname: b", 2, "duplicate"),
        (&format!("  {source}"), "\tfile: {path: \"${FOUR}.csv\"}", 3, "not tabs"),
        ("name: ", "name:\u{a0}", 2, "no-break space"),
        ("float", "ｆｌｏａｔ", 4, "expected `bool`"),
        ("  file:", "  flie:", 3, "did you mean `file`?"),
        ("  fields:", "  feilds:", 4, "did you mean `fields`?"),
        (source, "file: {pth: in.csv}", 3, "did you mean `path`?"),
        (source, "file: {}", 3, "`path` is missing"),
        (source, "file: in.csv", 3, "a mapping with keys such as `path`"),
        (source, "file: {path: in.dat}", 3, "set `format`"),
        (source, "file: {path: in.csv, encoding: klingon}", 3, "not an encoding"),
        (source, "file: {path: in.jsonl, separator: ';'}", 3, "`format: csv`"),
        (source, "file: {path: ${DATA}}", 3, "put a variable in quotes"),
        (source, "file: {path: \"${DATA}\"}", 3, "`DATA` is not set"),
        (source, "file: {path: in.csv}\n  stdin: {}", 4, "cannot be both `file` and `stdin`"),
        (source, "values: [1]", 3, "is a record"),
        (source, "generate: {rate: 0}", 3, "above 0"),
        (source, "generate: {fields: {amount: m}}", 3, "unknown field `m`"),
        (source, "stream: {key: a, field: data}", 3, "add `format: json`"),
        (source, "stream: {key: a, url: 'http://a'}", 3, "redis"),
        ("float", "flaot", 4, "did you mean `float`?"),
        ("float", "{type: float, unit: s}", 4, "only a timestamp takes options"),
        ("amount: float", "shop: string", 7, "`fields: {amount: float}`"),
        ("amount: float", "amount: float, at: bool", 5, "declared as a bool"),
        ("{field: at}", "{}", 5, "needs a `field`"),
        ("{field: at}", "{field: at, unit: millis}", 5, "`s`, `ms`, `us` or `ns`"),
        ("{field: at}", "{field: at, unit: s, format: '%Y'}", 5, "not both"),
        ("{field: at}", "{field: at, zone: Europe/Pariss}", 5, "did you mean `Europe/Paris`?"),
        ("{field: at}", "{field: at, max_delay: 5}", 5, "not a duration such as"),
        ("{field: at}", "{field: at, max_delay: -5s}", 5, "negative"),
        ("  time: {field: at}\n", "", 7, "add `time"),
        ("- filter", "- fliter", 7, "did you mean `filter`?"),
        ("amount > 0", "amount", 7, "used as a bool"),
        ("amount > 0", "amount >", 7, "not a valid expression"),
        ("amount > 0", ">-\n      amount > 0 and\n      lenght(shop) > 1", 9, "did you mean `length`?"),
        ("amount > 0", "'a' = shop", 7, "double quotes"),
        ("filter: amount > 0", "select: [shop, amuont, at]", 12, "did you mean `amuont`?"),
        ("filter: amount > 0", "select: [shop, shop]", 7, "two fields named `shop`"),
        ("filter: amount > 0", "select: []", 7, "has no fields"),
        ("filter: amount > 0", "explode: amount", 7, "used as a list"),
        (
            "filter: amount > 0",
            "{filter: 'true', id: a}\n  - {filter: 'true', id: a}",
            8,
            "two steps have the id",
        ),
        ("  - window", "    window", 8, "start each item with `- `"),
        ("tumble:", "tumbel:", 9, "did you mean `tumble`?"),
        ("1m", "0s", 9, "at least 1ms"),
        ("1m", "${SNEAKY}", 9, "not a duration"),
        ("total:", "shop:", 12, "two fields named `shop`"),
        ("[shop]", "[window_end]", 8, "two fields named `window_end`"),
        ("sum(amount)", "max(price)", 12, "`fields: {price: float}`"),
        (sink, "stdout: {}\n    steps:\n      - select: [totl]", 16, "did you mean `total`?"),
        (sink, "file: {path: ./sub/../in.csv}", 14, "which it also reads"),
        (sink, "file: {path: job.yaml}", 14, "which it also reads"),
        (sink, "file: {path: out}\nrejects:\n  file: {path: out}", 16, "which it also writes"),
        (sink, "stream: {key: a, by: [shop]}", 14, "`partitions`"),
        (sink, "stream: {key: a, partitions: 2, by: [shpo]}", 14, "did you mean `shop`?"),
        ("\n  - stdout: {}", " []", 13, "at least one sink"),
    ] {
        match edited(from, to) {
            Err(error)
                if error.line() == Some(line)
                    && format!("{} {:?}", error.cause(), error.help()).contains(words) => {}
            other => wrong.push(format!(
                "{to}: {}",
                other.map_or_else(|error| error.to_string(), |_| "accepted".into())
            )),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn variables_stand_for_numbers_and_durations() {
    let job =
        JOB.replace("name: sales", "name: sales-${FOUR}\npartitions: ${FOUR}").replace("1m", "${SIZE:-5}m");
    assert_eq!(parse(&job).unwrap().name(), "sales-4");
}

#[test]
fn a_file_saved_on_windows_has_its_mistakes_in_the_same_place() {
    let text = format!("\u{feff}# Zürich\n{}", JOB.replace("tumble", "tumbel")).replace('\n', "\r\n");
    let report = parse(&text).unwrap_err().to_string();
    assert!(report.contains("job.yaml:10:7"), "{report}");
}

#[test]
fn no_part_of_a_job_file_makes_the_checker_panic() {
    let text = JOB.replace("shop", "städte");
    let cuts: Vec<_> = text.char_indices().map(|(at, _)| at).collect();
    for pair in cuts.windows(2) {
        for damaged in [text[..pair[0]].to_owned(), format!("{}{}", &text[..pair[0]], &text[pair[1]..])] {
            if let Err(error) = parse(&damaged) {
                assert!(error.to_string().contains("job.yaml"), "{damaged}");
            }
        }
    }
}

#[test]
fn a_missing_file_is_named() {
    let error = JobFile::load("no/such/job.yaml").unwrap_err();
    assert!(error.to_string().starts_with("no/such/job.yaml: cannot read the job file"), "{error}");
    assert_eq!((error.path().to_str(), error.line()), (Some("no/such/job.yaml"), None));
}

#[test]
fn a_stream_needs_a_url_or_a_store_on_redis() {
    let error = edited("stdout: {}", "stream: {key: totals}").unwrap().build(&Context::new()).err().unwrap();
    assert_eq!(error.line(), Some(14));
    assert!(error.help().is_some_and(|help| help.contains("`url`") && help.contains("--store redis://")));
}
