use redbrook_testkit::Server;

use crate::orders::{Orders, STREAMS, job};
use crate::rows::assert_same;
use crate::support::Desk;

/// Standard output is at least once, so only a stop that is really clean repeats no row.
#[test]
fn a_stopped_job_goes_on_where_it_was() {
    let (server, desk, mut orders) = (Server::start(), Desk::new(), Orders::new());
    let store = server.url();
    desk.write("job.yaml", &job("orders", STREAMS, "stdout: {}"));
    // With this lease, a run that had to wait for the last one's tasks would outlast the test's patience.
    let run = format!("run job.yaml --store {store} --lease 1h --json");

    let mut rows = Vec::new();
    for signal in ["INT", "TERM"] {
        let mut worker = desk.start(&run);
        worker.wait_for("rows were written", |worker| {
            orders.add(&server, 40);
            !worker.stdout().is_empty()
        });
        worker.signal(signal);
        let ended = worker.wait().exited(0);
        assert_eq!(ended.summary()["outcome"], "stopped");
        rows.extend(ended.rows());
    }
    orders.add(&server, 4000);
    rows.extend(desk.run(&format!("{run} --drain")).exited(3).rows());

    orders.assert_accounted_for(&rows, &desk.dead_letters("orders", &store));
    assert_same(rows, desk.run(&format!("{run} --drain --reset")).exited(3).rows());
}

#[test]
fn a_second_signal_does_not_wait_for_the_stop() {
    let (server, desk, mut orders) = (Server::start(), Desk::new(), Orders::new());
    desk.write("job.yaml", &job("orders", STREAMS, "stdout: {}"));
    orders.add(&server, 1000);
    let mut worker = desk.start(&format!("run job.yaml --store {}", server.url()));
    worker.wait_for("rows were written", |worker| !worker.stdout().is_empty());

    server.freeze();
    worker.signal("TERM");
    worker.wait_for("it began to stop", |worker| worker.stderr().contains("stopping"));
    worker.signal("INT");
    worker.wait().exited(1).said(&["stopped at once"]);
}

#[test]
fn a_frozen_worker_does_not_take_its_own_stall_for_silence() {
    let server = redbrook_testkit::Server::start();
    let job = "name: seconds
source: {stream: {key: in}, time: {idle_after: 100ms, advance_when_idle: true}}
steps: [{window: {tumble: 100ms, aggregate: {n: count(*)}}}]
sinks: [{stdout: {}}]";
    let desk = Desk::with(job, "");
    let add = || server.query::<String>(&["XADD", "in", "*", "a", "1"]);
    add();
    let mut worker = desk.start(&format!("run job.yaml --store {} --lease 1m", server.url()));
    worker.wait_for("the clock closed a window", |worker| worker.stdout().lines().count() == 1);

    // The read under way comes back empty, and the worker finds that reply long after it was true.
    worker.signal("STOP");
    let is_reading = || server.query::<String>(&["CLIENT", "LIST"]).contains("flags=b");
    redbrook_testkit::eventually_blocking("the blocking reads have timed out", || !is_reading());
    add();
    let added = std::time::Instant::now();
    redbrook_testkit::eventually_blocking("its window has ended", || added.elapsed().as_millis() > 300);
    worker.signal("CONT");
    worker.wait_for("the second record's window closed", |worker| worker.stdout().lines().count() == 2);
}
