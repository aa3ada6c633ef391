use std::process::Command;

use crate::daemon::program;

/// Prometheus's checker of metrics and rules.
pub fn promtool() -> Command {
    Command::new(program(
        "REDBROOK_PROMTOOL",
        &["promtool/usr/bin/promtool", "/usr/bin/promtool", "/usr/local/bin/promtool"],
    ))
}
