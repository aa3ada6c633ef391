//! The control plane as a library, with jobs written in Rust.

use std::time::Duration;

use redbrook_control::{Action, AuditOutcome, Change, ControlPlane, Definition, JobState, Worker};
use redbrook_core::Result;
use redbrook_flow::aggregate::count;
use redbrook_flow::{Collect, Items, Job, MemoryStore};
use redbrook_job::{Context, JobFile};
use redbrook_redis::Redis;
use redbrook_services::Services;
use redbrook_services::limit::Limit;
use redbrook_testkit::{Cluster, Server, eventually};

fn program(name: &str) -> Definition {
    Definition::Program(name.into())
}

/// Counts each word, and multiplies the count.
fn counting(words: &Items<String>, rows: &Collect<u64>, factor: u64) -> impl Fn(Job) -> Result<Job> + use<> {
    let (words, rows) = (words.clone(), rows.clone());
    move |job| {
        let counts = job.read(words.clone()).key_by(String::clone).running(count()).id("counts");
        counts.map(move |(_, count)| count * factor).write(rows.clone());
        Ok(job)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_is_upgraded_to_another_on_a_cluster_and_keeps_its_state() {
    let cluster = Cluster::start();
    let store = Redis::connect(&cluster.url()).await.unwrap().store();
    let (words, rows, plane) = (Items::open(1), Collect::new(), ControlPlane::new(store.clone()));
    let worker = Worker::new(store)
        .program("one", counting(&words, &rows, 1))
        .program("ten", counting(&words, &rows, 10));
    let operate = async {
        plane.submit("words", program("one")).await.unwrap();
        words.extend(0, ["a".into()]);
        rows.wait_for(1).await;
        let impatient = plane.clone().patience(Duration::from_millis(200));
        let unknown = impatient.upgrade("words", program("other"), Change::default()).await.unwrap_err();
        assert!(unknown.to_string().contains("no worker took"), "{unknown}");

        assert_eq!(plane.upgrade("words", program("ten"), Change::default()).await.unwrap().version, 2);
        words.extend(0, ["a".into()]);
        assert_eq!(rows.wait_for(2).await, [1, 20]);
        assert!(plane.key_state("words", "counts", &["a"]).await.unwrap()[0].value.to_string().contains('2'));
        eventually("it to be listed", async || plane.list().await.unwrap()[0].state == JobState::Running)
            .await;
    };
    worker.run_until(operate).await.unwrap();
    assert!(plane.workers().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_worker_that_is_behind_cannot_undo_an_upgrade() {
    let (store, build) = (MemoryStore::new(), counting(&Items::open(1), &Collect::new(), 1));
    let deploy = async |version| {
        build(Job::new("words")).unwrap().revision(version).upgrade(true).prepare(store.clone()).await
    };
    deploy(1).await.and(deploy(3).await).unwrap();
    assert!(deploy(2).await.unwrap_err().to_string().contains("is at version 3"));
}

#[tokio::test]
async fn a_hook_refuses_an_action_and_the_audit_log_has_that() {
    let plane = ControlPlane::new(MemoryStore::new())
        .authorize(|request| if request.actor == "guest" { Err("guests only look".into()) } else { Ok(()) });
    plane.clone().actor("ops").submit("words", program("one")).await.unwrap();
    let refusal = plane.clone().actor("guest").stop("words").await.unwrap_err();
    assert_eq!(refusal.to_string(), "guest may not stop job words: guests only look");
    assert_eq!(plane.status("words").await.unwrap().state, JobState::Stalled);
    let log = plane.audit("words").await.unwrap();
    let log: Vec<_> = log.iter().map(|entry| (&*entry.actor, entry.action, entry.outcome)).collect();
    assert_eq!(
        log,
        [("ops", Action::Submit, AuditOutcome::Done), ("guest", Action::Stop, AuditOutcome::Refused)]
    );
}

#[tokio::test]
async fn a_named_rate_limit_is_shared_through_redis() {
    let server = Server::start();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let text = "name: paced\nsource: {values: [{k: a}]}\nsinks: [{stream: {key: out}}]
steps: [rate_limit: {per_second: 0.001, by: [k], name: api}]";
    let job = JobFile::parse(text, "job.yaml", |_| None).unwrap().build(&Context::new().redis(redis.clone()));
    job.unwrap().run(redis.store()).await.unwrap();
    let limit = Limit::token_bucket(1, Duration::from_secs(1_000), 1);
    let limiter = Services::connect(&server.url()).await.unwrap().limiter("api", limit).unwrap();
    assert!(
        !limiter.try_acquire("a").await.unwrap().is_allowed()
            && limiter.try_acquire("b").await.unwrap().is_allowed()
    );
}
