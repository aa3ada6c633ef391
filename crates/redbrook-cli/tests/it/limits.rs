//! Input that is far past a limit is refused in little memory and time.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::support::{COPY, Desk, Ended, Running};

/// Caps on its data, in kilobytes, and on its processor time, in seconds. Each of Tokio's threads counts for its stack.
fn run_capped(desk: &Desk, job: &str) -> Ended {
    let script = format!("ulimit -d 1500000 && ulimit -t 30 && exec \"$0\" run {job}");
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_redbrook")]).current_dir(desk.path(""));
    Running::start(command.env("TOKIO_WORKER_THREADS", "2"), None).finish()
}

#[test]
fn a_job_file_past_a_limit_is_refused() {
    let with_step = |step: String| {
        format!(
            "name: l\nsource: {{values: [{{t: 1}}], time: {{field: t, unit: s}}}}\nsteps: [{step}]\nsinks: [{{stdout: {{}}}}]"
        )
    };
    let nine_of_the_last =
        |level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    for (job, cause) in [
        (
            format!("a0: &a0 x\n{}", String::from_iter((1..30).map(nine_of_the_last))),
            "too large or too complex",
        ),
        (format!("name: {}", "[".repeat(100_000)), "recursion limit"),
        (with_step(format!("filter: '{0}t{1}'", "(".repeat(900), ")".repeat(900))), "too deeply nested"),
        (with_step(format!("filter: t{} > 1", " + 1".repeat(100_000))), "too long"),
        (
            with_step("window: {hop: {size: 365d, every: 1ms}, aggregate: {n: count(*)}}".into()),
            "10000 windows",
        ),
    ] {
        run_capped(&Desk::with(&job, ""), "job.yaml").exited(2).said(&["job.yaml:", cause]);
    }
    run_capped(&Desk::new(), "/dev/zero").exited(2).said(&["longer than 1048576 bytes"]);
}

#[test]
fn a_record_past_a_limit_is_rejected_and_the_next_is_read() {
    let (deep, long) = ("[".repeat(1_000_000), "x".repeat(40_000_000));
    let desk = Desk::with(COPY, &format!("{{\"a\":{deep}\n{{\"a\":\"{long}\"}}\n{{\"a\":1}}\n"));
    let ended =
        run_capped(&desk, "job.yaml").exited(3).said(&["in.jsonl:1", "64", "in.jsonl:2", "max_record_size"]);
    assert_eq!(ended.stdout, "{\"a\":1}\n");
}
