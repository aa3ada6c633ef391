//! `redbrook test`.

use std::path::PathBuf;

use clap::Args;
use redbrook::job::JobFile;
use serde_json::json;

use crate::exit::{Failure, Status};
use crate::report::Format;
use crate::{output, terminal};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The job files
    #[arg(value_name = "JOB.yaml", required = true)]
    jobs: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn execute(Arguments { jobs, format }: &Arguments) -> Result<Status, Failure> {
    let (mut passed, mut failed) = (0, 0);
    for path in jobs {
        let file = JobFile::load(path)?;
        for result in file.test() {
            let (job, name) = (file.name(), &result.name);
            let text = match &result.failure {
                None => format!("ok      {job}: {name}"),
                Some(failure) => format!("FAILED  {job}: {name}\n{failure}").replace('\n', "\n        "),
            };
            let json = json!({ "job": job, "name": name, "passed": result.failure.is_none(), "failure": result.failure });
            output::print(&if format.json {
                json.to_string()
            } else {
                terminal::escape_controls(&text, &['\n'])
            })?;
            *(if result.failure.is_none() { &mut passed } else { &mut failed }) += 1;
        }
    }
    if passed + failed == 0 {
        return Err(Failure::usage("there are no tests; add them under `tests:`, as `redbrook new` shows"));
    }
    terminal::say(format_args!("{passed} passed, {failed} failed"));
    Ok(if failed == 0 { Status::Done } else { Status::Failed })
}
