use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Which server program a test runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavour {
    /// Valkey, the default.
    #[default]
    Valkey,
    /// Redis 6.2, the oldest server that the client supports.
    Redis6,
    /// Redis 8.
    Redis8,
}

/// How to recognise a flavour. `scripts/test` uses the same variables and folders.
struct Traits {
    variable: &'static str,
    folder: &'static str,
    program: &'static str,
    version: &'static str,
}

impl Flavour {
    fn traits(self) -> Traits {
        let (variable, folder, program, version) = match self {
            Self::Valkey => ("REDBROOK_VALKEY_SERVER", "valkey", "valkey-server", " v="),
            Self::Redis6 => ("REDBROOK_REDIS6_SERVER", "redis-6.2", "redis-server", "Redis server v=6.2."),
            Self::Redis8 => ("REDBROOK_REDIS8_SERVER", "redis-8", "redis-server", "Redis server v=8."),
        };
        Traits { variable, folder, program, version }
    }

    /// The program named by the flavour's variable, else the one on `PATH`, else the one in the cache.
    pub(crate) fn program(self) -> PathBuf {
        let Traits { variable, folder, program, version } = self.traits();
        if let Some(path) = env::var_os(variable) {
            return path.into();
        }
        let cached = cache_folder().map(|cache| cache.join("servers").join(folder).join("bin").join(program));
        [PathBuf::from(program)].into_iter().chain(cached).find(|path| reports(path, version)).unwrap_or_else(|| {
            panic!(
                "this test needs a {self:?} server and none was found: run `scripts/test` once to install it, \
                 or set {variable} to the path of its {program}"
            )
        })
    }
}

pub(crate) fn cache_folder() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("redbrook"))
}

fn reports(program: &Path, version: &str) -> bool {
    let output = Command::new(program).arg("--version").output();
    output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(version))
}
