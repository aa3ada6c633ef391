//! What `check` says of a query: its mistakes with their places, whether it only appends, and which state grows. Also the rows of
//! queries that are unlikely to be generated.

use redbrook_job::{Changelog, Context, JobFile, JobFileError, Query};
use serde_json::{Value, json};

const SOURCES: &str = "\
name: test
sources:
  bid:
    file: {path: bid.jsonl}
    fields: {price: int}
    time: {field: at}
  auction:
    file: {path: auction.jsonl}
    time: {field: at}
  orders:
    file: {path: orders.jsonl}
    changes: true
    key: [id]
  plain:
    file: {path: plain.csv}
sinks:
  - stdout: {}
";

fn parse(rest: &str) -> Result<JobFile, JobFileError> {
    JobFile::parse(&format!("{SOURCES}{rest}\n"), "job.yaml", |_| None)
}

fn query(sql: &str) -> Result<JobFile, JobFileError> {
    parse(&format!("sql: |\n  {}", sql.replace('\n', "\n  ")))
}

/// `^` stands before the place that the report must point at.
#[test]
fn a_mistake_is_shown_at_its_place_with_its_fix() {
    for (marked, words) in [
        ("select * from ^bids", "did you mean `bid`?"),
        ("select price,\n  ^bidder, count(*) from bid group by price", "any_value(bidder)"),
        ("select ^status from orders o join auction a on a.id = o.id", "`o.status` or `a.status`"),
        ("select ^at from bid b join auction a on a.id = b.auction", "several tables have `at`"),
        ("select ^x.id from orders o join auction a on a.id = o.id", "unknown table `x`"),
        ("select id from (select id from orders) where id > 1 and ^idd > 2", "did you mean `id`?"),
        ("select sum(price), ^summ(price) from bid", "did you mean `sum`?"),
        ("select count(*) from bid where ^count(*) > 1", "`having`"),
        ("select max(^max(price)) from bid", "cannot be used in an aggregate"),
        ("select * from bid where ^rank() over (order by price) = 1", "`qualify`"),
        ("select ^row_number() from bid", "needs an `over`"),
        ("select sum(price) over ^w from bid", "unknown window `w`"),
        ("select 1 from bid b join ^auction a on a.id > b.auction", "needs an equality"),
        ("select 1 from bid, ^auction", "needs an equality"),
        ("select 1 from bid join ^bid on true", "give one of them an alias"),
        (
            "select (select max(b.price) from bid b where ^b.auction < a.id) from auction a",
            "only by equality",
        ),
        ("select (^select id, at from auction) from bid", "one column"),
        ("select id from orders union ^select id, at from auction", "2 columns"),
        ("select price from bid union ^select at from auction", "cannot be mixed"),
        ("select price from bid ^except all select id from orders", "not supported"),
        ("select 1 from bid where (auction, price) not in (^select id, 1 from auction)", "`not exists`"),
        ("select * exclude (^b.price) from bid b", "bare names"),
        ("select price from bid group by ^2", "count from 1 to 1"),
        ("select price from bid limit ^'ten'", "whole number"),
        ("select ^uuid() from orders", "rows that can be taken back"),
        ("select id from orders where id > 1 and ^random() < 0.5", "rows that can be taken back"),
        ("select * from bid where ^price > 9 or at > now()", "at > now() - interval"),
        ("select * from ^session(bid, at, interval '1 minute')", "group by `window_start`"),
        ("select * from ^hop(bid, at, interval '1 hour', interval '1 minute')", "the step comes first"),
        ("select * from tumble(bid, at, interval ^'1 month')", "date_trunc"),
        (
            "select 1 from bid b join auction for system_time as of ^b.price a on a.id = b.auction",
            "event time",
        ),
        ("select sum(^amount) from plain", "`fields: {amount: float}`"),
        ("with ^recursive t as (select 1) select * from t", "not supported"),
        ("^delete from bid", "starts with `select`"),
        ("select 1; ^select 2", "`views`"),
        ("select price from bid where price >^)", "not valid SQL"),
    ] {
        let Err(error) = query(&marked.replace('^', "")) else { panic!("{marked} was accepted") };
        let (before, report) = (&marked[..marked.find('^').unwrap()], error.to_string());
        let line = SOURCES.lines().count() + 2 + before.matches('\n').count();
        let column = 3 + before.rsplit('\n').next().unwrap().chars().count();
        assert!(
            report.contains(&format!("job.yaml:{line}:{column}")) && report.contains(words),
            "{marked}\n{report}"
        );
    }
}

