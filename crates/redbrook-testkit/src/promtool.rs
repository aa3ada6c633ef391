use std::process::Command;

use crate::daemon::program;

/// Prometheus's checker of metrics and rules.
pub fn promtool() -> Command {
    Command::new(program("REDBROOK_PROMTOOL", &["prometheus/bin/promtool"]))
}
