//! The `tests` of a job with `sql`.

use redbrook_job::JobFile;

fn failures(job: &str) -> Vec<Option<String>> {
    let file = JobFile::parse(&format!("name: j\nsinks: [stdout: {{}}]\n{job}"), "job.yaml", |_| None);
    file.unwrap_or_else(|error| panic!("{error}")).test().into_iter().map(|result| result.failure).collect()
}

#[test]
fn a_result_that_changes_is_expected_as_the_rows_that_it_leaves() {
    let failures = failures(
        "
sources:
  shops: {file: {path: shops.csv}}
  orders: {stream: {key: orders, format: json}, changes: true, key: [id]}
sql: select s.city, count(o.id) as orders from shops s left join orders o on o.shop = s.id group by 1
tests:
  - name: an order moves
    input:
      shops: [{id: a, city: Oslo}, {id: b, city: Bern}]
      orders: [{op: c, after: {id: 1, shop: a}}]
    then:
      - expect: [{city: Oslo, orders: 1}, {city: Bern, orders: 0}]
      - input: {orders: [{op: u, after: {id: 1, shop: b}}]}
    expect: [{city: Oslo, orders: 0}, {city: Bern, orders: 1}]
  - {name: a wrong row, input: {shops: [{id: a, city: Oslo}]}, expect: [{city: Oslo, orders: 1}]}
  - {name: a wrong name, input: {shop: []}, expect: []}
  - {name: no name, input: [{id: a}], expect: []}",
    );
    assert_eq!(failures[0], None);
    let said = [
        r#"unexpected: {"city":"Oslo","orders":0}"#,
        "did you mean `shops`?",
        "input: {shops: […], orders: […]}",
    ];
    for (failure, words) in failures[1..].iter().zip(said) {
        assert!(failure.as_ref().is_some_and(|failure| failure.contains(words)), "{failure:?}");
    }
}

#[test]
fn an_only_source_needs_no_name_and_rows_that_append_are_expected_once() {
    let job = "
sources: {clicks: {file: {path: clicks.jsonl}}}
sql: select page from clicks
tests:
  - name: twice the same
    input: [{page: a}, {page: a}]
    then: [expect: [{page: a}, {page: a}], input: {clicks: [{page: b}]}]
    expect: [{page: b}]";
    assert_eq!(failures(job), [None]);
}
