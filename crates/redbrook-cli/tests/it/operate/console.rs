//! The console's API and its metrics.

use std::collections::BTreeSet;

use redbrook_testkit::{eventually_blocking, promtool};
use serde_json::{Value, json};

use super::{COPY, Http, Site, TOKEN};
use crate::support::{Running, repository};

/// It would set `window.ran`, if it were ever taken for markup.
pub(super) const MARKUP: &str = r#"<img src=x onerror="window.ran=1"><script>window.ran=1</script>"#;

/// Something for every page, with markup wherever users can write.
pub(super) fn furnish(site: &Site) -> Vec<Running> {
    let with_markup = |arguments: &str| {
        let mut command = site.desk.command(&format!("{arguments} --store {}", site.server.url()));
        let arguments: Vec<_> =
            command.get_args().map(|it| it.to_str().unwrap().replace("MARKUP", MARKUP)).collect();
        command = site.desk.command("");
        Running::start(command.args(arguments), None)
    };
    let worker = site.worker();
    site.submit(COPY);
    site.add("in", &["n", MARKUP]);
    site.await_status("copy", |status| status["dead_letters"] == 1);
    site.desk.write("job.yaml", &format!("# {MARKUP}\n{}", COPY.replace("int", "string")));
    with_markup("job upgrade job.yaml --as MARKUP").finish().exited(0);
    site.submit(
        &std::fs::read_to_string(repository().join("crates/redbrook-cli/src/demo.yaml"))
            .unwrap()
            .replace("2000", "200"),
    );

    site.add("mail", &["data", MARKUP]);
    site.add(MARKUP, &["a", "1"]);
    let mut consume = site
        .desk
        .command(&format!("queue consume mail --group sender --until-empty --broker {}", site.server.url()));
    Running::start(consume.args(["--exec", "cat >&2; exit 65"]), None).finish().exited(3);
    site.ok("config set greeting hello");
    with_markup("config set greeting MARKUP --description MARKUP").finish().exited(0);
    with_markup("registry register billing 8443 --host 10.0.0.7 --permanent --metadata note=MARKUP")
        .finish()
        .exited(0);
    vec![worker]
}

fn assert_promtool_accepts(arguments: &[&str], input: &str) {
    let mut check = Running::start(promtool().args(arguments), None);
    check.send(input);
    check.finish().exited(0);
}

