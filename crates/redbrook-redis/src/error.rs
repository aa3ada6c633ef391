//! Turns the client's errors into what a job should do about them.

use redbrook_client::Error as ClientError;
use redbrook_core::Error;

pub(crate) fn explain(error: ClientError) -> Error {
    match error.code() {
        Some("OOM") => Error::unavailable(format!(
            "{} has reached its maxmemory, so the job takes no new input until memory is free; raise maxmemory, \
             or trim streams that have been read",
            error.node().map_or_else(|| "the server".into(), ToString::to_string)
        )),
        _ => error.into(),
    }
}
