//! Workers that join and leave a running job.

use std::collections::BTreeMap;

use redbrook_testkit::Server;

use crate::orders::{Orders, STREAMS, entries, job};
use crate::support::{Desk, Ended, Running};

/// Four splits and four partitions.
const TASKS: usize = 8;

/// No test lasts as long as a lease here, so a task that moves was handed over.
struct Team {
    server: Server,
    desk: Desk,
    orders: Orders,
}

impl Team {
    /// With a first worker, which has every task.
    fn start() -> (Self, Running) {
        let mut team = Self { server: Server::start(), desk: Desk::new(), orders: Orders::new() };
        team.desk.write("job.yaml", &job("shared", STREAMS, "stream: {key: totals, format: json}"));
        let mut first = team.join("job.yaml");
        first.wait_for("it took every task", |_| team.owners().len() == TASKS);
        team.await_rows(&mut first);
        (team, first)
    }

    fn join(&self, file: &str) -> Running {
        self.desk.start(&format!("run {file} --store {} --lease 1h --json", self.server.url()))
    }

    /// The token of each leased task. Every takeover draws a new one.
    fn owners(&self) -> BTreeMap<String, String> {
        let heads: Vec<String> = self.server.query(&["KEYS", "rb:*:head"]);
        let owner = |head: &str| self.server.query::<Option<String>>(&["HGET", head, "owner"]);
        heads.into_iter().filter_map(|head| owner(&head).map(|token| (head, token))).collect()
    }

    /// How many tasks have another owner than before.
    fn moved(&self, before: &BTreeMap<String, String>) -> usize {
        self.owners().iter().filter(|(head, token)| before[*head] != **token).count()
    }

    /// Feeds orders, and waits for more rows than the windows that were open can give.
    fn await_rows(&mut self, worker: &mut Running) {
        let written = || self.server.query::<usize>(&["XLEN", "totals"]);
        let goal = written() + 150;
        self.orders.add(&self.server, 2000);
        worker.wait_for("more rows were written", |_| written() >= goal);
    }

    fn assert_exact(self) {
        let store = self.server.url();
        self.desk.run(&format!("run job.yaml --store {store} --drain")).said(&["finished"]);
        let dead_letters = self.desk.dead_letters("shared", &store);
        self.orders.assert_accounted_for(&entries(&self.server, "totals"), &dead_letters);
    }
}

fn stop(worker: Running) -> Ended {
    worker.signal("TERM");
    worker.wait().exited(0)
}

#[test]
fn a_joining_worker_gets_its_share_and_the_other_tasks_stay() {
    let (mut team, first) = Team::start();
    let before = team.owners();

    let mut second = team.join("job.yaml");
    second.wait_for("it took half the tasks", |_| team.moved(&before) == TASKS / 2);
    team.await_rows(&mut second);
    assert_eq!((team.moved(&before), team.owners().len()), (TASKS / 2, TASKS));

    let summary = stop(second).summary();
    assert!(summary["read"].as_u64() > Some(0) && summary["written"].as_u64() > Some(0), "{summary}");
    stop(first);
    team.assert_exact();
}

#[test]
fn a_clean_stop_hands_over_without_waiting_for_the_lease() {
    let (mut team, first) = Team::start();
    let before = team.owners();
    let mut second = team.join("job.yaml");
    second.wait_for("it took half the tasks", |_| team.moved(&before) == TASKS / 2);

    stop(first);
    second.wait_for("it took the rest", |_| team.moved(&before) == TASKS);
    team.await_rows(&mut second);

    stop(second);
    team.assert_exact();
}

#[test]
fn a_worker_with_another_plan_is_refused_and_disturbs_nothing() {
    let (mut team, mut first) = Team::start();
    let before = team.owners();

    team.desk.write("edited.yaml", &team.desk.read("job.yaml").replace("tumble: 1s", "tumble: 2s"));
    team.join("edited.yaml").finish().exited(2).said(&["job shared has changed", "--upgrade", "--reset"]);

    team.await_rows(&mut first);
    assert_eq!(team.owners(), before);
    stop(first);
    team.assert_exact();
}
