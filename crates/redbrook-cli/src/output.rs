//! Reports on standard output. `println!` would panic on a closed pipe or a full disk.

use std::io::{self, Write};

use serde::Serialize;

use crate::exit::Failure;

pub(crate) fn print(text: &str) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(failure)
}

pub(crate) fn write(bytes: &[u8]) -> Result<(), Failure> {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).map_err(failure)
}

pub(crate) fn json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(Failure::failed)
}

pub(crate) fn failure(error: io::Error) -> Failure {
    Failure::failed(format!("cannot write to standard output: {error}"))
}