#[test]
fn promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries() {
    let site = Site::new();
    let (_running, console) = (furnish(&site), site.console());
    site.desk.write("run.yaml", &COPY.replace("name: copy", "name: direct"));
    let run = Http::of(site.start_with("run run.yaml --listen 127.0.0.1:0", &[]));
    let worker = Http::of(site.worker_with("--listen 127.0.0.1:0", &[]));
    let consume = format!(
        "queue consume mail --group g --exec true --listen 127.0.0.1:0 --broker {}",
        site.server.url()
    );
    let consumer = Http::of(site.desk.start(&consume));
    for (process, sample) in [
        (&console, r#"redbrook_job_rejected_total{name="direct"} 1"#),
        (&console, r#"redbrook_job_state{name="copy",state="running"} 1"#),
        (&console, r#"redbrook_source_lag_records{name="copy",step="source-1",split="in"} 0"#),
        (&console, r#"redbrook_job_watermark_timestamp_seconds{name="shop-revenue"}"#),
        (&console, r#"redbrook_group_dead_letters{topic="mail",group="sender"} 1"#),
        (&run, r#"redbrook_job_read_total{name="direct"} 1"#),
        (&worker, r#"redbrook_worker_job_version{name="copy"} 2"#),
        (&consumer, r#"redbrook_consumer_acked_total{topic="mail",group="g"} 1"#),
    ] {
        eventually_blocking(sample, || process.get("/metrics").contains(sample));
        assert_promtool_accepts(&["check", "metrics"], &process.get("/metrics"));
        assert_eq!((&*process.get("/health"), &*process.get("/ready")), ("ok\n", "ready\n"));
    }

    let [rules, dashboard] = ["alerts.yaml", "dashboard.json"]
        .map(|name| std::fs::read_to_string(repository().join("deploy").join(name)).unwrap());
    let assert_rules_pass = |text: &str| {
        site.desk.write("rules.yaml", text);
        assert_promtool_accepts(&["check", "rules", site.desk.path("rules.yaml").to_str().unwrap()], "");
    };
    assert_rules_pass(&rules);
    let panels =
        serde_json::from_str::<Value>(&dashboard.replace("$__rate_interval", "5m")).unwrap()["panels"].take();
    let queries = panels.as_array().unwrap().iter().map(
        |panel| json!({"record": format!("panel:{}", panel["id"]), "expr": panel["targets"][0]["expr"]}),
    );
    assert_rules_pass(&json!({"groups": [{"name": "panels", "rules": Vec::from_iter(queries)}]}).to_string());

    let (used, served) = (rules + &dashboard, console.get("/metrics"));
    let names =
        used.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("redbrook_"));
    let missing: BTreeSet<_> = names.filter(|name| !served.contains(&format!("# TYPE {name} "))).collect();
    assert_eq!(missing, BTreeSet::from(["redbrook_source_lag_seconds"]), "no job here reads a database");
}

#[test]
fn a_token_guards_reading_and_writing_and_other_sites_are_refused() {
    let mut site = Site::new();
    site.submit(COPY);
    let (bearer, pause) = (format!("authorization: Bearer {TOKEN}"), "POST /api/jobs/copy/pause");
    let open = Http::of(site.start_with("console --listen 127.0.0.1:0", &[]));
    assert_eq!(
        (open.json("/api/about")["writable"].clone(), open.ask(pause, &[&bearer], "").0),
        (json!(false), 403)
    );
    assert!(open.ask("GET /", &[], "").1.contains("default-src 'self'"));
    site.run("console --listen 0.0.0.0:0").exited(2).said(&["needs a token"]);
    site.start_with("console --listen 127.0.0.1:0", &[("REDBROOK_CONSOLE_TOKEN", "short")])
        .finish()
        .exited(2);

    let console = site.console();
    let own = format!("origin: http://{}", console.address);
    for (request, headers, body, status) in [
        (pause, &[][..], "", 401),
        (pause, &["authorization: Bearer 0123456789abcdeX"], "", 401),
        (pause, &[&bearer, "origin: http://elsewhere.example"], "", 403),
        (pause, &[&bearer, "origin: null"], "", 403),
        ("GET /api/jobs", &["host: elsewhere.example"], "", 403),
        ("GET /api/jobs/copy/pause", &[&bearer], "", 405),
        ("POST /api/jobs/copy/dead-letters/delete", &[&bearer], "{}", 400),
        ("POST /api/jobs/copy/dead-letters/delete", &[&bearer], &" ".repeat((64 << 10) + 1), 413),
        ("GET /api/jobs", &[], "", 401),
        ("GET /api/jobs/copy/versions", &[], "", 401),
        ("GET /api/about", &[], "", 401),
        ("GET /metrics", &[], "", 401),
        ("GET /", &[], "", 200),
        ("GET /ready", &[], "", 200),
        ("GET /api/topics?limit=0", &[&bearer], "", 400),
        ("GET /api/topics?order=lag&after=mail", &[&bearer], "", 400),
        ("POST /api/jobs/copy/rescale", &[&bearer], r#"{"version": 1}"#, 422),
        (pause, &[&bearer, &own], "", 200),
    ] {
        assert_eq!(console.ask(request, headers, body).0, status, "{request} {headers:?}");
    }
    assert_eq!(site.ok("job audit copy --json").rows().len(), 2);

    let flags = "console --listen 127.0.0.1:0 --allow-host ops.example --read-only";
    let named = Http::of(site.start_with(flags, &[("REDBROOK_CONSOLE_TOKEN", TOKEN)]));
    let ask =
        |request, headers: &[&str]| named.ask(request, &[&["host: ops.example"], headers].concat(), "").0;
    assert_eq!(
        [
            ask("GET /metrics", &[]),
            ask("GET /metrics", &[&bearer]),
            ask(pause, &[&bearer]),
            ask("GET /health", &[])
        ],
        [401, 200, 403, 200]
    );

    site.server.kill();
    eventually_blocking("the outage to show", || console.ask("GET /ready", &[], "").0 == 503);
    eventually_blocking("the metrics to show it", || console.get("/metrics").contains("redbrook_store_up 0"));
}

#[test]
fn a_frozen_store_shows_before_a_scrape_would_time_out() {
    let site = Site::new();
    let console = site.console();
    assert!(console.get("/metrics").contains("redbrook_store_up 1"));
    site.server.freeze();
    let began = std::time::Instant::now();
    assert!(console.get("/metrics").contains("redbrook_store_up 0"));
    assert!(began.elapsed().as_secs() < 10, "{:?}", began.elapsed());
    assert_eq!(console.ask("GET /ready", &[], "").0, 503);
}

#[test]
fn a_hundred_jobs_and_a_hundred_thousand_dead_letters_are_paged_without_keys() {
    let site = Site::new();
    let job = |name: &str, count| {
        format!(
            "name: {name}\nsource: {{generate: {{count: {count}}}}}\nsteps: [set: {{x: 1 / (n - n)}}]\nsinks: [{{stdout: {{}}}}]"
        )
    };
    let _worker = site.worker();
    site.submit(&job("many", 100_000));
    (1..100).for_each(|number| site.submit(&job(&format!("j{number}"), 1)));
    let console = site.console();
    let finished =
        |jobs: Value| jobs.as_array().unwrap().iter().filter(|job| job["state"] == "finished").count();
    eventually_blocking("every job to finish", || finished(console.json("/api/jobs")) == 100);
    assert_eq!(site.await_status("many", |_| true)["dead_letters"], 100_000);

    site.server.query::<()>(&["CONFIG", "RESETSTAT"]);
    let first = console.json("/api/jobs/many/dead-letters?limit=300");
    let second =
        console.json(&format!("/api/jobs/many/dead-letters?after={}", first["next"].as_str().unwrap()));
    assert_eq!(
        (&second["items"][0]["place"], second["items"].as_array().unwrap().len()),
        (&json!("generate:300"), 50)
    );
    assert_eq!(site.ok("job list --json").rows().len(), 100);
    assert_eq!(console.get("/metrics").matches("redbrook_job_dead_letters{").count(), 100);
    let calls = site.server.query::<String>(&["INFO", "commandstats"]);
    // Three pages of 256 letters, which the store's script reads one by one.
    assert!(!calls.contains("cmdstat_keys") && calls.contains("cmdstat_xrange:calls=768,"), "{calls}");
}
