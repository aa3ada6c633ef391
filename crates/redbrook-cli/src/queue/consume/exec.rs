//! A shell command as the handler.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use redbrook::queue::{Outcome, Received};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;

use super::metadata;

/// `EX_DATAERR` of `sysexits.h`.
const REJECT: i32 = 65;
/// How many of the last bytes of its standard error go into a cause.
const LAST_WORDS: usize = 1000;
/// How long to wait for the end of its standard error, which a process that it left behind may keep open.
const LINGER: Duration = Duration::from_millis(250);
const SHELL: [&str; 2] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };

pub(super) async fn run(script: &str, message: &Received) -> Outcome {
    let (status, last_words) = match attempt(script, message).await {
        Ok((status, _)) if status.success() => return Outcome::ack(),
        Ok(ended) => ended,
        Err(error) => return Outcome::retry().because(format_args!("cannot run the command: {error}")),
    };
    let outcome = if status.code() == Some(REJECT) { Outcome::reject() } else { Outcome::retry() };
    let how = status.code().map_or_else(|| status.to_string(), |code| format!("exit status {code}"));
    match String::from_utf8_lossy(&last_words).trim() {
        "" => outcome.because(format_args!("the command ended with {how}")),
        words => outcome.because(format_args!("the command ended with {how}: {words}")),
    }
}

async fn attempt(script: &str, message: &Received) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut command = Command::new(SHELL[0]);
    command.args([SHELL[1], script]).stdin(input(message.payload())?).stderr(Stdio::piped());
    for (name, value) in metadata::of(message) {
        let name = format!("REDBROOK_{}", name.to_ascii_uppercase());
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    // Ctrl-C at a terminal then reaches only the consumer, which lets the command finish.
    #[cfg(unix)]
    command.process_group(0);
    let mut process = Process(command.kill_on_drop(true).spawn()?);

    let (words, last_words) = watch::channel(Vec::new());
    let relaying = process.0.stderr.take().map(|errors| tokio::spawn(relay(errors, words)));
    let status = process.0.wait().await?;
    if let Some(relaying) = relaying {
        // After the time is up it goes on by itself.
        drop(tokio::time::timeout(LINGER, relaying).await);
    }
    let last_words = last_words.borrow().clone();
    Ok((status, last_words))
}

/// A file, since through a pipe the consumer's crash would look like the end of a shorter payload.
fn input(payload: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("payload", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(payload)?;
    file.rewind()?;
    Ok(file)
}

/// Passes a command's standard error on, and keeps its end.
async fn relay(mut errors: ChildStderr, last_words: watch::Sender<Vec<u8>>) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = errors.read(&mut buffer).await {
        last_words.send_modify(|words| {
            words.extend(&buffer[..count]);
            words.drain(..words.len().saturating_sub(LAST_WORDS));
        });
        // There is nowhere to report that standard error is gone. A slow one must not hold up the runtime's threads.
        drop(tokio::task::spawn_blocking(move || io::stderr().write_all(&buffer[..count])).await);
    }
}

/// Dropped while it runs, at a timeout or a stop, it kills the command and whatever that has started.
struct Process(Child);

#[cfg(unix)]
impl Drop for Process {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed()))
            && let Err(error) = kill_process_group(group, Signal::KILL)
        {
            tracing::warn!("cannot kill a command, which may run beside its retry: {error}");
        }
    }
}
