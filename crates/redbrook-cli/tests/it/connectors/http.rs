use std::time::Duration;

use redbrook_testkit::Mosquitto;
use serde_json::{Value, json};

use super::{job, start, written};
use crate::support::Desk;
use crate::web::Web;

fn poll(web: &Web, options: &str) -> Desk {
    job(&format!(
        "source:\n  http: {{url: '{}/items?size=2', {options}}}\nsinks:\n  - file: {{path: out.jsonl}}",
        web.url
    ))
}

fn numbers(desk: &Desk) -> Vec<Value> {
    written(desk, "out.jsonl").iter().map(|row| row["n"].clone()).collect()
}

#[test]
fn pages_are_followed_by_link_by_url_and_by_cursor() {
    for paging in ["link: true", "url: meta.url", "cursor: meta.next, parameter: after"] {
        let web = Web::start(|request| match request.line.split(' ').nth(1).unwrap() {
            "/items?size=2" => "302 Found\nlocation: /moved?size=2".into(),
            "/moved?size=2" => {
                let (url, meta) =
                    ("/items?size=2&after=a%26b", json!({"url": "items?size=2&after=a%26b", "next": "a&b"}));
                format!(
                    "200 OK\nlink: <{url}>; rel=\"next\"\n\n\u{feff}{}",
                    json!({"data": {"rows": [{"n": 1}, 5]}, "meta": meta})
                )
            }
            "/items?size=2&after=a%26b" => r#"200 OK

{"data": {"rows": [{"n": 12345678901234567890.5}]}, "meta": {"next": null}}"#
                .into(),
            _ => "404 Not Found".into(),
        });
        let desk =
            poll(&web, &format!("records: data.rows, paging: {{{paging}}}, headers: {{X-Key: secret}}"));
        desk.run("run job.yaml").exited(3).said(&["record 2 of a page", "1 rejected"]);
        assert_eq!(numbers(&desk).len(), 2);
        assert!(web.requests().iter().all(|request| request.headers["x-key"] == "secret"));
    }
}

#[test]
fn an_etag_spares_a_repeat_and_retry_after_is_kept() {
    let mut answers = [
        "200 OK\netag: \"1\"\n\n[{\"n\":1}]",
        "429 Slow Down\nretry-after: 2",
        "304 Same",
        "200 OK\n\n{\"n\":2}",
    ]
    .into_iter();
    let web = Web::start(move |_| answers.next().unwrap_or("204 Nothing").into());
    let desk = poll(&web, "every: 10ms");
    start(&desk, "")
        .wait_for("the second record", |job| numbers(&desk).len() == 2 && job.stderr().contains("429"));
    let requests = web.requests();
    assert_eq!(numbers(&desk), [1, 2]);
    assert!(requests[1..4].iter().all(|request| request.headers["if-none-match"] == "\"1\""));
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(2));
}

#[test]
fn an_answer_that_cannot_be_used_stops_the_job_and_keeps_the_url_secret() {
    let elsewhere = Web::start(|_| "200 OK\n\n[]".into());
    for (answer, options, words) in [
        ("401 No\n\nbad token".into(), "", "401 Unauthorized: bad token"),
        ("200 OK\n\n<html>".into(), "", "not JSON"),
        ("200 OK\n\n{\"items\": []}".into(), "records: data", "where it has [\"items\"]"),
        (
            format!("200 OK\nlink: <{}>; rel=next\n\n[]", elsewhere.url),
            "paging: {link: true}",
            "another server",
        ),
        (format!("307 Go\nlocation: {}", elsewhere.url), "", "another server"),
    ] {
        let web = Web::start(move |_| String::clone(&answer));
        assert!(!poll(&web, options).run("run job.yaml").exited(1).said(&[words]).stderr.contains("size=2"));
    }
    assert!(elsewhere.requests().is_empty());
}

fn post(web: &Web, options: &str) -> Desk {
    job(&format!(
        "source:\n  values: [{{n: 0}}, {{n: 1}}, {{n: 2}}]\nsinks:\n  - http: {{url: '{}/hook', {options}}}",
        web.url
    ))
}

#[test]
fn a_post_is_repeated_under_its_key_and_the_ones_before_it_are_not() {
    let mut answers = ["201 Made", "503 Later\nretry-after: 2", "hang up"].into_iter();
    let web = Web::start(move |_| answers.next().unwrap_or("200 OK").into());
    post(&web, "").run("run job.yaml").exited(0).said(&["at least once", "503"]);
    let requests = web.requests();
    assert_eq!(requests.iter().map(|request| &request.body[5..6]).collect::<String>(), "01112");
    let mut keys: Vec<_> = requests.iter().map(|request| &request.headers["idempotency-key"]).collect();
    keys.dedup();
    assert_eq!((keys.len(), &*requests[0].headers["content-type"]), (3, "application/json"));
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(2));
}

#[test]
fn a_record_that_always_fails_is_given_up_and_a_wrong_url_stops_the_job() {
    let web = Web::start(|request| {
        if request.body.contains('1') { "500 Oops\nretry-after: 0" } else { "200 OK" }.into()
    });
    post(&web, "max_attempts: 3, concurrency: 2").run("run job.yaml").exited(3).said(&["500", "1 rejected"]);
    assert_eq!(web.requests().len(), 5);
    post(&Web::start(|_| "404 Not Found".into()), "")
        .run("run job.yaml")
        .exited(1)
        .said(&["404", "check the URL"]);
}

#[test]
fn mqtt_gives_the_topic_over_tls_and_keeps_what_comes_while_the_job_is_away() {
    let broker = Mosquitto::start();
    let (url, ca) = broker.tls();
    let desk = job(&format!(
        "source:\n  mqtt: {{url: '{url}?tls_ca={ca}', topics: [room/+], format: text, metadata: m}}\n  fields: {{data: float}}\n\
         steps:\n  - select: {{topic: m.topic, degrees: data}}\nsinks:\n  - stdout: {{}}"
    ));
    let run = || start(&desk, "--catch-up").finish().exited(0).rows();
    assert!(run().is_empty());
    broker.publish("room/1/other", &["1".into()]);
    broker.publish("room/2", &["21.5".into()]);
    assert_eq!(run(), [json!({"topic": "room/2", "degrees": 21.5})]);
    assert!(run().is_empty());
}
