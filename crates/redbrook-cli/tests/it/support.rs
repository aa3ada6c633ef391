use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use redbrook_testkit::eventually_blocking;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::rows::parse;

/// A job that copies `in.jsonl` to standard output.
pub(crate) const COPY: &str = "name: copy\nsource:\n  file: {path: in.jsonl}\nsinks:\n  - stdout: {}\n";

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A scratch folder in which to run the command.
pub(crate) struct Desk(TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder with `job.yaml` and `in.jsonl`.
    pub(crate) fn with(job: &str, input: &str) -> Self {
        let desk = Self::new();
        desk.write("job.yaml", job);
        desk.write("in.jsonl", input);
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn append(&self, name: &str, text: &str) {
        File::options().append(true).open(self.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The command with these arguments, which are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redbrook"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments), None)
    }

    pub(crate) fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).finish()
    }

    /// The dead letters of a job, without their ids and the times at which they were given up.
    pub(crate) fn dead_letters(&self, job: &str, store: &str) -> Vec<Value> {
        let mut letters = self.run(&format!("job dlq list {job} --store {store}")).exited(0).rows();
        for letter in &mut letters {
            let letter = letter.as_object_mut().unwrap();
            assert!(letter.remove("at").is_some() && letter.remove("id").is_some());
        }
        letters
    }
}

/// A process of the command, with its standard input open. It is killed when dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Standard output is kept, unless there is another place for it.
    pub(crate) fn start(command: &mut Command, output: Option<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(output.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        let child = command.stdin(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(self.stdout.path()).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for something that the process is to do before it ends.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        eventually_blocking(what, || {
            assert!(!self.has_ended(), "it ended before {what}:\n{}", self.stderr());
            condition(self)
        });
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        eventually_blocking("the command to end", || self.has_ended());
        Ended { status: self.child.wait().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }

    pub(crate) fn kill(mut self) -> Ended {
        self.child.kill().unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn exited(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn said(self, words: &[&str]) -> Self {
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "not all of {words:?} in:\n{}",
            self.stderr
        );
        self
    }

    /// The number of lines on standard error, after the guarantees that a run starts with.
    pub(crate) fn lines_said(&self) -> usize {
        self.stderr.lines().skip_while(|line| line.starts_with("guarantee: ")).count()
    }

    pub(crate) fn rows(&self) -> Vec<Value> {
        parse(&self.stdout)
    }

    /// What `run --json` ends with.
    pub(crate) fn summary(&self) -> Value {
        serde_json::from_str(self.stderr.lines().last().unwrap()).unwrap()
    }
}
