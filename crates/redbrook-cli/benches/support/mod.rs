//! A server, and the binary with it as its store.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use redbrook_testkit::Server;
use redbrook_testkit::figures::setting;
use tempfile::TempDir;

pub(crate) type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) struct Site {
    pub(crate) server: Server,
    folder: TempDir,
}

/// It is killed when dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    errors: tempfile::NamedTempFile,
}

impl Site {
    pub(crate) fn new() -> Outcome<Self> {
        Ok(Self { server: Server::start(), folder: TempDir::new()? })
    }

    pub(crate) fn write_job(&self, text: &str) -> Outcome<()> {
        Ok(fs::write(self.folder.path().join("job.yaml"), text)?)
    }

    pub(crate) fn start(&self, arguments: &str) -> Outcome<Running> {
        let binary = setting("BINARY", env!("CARGO_BIN_EXE_redbrook").to_owned());
        let (mut command, errors) = (Command::new(binary), tempfile::NamedTempFile::new()?);
        command
            .args(arguments.split_whitespace())
            .args(["--store", &self.server.url()])
            .current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&errors)?);
        Ok(Running { child: command.spawn()?, errors })
    }

    pub(crate) fn run(&self, arguments: &str) -> Outcome<()> {
        self.start(arguments)?.finish()
    }
}

impl Running {
    pub(crate) fn said(&self) -> Outcome<String> {
        Ok(fs::read_to_string(&self.errors)?)
    }

    pub(crate) fn finish(mut self) -> Outcome<()> {
        if self.child.wait()?.success() { Ok(()) } else { Err(self.said()?.into()) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("a child can be ended");
    }
}
