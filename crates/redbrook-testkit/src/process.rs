use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// A child that cannot outlive the test process, even one that is killed.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    /// A shell that waits for our end of a pipe to close, then kills the child and removes its folder.
    watchdog: Child,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, scratch: &Path) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}; `scripts/test` installs the servers", command.get_program())
        });
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; kill -KILL "$1"; rm -rf "$2""#, "watchdog", &child.id().to_string()])
            .arg(scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Its own group, so that it survives the Ctrl-C that ends the tests.
            .process_group(0)
            .spawn()
            .expect("cannot start sh");
        Self { child, watchdog }
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().expect("cannot check on the server").is_some()
    }

    pub(crate) fn signal(&self, name: &str) {
        let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot send SIG{name} to the server");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, or it could signal a process id that has been reused.
        for process in [&mut self.watchdog, &mut self.child] {
            if let Err(error) = process.kill().and_then(|()| process.wait()) {
                eprintln!("cannot stop process {}: {error}", process.id());
            }
        }
    }
}
