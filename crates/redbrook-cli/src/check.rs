//! `redbrook check`.

use std::path::PathBuf;

use clap::Args;
use redbrook::Outline;
use redbrook::job::{Context, Explanation, JobFile};
use redbrook::redis::Redis;
use serde::Serialize;

use crate::exit::{Failure, Status};
use crate::output;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The job file
    #[arg(value_name = "JOB.yaml")]
    job: PathBuf,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Plan<'a> {
    job: &'a str,
    #[serde(flatten)]
    outline: Outline,
    plan: Explanation,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<Status, Failure> {
    let file = JobFile::load(&arguments.job)?;
    // A stream with no `url` is on the store's server. This stands for it, and nothing connects to it.
    let context = Context::new().redis(Redis::new("redis://localhost")?);
    let plan = Plan { job: file.name(), outline: file.build(&context)?.check()?, plan: file.explain() };
    output::print(&if arguments.json { output::json(&plan)? } else { plan.describe() })?;
    Ok(Status::Done)
}

impl Plan<'_> {
    fn describe(&self) -> String {
        let mut lines = vec![format!("Job {} is valid.", self.job), format!("\nPlan\n{}\nStages", self.plan)];
        for (number, stage) in self.outline.stages.iter().enumerate() {
            let tasks = match stage.partitions {
                None => "a task for each split".into(),
                Some(1) => "1 task".into(),
                Some(count) => format!("{count} tasks"),
            };
            lines.push(format!("  {number}: {} ({tasks})", stage.steps.join(", ")));
        }
        lines.push("\nAcross a crash, with a folder or Redis as the store".into());
        lines.extend(self.outline.paths.iter().map(|path| format!("  {path}")));
        lines.join("\n")
    }
}