#[test]
fn a_query_past_the_limits_is_refused() {
    let doubling = (1..40).map(|n| format!(", a{0} + a{0} as a{n}", n - 1)).collect::<String>();
    for (sql, words) in [
        (format!("select {}1{}", "(".repeat(5_000), ")".repeat(4_000)), "levels deep"),
        (format!("{}bid{}", "select * from (".repeat(200), ")".repeat(200)), "levels deep"),
        (format!("select 1{}", " + price".repeat(6_000)), "more than 10000 words"),
        (format!("select 1{} from bid", " + price".repeat(4_000)), "too long"),
        (vec!["select id from orders"; 200].join(" union all "), "more than 100 tables"),
        (format!("select 1 as a0{doubling}"), "repeats too much"),
        (format!("{}select 1{}", "select *, * from (".repeat(14), ")".repeat(14)), "more than 2000 columns"),
    ] {
        let Err(error) = query(&sql) else { panic!("{words}: it was accepted") };
        assert!(error.cause().contains(words), "{words}: {}", error.cause());
    }
    let numbers = Vec::from_iter((0..50_000).map(|number| number.to_string())).join(",");
    assert!(query(&format!("select price from bid where price in ({numbers})")).is_ok());
}

#[test]
fn what_event_time_bounds_only_appends_and_frees_its_state() {
    let windows = "(select auction, window_start, count(*) as n from tumble(bid, at, interval '1 minute') group by 1, 2)";
    for (sql, appends, grows) in [
        ("select price from bid where price > 1", true, false),
        ("select b.price from bid b join auction a on a.id = b.auction", true, true),
        ("select b.price from bid b left join auction a on a.id = b.auction", false, true),
        (
            "select b.price from bid b full join auction a on a.id = b.auction and a.at between b.at and b.at + interval '1 hour'",
            true,
            false,
        ),
        (
            "select b.price from bid b, auction a where a.id = b.auction and b.at > a.at and b.at - interval '1 hour' < a.at",
            true,
            false,
        ),
        (
            "select b.price from bid b left join auction for system_time as of b.at a on a.id = b.auction",
            true,
            false,
        ),
        ("select auction, count(*) from bid group by 1", false, true),
        ("select date_trunc('month', at), count(*) from bid group by 1", true, false),
        (
            "select hr, count(*) from (select time_bucket(interval '1 hour', at) as hr from bid) group by hr",
            true,
            false,
        ),
        (
            "select count(*) from session(bid, at, interval '1 minute') group by bidder, window_end",
            true,
            false,
        ),
        ("select count(*) from tumble(bid, now(), interval '1 minute') group by window_start", true, false),
        (
            "select max(window_end) from hop(bid, at, interval '1 minute', interval '1 hour') group by window_start",
            true,
            false,
        ),
        (&format!("select max(n) from {windows} group by window_start"), true, false),
        (&format!("select sum(n) from {windows} group by date_trunc('hour', window_start)"), true, false),
        (
            &format!("select a.n from {windows} a left join {windows} b using (auction, window_start)"),
            true,
            false,
        ),
        (
            &format!(
                "select * from {windows} qualify rank() over (partition by window_start order by n desc) <= 3"
            ),
            true,
            false,
        ),
        (
            &format!(
                "select count(*) from {windows} w join tumble(bid, at, interval '1 minute') b \
                 on b.window_start = w.window_start group by w.window_start"
            ),
            true,
            false,
        ),
        (
            "select count(*) from (from bid union all from auction) group by date_trunc('hour', at)",
            true,
            false,
        ),
        (
            "select count(*) from (select * exclude (price) from bid) group by date_trunc('hour', at)",
            true,
            false,
        ),
        (
            "with t as (select *, price * 2 as twice from bid) \
             select count(*) from (select at from t union all select at from t) group by date_trunc('hour', at)",
            true,
            false,
        ),
        (
            "with t as (from tumble(bid, at, interval '1 minute')) \
             select count(*) from t a join t b using (window_start) group by window_start",
            true,
            false,
        ),
        (
            "select b.price from bid b join auction for system_time as of b.at a on a.id = b.auction \
             where b.at > now() - interval '15 minutes'",
            false,
            false,
        ),
        (
            "select b.price from bid b join auction a on a.id = b.auction where greatest(a.at, b.at) < now()",
            false,
            true,
        ),
        ("select count(*) from bid group by date_trunc('day', at - interval '5 hours')", true, false),
        (
            "select count(*) from tumble(bid, at, interval '1 minute') b \
             join auction for system_time as of b.at a on a.id = b.auction group by window_start, a.seller",
            true,
            false,
        ),
        ("select lag(price) over (order by at) from bid", true, false),
        ("select lead(price) over (order by at) from bid", false, true),
        ("select price from bid order by price desc limit 3", false, false),
        ("select price from bid where at > now() - interval '15 minutes'", false, false),
    ] {
        let file = query(sql).unwrap_or_else(|error| panic!("{error}"));
        let plan = file.explain();
        let result = &plan.nodes[plan.nodes.last().unwrap().inputs[0].from - 1];
        let found = (
            result.changelog == Changelog::Append,
            plan.nodes.iter().any(|node| node.growing_state.is_some()),
        );
        assert_eq!(found, (appends, grows), "{sql}\n{plan}");
        let _job = file.build(&Context::new()).unwrap_or_else(|error| panic!("{sql}\n{error}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_queries_give_their_rows() {
    let at = |time: &str| format!("2024-01-01T00:{time}Z");
    let t = [(1, 1, "00:00"), (2, 1, "01:00"), (3, 1, "02:01"), (4, 2, "00:30")]
        .map(|(id, k, time)| json!({"id": id, "k": k, "at": at(time)}));
    let u = [json!({"k": 2, "y": 4}), json!({"k": 3, "y": 1})];
    for (sql, expected) in [
        ("select * exclude (at) from t join u using (k)", json!([{"id": 4, "k": 2, "y": 4}])),
        ("select * from t right join u using (k) where id is null", json!([{"k": 3, "y": 1}])),
        ("with w as (from u where k = 3) from w where y = 1", json!([{"k": 3, "y": 1}])),
        (
            "select coalesce(z, 0) + 1 as z from u group by coalesce(z, 0) + 1 having coalesce(z, 0) + 1 = 1",
            json!([{"z": 1}]),
        ),
        ("select * replace (y * 2 as y) from u where k = 2", json!([{"k": 2, "y": 8}])),
        ("select distinct * exclude (id, at) from t order by k", json!([{"k": 1}, {"k": 2}])),
        ("select id from (from t order by id desc) limit 2", json!([{"id": 4}, {"id": 3}])),
        ("select 3 in (select k from u) as a, 1 in (select k from u) as b", json!([{"a": true, "b": false}])),
        ("select id from t where (k, id) in (select k, y from u)", json!([{"id": 4}])),
        (
            "select id from t where k = any (select k from u) and id <> all (select k from u)",
            json!([{"id": 4}]),
        ),
        (
            "select id from t where exists (from u where u.k = t.k and u.y >= t.id limit 1)",
            json!([{"id": 4}]),
        ),
        (
            "select y from (select k, (select max(id) from t) as top from t) a left join u on u.k = a.k and y <= top where a.k = 2",
            json!([{"y": 4}]),
        ),
        (
            "select e from (select exists (from u where u.k = t.k) as e from t group by k) where e",
            json!([{"e": true}]),
        ),
        (
            "select count(*) as n, window_end from session(t, at, interval '1 minute') group by k, window_end order by 2",
            json!([
                {"n": 1, "window_end": at("01:30")},
                {"n": 2, "window_end": at("02:00")},
                {"n": 1, "window_end": at("03:01")},
            ]),
        ),
    ] {
        let rows = Query::new(sql).records("t", &t).records("u", &u).rows::<Value>().await;
        assert_eq!(Value::from(rows.unwrap_or_else(|error| panic!("{sql}\n{error}"))), expected, "{sql}");
    }
}

#[test]
fn a_view_or_a_named_query_is_computed_once() {
    let totals = "select auction, sum(price) as total from bid group by 1";
    let twice = "select * from totals where total = (select max(total) from totals)";
    for rest in [
        format!("views:\n  best: {twice}\n  totals: {totals}\nsql: select * from best"),
        format!("sql: with totals as ({totals}) {twice}"),
    ] {
        let plan = parse(&rest).unwrap().explain();
        let sums = plan.nodes.iter().filter(|node| node.detail.contains("aggregating [sum("));
        assert_eq!(sums.count(), 1, "{plan}");
    }
}

#[test]
fn a_job_says_what_its_sources_lack() {
    for (rest, words) in [
        ("", "needs a query"),
        ("source: {stdin: {}}\nsql: select 1", "not both"),
        ("views: {a: select * from b, b: select * from a}\nsql: select * from a", "read each other"),
        ("views: {Bid: select 1}\nsql: select 1", "two tables have the name"),
        (
            "sql: select id from orders\nsteps:\n  - running: {aggregate: {n: count(*)}}",
            "these rows can change",
        ),
        ("sql: select id from orders\nsteps:\n  - set: {tag: uuid()}", "taken back"),
    ] {
        let Err(error) = parse(rest) else { panic!("{rest} was accepted") };
        assert!(error.cause().contains(words), "{rest}\n{error}");
    }
}
