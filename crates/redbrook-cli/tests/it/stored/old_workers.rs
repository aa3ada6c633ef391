//! Release 8e9ce44 itself, beside this one. `scripts/test --full` builds it, and names it in `REDBROOK_OLD_RELEASE`.

use std::process::Command;

use redbrook_testkit::soak;

use super::Fixture;
use crate::support::Running;

const REFUSAL: [&str; 2] = ["format 2", "Redbrook"];

fn is_built() -> bool {
    let is_built = std::env::var_os("REDBROOK_OLD_RELEASE").is_some();
    assert!(is_built || !soak(), "set REDBROOK_OLD_RELEASE to the program that scripts/old-release builds");
    is_built
}

impl Fixture {
    fn start_old(&self, flags: &str) -> Running {
        let mut command = Command::new(std::env::var_os("REDBROOK_OLD_RELEASE").unwrap());
        command.args(self.run_job(flags).split_whitespace()).current_dir(self.desk.path(""));
        self.start_as(command)
    }

    fn old_worker_at_work(&self) -> Running {
        let (copied, mut old) = (self.held_by("out:copy").len(), self.start_old("--lease 1s"));
        old.wait_for("it has written", |_| self.held_by("out:copy").len() > copied);
        old
    }
}

#[test]
fn a_running_worker_hands_over_and_cannot_come_back() {
    if !is_built() {
        return;
    }
    let fixture = Fixture::of("joins", "redis");
    let old = fixture.old_worker_at_work();
    fixture.add_the_rest_of_the_input();
    fixture.drain("");
    assert!(!old.wait().status.success());
    for flags in ["", "--upgrade", "--reset"] {
        assert!(!fixture.start_old(flags).wait().said(&REFUSAL).status.success());
    }
    fixture.assert_results();
    fixture.assert_migrated();
}

#[test]
fn a_frozen_worker_wakes_to_no_effect() {
    if !is_built() {
        return;
    }
    let fixture = Fixture::of("steps", "redis");
    let old = fixture.old_worker_at_work();
    old.signal("STOP");
    fixture.add_the_rest_of_the_input();
    fixture.drain("");
    old.signal("CONT");
    assert!(!old.wait().status.success());
    fixture.assert_results();
}

#[test]
fn a_migration_that_died_leaves_the_job_to_the_old_release() {
    if !is_built() {
        return;
    }
    let fixture = Fixture::of("joins", "redis");
    let has_blobs = || !super::keys(&fixture.server, "*:blobs").is_empty();
    (1..).map(|round| round * 40).take_while(|_| !has_blobs()).for_each(|calls| fixture.kill_after(calls));
    assert_eq!(fixture.manifest()["format"], 1);

    fixture.add_the_rest_of_the_input();
    let ended = fixture.start_old("--drain").wait();
    assert!(matches!(ended.status.code(), Some(0 | 3)), "{}", ended.stderr);
    fixture.assert_results();
    fixture.drain("");
    fixture.assert_results();
    fixture.assert_migrated();
}

#[test]
fn a_folder_is_refused() {
    if !is_built() {
        return;
    }
    let fixture = Fixture::of("windows", "folder");
    let old = fixture.old_worker_at_work();
    fixture.run(&fixture.run_job("--drain")).exited(1).said(&["in use"]);
    old.kill();
    fixture.add_the_rest_of_the_input();
    fixture.drain("");
    assert!(!fixture.start_old("--drain").wait().said(&REFUSAL).status.success());
    fixture.assert_results();
}
