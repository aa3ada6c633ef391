use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressDrawTarget, ProgressStyle};
use redbrook::{JobHandle, Outline};

use super::summary::describe;
use crate::terminal::BAR;

const REFRESH: Duration = Duration::from_millis(100);
const STEPS: u64 = 1000;
const WITH_AN_END: &str = "{percent:>3}% {bar:16.cyan/blue} {eta:>3}  {wide_msg}";
const ENDLESS: &str = "{spinner:.cyan} {elapsed:>3}  {wide_msg}";

/// The progress bar of a run. It is cleared when dropped.
pub(crate) struct Progress {
    is_wanted: bool,
}

impl Progress {
    pub(super) fn new(outline: &Outline) -> Self {
        // Rows that are printed or typed on the terminal would be mixed up with the bar.
        let shares_the_terminal = outline.paths.iter().any(|path| {
            (path.sink == "stdout" && io::stdout().is_terminal())
                || (path.source == "stdin" && io::stdin().is_terminal())
        });
        Self { is_wanted: io::stderr().is_terminal() && !shares_the_terminal }
    }

    /// For a job that prints nothing while it runs.
    pub(crate) fn on_a_terminal() -> Self {
        Self { is_wanted: io::stderr().is_terminal() }
    }

    pub(crate) async fn show(self, job: &JobHandle) -> Infallible {
        if !self.is_wanted {
            return std::future::pending().await;
        }
        let [with_an_end, endless] = [WITH_AN_END, ENDLESS]
            .map(|template| ProgressStyle::with_template(template).expect("the template is valid"));
        BAR.reset();
        BAR.set_length(STEPS);
        BAR.set_draw_target(ProgressDrawTarget::stderr());
        loop {
            tokio::time::sleep(REFRESH).await;
            let status = job.status();
            BAR.set_style(if status.share.is_some() { with_an_end.clone() } else { endless.clone() });
            BAR.set_position((status.share.unwrap_or(0.0) * STEPS as f64) as u64);
            BAR.set_message(
                status.waiting.map_or_else(|| describe(&status.run), |cause| format!("paused: {cause}")),
            );
            BAR.tick();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        BAR.finish_and_clear();
        BAR.set_draw_target(ProgressDrawTarget::hidden());
    }
}
