//! A server that needs no more than a folder, a port and a command.

use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::flavour::cache_folder;
use crate::port::Port;
use crate::process::Process;
use crate::{Certificates, PATIENCE};

const NOBODY: u32 = 65_534;

#[derive(Debug)]
pub(crate) struct Daemon {
    process: Option<Process>,
    port: Port,
    folder: TempDir,
    /// Whether it runs as `nobody`, because it refuses to run as root.
    is_demoted: bool,
}

/// The program named by `variable`, or else the first of `paths` that exists. A relative one is in the cache, which for
/// root is also one that `nobody` can read. `scripts/test` looks likewise.
pub(crate) fn program(variable: &str, paths: &[&str]) -> PathBuf {
    let caches = || [PathBuf::from("/var/cache/redbrook")].into_iter().chain(cache_folder());
    let mut usual = paths.iter().flat_map(|path| caches().map(move |cache| cache.join("servers").join(path)));
    env::var_os(variable).map(PathBuf::from).or_else(|| usual.find(|path| path.exists())).unwrap_or_else(
        || {
            panic!(
                "this test needs {}: run `scripts/test` once to install it, or set {variable} to its path",
                paths[0]
            )
        },
    )
}

impl Daemon {
    /// Makes its folder, with certificates in it, and starts nothing.
    pub(crate) fn new(refuses_root: bool) -> Self {
        let folder = TempDir::with_prefix("redbrook-server-").expect("cannot create a scratch folder");
        let is_root = fs::metadata(folder.path()).is_ok_and(|metadata| metadata.uid() == 0);
        let daemon =
            Self { process: None, port: Port::reserve(), folder, is_demoted: refuses_root && is_root };
        daemon.hand_over(daemon.folder.path());
        let certificates = Certificates::generate();
        for file in ["ca.crt", "server.crt", "server.key"] {
            daemon.write(file, fs::read(certificates.path(file)).expect("cannot read a certificate"));
        }
        daemon
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port.number).into()
    }

    pub(crate) fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    /// Only the server may read it.
    pub(crate) fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        use std::os::unix::fs::PermissionsExt;
        let path = self.path(file);
        let written = fs::write(&path, content)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o600)));
        written.expect("cannot write a file of the server's");
        self.hand_over(Path::new(&path));
    }

    fn hand_over(&self, path: &Path) {
        if self.is_demoted {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("cannot give a file to nobody");
        }
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("server.log"))
            .expect("cannot open the log");
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path()).env("HOME", self.folder.path()).stdin(Stdio::null());
        command.stderr(log.try_clone().expect("cannot share the log")).stdout(log);
        if self.is_demoted {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs something that prepares the folder.
    pub(crate) fn run(&self, command: &mut Command) {
        let status = command.status();
        assert!(
            status.as_ref().is_ok_and(|status| status.success()),
            "{command:?}: {status:?}\n{}",
            self.log()
        );
    }

    /// Kills the server if it runs, and starts it. One that exits is started again, since the children of the last may
    /// still hold its files.
    pub(crate) fn start(&mut self, command: &mut Command, mut is_ready: impl FnMut() -> bool) {
        self.kill();
        let (start, mut tries) = (Instant::now(), 0..50);
        while self.process.is_none() || !is_ready() {
            if self.process.as_mut().is_none_or(Process::has_exited) {
                assert!(tries.next().is_some(), "{command:?} keeps exiting:\n{}", self.log());
                self.kill();
                self.process = Some(Process::spawn(command, self.folder.path()));
            }
            assert!(start.elapsed() < 4 * PATIENCE, "{command:?} did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("server.log")).unwrap_or_default()).into_owned()
    }
}
