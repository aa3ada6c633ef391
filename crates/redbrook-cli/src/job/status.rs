//! `job list` and `job status`, as text.

use indicatif::{HumanBytes, HumanCount};
use redbrook::job::control::JobReport;
use redbrook::source::Lag;
use redbrook::{JobStatus, TaskStatus, Timestamp};

use crate::exit::Failure;
use crate::report::{Format, cell, table};
use crate::run::summary::describe;
use crate::{output, terminal};

pub(super) fn list(jobs: &[JobReport], format: Format) -> Result<(), Failure> {
    format.list(jobs, ["NAME", "STATE", "VERSION", "WORKERS", "RATE", "LAG", "SUMMARY"], |job| {
        let running = job.status.as_ref().filter(|status| status.workers > 0);
        [
            job.name.clone(),
            job.state.to_string(),
            cell(job.version),
            running.map_or(0, |status| status.workers).to_string(),
            cell(running.map(|status| rate(status.per_second))),
            cell(running.and_then(|status| lag(status.lag))),
            job.summary.clone(),
        ]
    })
}

pub(super) fn show(job: &JobReport, format: Format) -> Result<(), Failure> {
    if format.json {
        return output::print(&output::json(job)?);
    }
    let version = job.version.map_or("not submitted".into(), |version| format!("version {version}"));
    let restarts =
        if job.restarts > 0 { format!(", started again {} times", job.restarts) } else { String::new() };
    let summary = terminal::escape_controls(&job.summary, &[]);
    output::print(&format!("{}: {}, {version}{restarts}\n{summary}", job.name, job.state))?;
    job.status.iter().try_for_each(|status| output::print(&tasks(status)))
}

fn tasks(status: &JobStatus) -> String {
    let row = |task: &TaskStatus| {
        let activity = task.activity.as_ref();
        let idle = if task.idle { " (idle)" } else { "" };
        [
            task.id.to_string(),
            task.split.as_ref().map_or_else(|| task.step.clone(), |split| format!("{} {split}", task.step)),
            if task.finished { "finished".into() } else { cell(activity.map(|it| &it.owner)) },
            cell(activity.map(|it| rate(it.per_second))),
            cell(activity.and_then(|it| lag(it.lag))),
            cell(task.watermark.map(time)) + idle,
            HumanCount(task.state_fields).to_string(),
            cell(activity.and_then(|it| it.commit_seconds).map(|seconds| format!("{:.1} ms", seconds * 1e3))),
            HumanCount(task.counts.late).to_string(),
            HumanCount(task.counts.rejected).to_string(),
        ]
    };
    let heading =
        ["TASK", "STEP", "OWNER", "RATE", "LAG", "WATERMARK", "FIELDS", "COMMIT", "LATE", "REJECTED"];
    let tasks = table(heading, status.tasks.iter().map(row));
    format!("{}; {} dead letters kept\n\n{tasks}", describe(&status.total), HumanCount(status.dead_letters))
}

fn rate(per_second: f64) -> String {
    format!("{}/s", HumanCount(per_second.round() as u64))
}

fn lag(lag: Lag) -> Option<String> {
    let records = lag.records.map(|records| HumanCount(records).to_string());
    let bytes = lag.bytes.map(|bytes| HumanBytes(bytes).to_string());
    records.or(bytes).or(lag.seconds.map(|seconds| format!("{seconds:.1} s")))
}

pub(super) fn time(time: Timestamp) -> String {
    Timestamp::from_secs(time.as_secs()).to_string()
}
