//! `redbrook job tail`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use redbrook::job::control::JobState;

use super::Named;
use crate::exit::Failure;
use crate::services::until_stopped;
use crate::{output, terminal};

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(crate) struct Arguments {
    /// Exit after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    job: Named,
}

pub(super) async fn execute(Arguments { limit, job }: Arguments) -> Result<(), Failure> {
    let plane = job.open().await?;
    let (stored, report) = (plane.stored(&job.name).await?, plane.status(&job.name).await?);
    if report.state != JobState::Running {
        terminal::say(format_args!("rows may be long in coming. {}", report.summary));
    }
    let follow = async {
        let (mut left, mut seen) = (limit.unwrap_or(usize::MAX), BTreeSet::new());
        while left > 0 {
            let samples = stored.sample_output().await?;
            for sample in samples.iter().filter(|sample| !seen.contains(&sample.id)) {
                for row in sample.rows.iter().take(left) {
                    let plain = || terminal::escape_controls(&row.record, &['\t']);
                    output::print(&if job.place.format.json { output::json(row)? } else { plain() })?;
                }
                left = left.saturating_sub(sample.rows.len());
                if sample.skipped > 0 && left > 0 {
                    terminal::say(format_args!("{} more rows are not shown", sample.skipped));
                }
            }
            seen = samples.into_iter().map(|sample| sample.id).collect();
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    until_stopped(follow).await
}
