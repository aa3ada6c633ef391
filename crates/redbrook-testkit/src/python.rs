use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::flavour::cache_folder;

/// A Python that has the independent clients listed in `scripts/test-requirements.txt`.
pub fn python() -> Command {
    let cached = || cache_folder().map(|cache| cache.join("python/bin/python")).filter(|path| path.exists());
    Command::new(env::var_os("REDBROOK_PYTHON").map(PathBuf::from).or_else(cached).expect(
        "this test needs Python with the packages of scripts/test-requirements.txt: run `scripts/test` once to \
         install them, or set REDBROOK_PYTHON to the path of such a python",
    ))
}
