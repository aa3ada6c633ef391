//! What `upgrade`, `rollback` and `rescale` share.

use clap::Args;
use redbrook::job::control::{Change, Changed};
use redbrook::{Fate, StateFate};
use serde_json::json;

use crate::exit::Failure;
use crate::output;
use crate::report::{Format, cell, table};

#[derive(Args)]
pub(crate) struct Terms {
    /// Only show which state would be kept, new or dropped
    #[arg(long, help_heading = None::<&str>)]
    dry_run: bool,
    /// Go ahead even if some state has no place in the new version
    #[arg(long, help_heading = None::<&str>)]
    drop_state: bool,
    /// Refuse unless the job is at this version
    #[arg(long, value_name = "VERSION", help_heading = None::<&str>)]
    from_version: Option<u64>,
}

impl Terms {
    pub(super) fn change(&self) -> Change {
        let change = Change::default().dry_run(self.dry_run).drop_state(self.drop_state);
        self.from_version.into_iter().fold(change, Change::from_version)
    }

    pub(super) fn show(
        &self,
        job: &str,
        Changed { version, state, .. }: &Changed,
        format: Format,
    ) -> Result<(), Failure> {
        if format.json {
            return format.print(
                &json!({ "job": job, "version": version, "dry_run": self.dry_run, "state": state }),
                &[],
            );
        }
        let row = |it: &StateFate| {
            let fields = Some(it.fields).filter(|_| it.split.is_none() && it.fate != Fate::New);
            [format!("{:?}", it.fate).to_lowercase(), it.step.clone(), cell(it.split.as_ref()), cell(fields)]
        };
        let drops = state.iter().any(|it| it.fate == Fate::Dropped) && !self.drop_state;
        let outcome = match (self.dry_run, drops) {
            (true, true) => format!("nothing has changed; version {version} would need --drop-state"),
            (true, false) => format!("nothing has changed; this would be version {version}"),
            _ => format!("{job} is at version {version}"),
        };
        output::print(&format!(
            "{}\n{outcome}",
            table(["STATE", "STEP", "SPLIT", "FIELDS"], state.iter().map(row))
        ))
    }
}
