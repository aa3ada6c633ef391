//! Turns the client's errors into what a job should do about them.

use redbrook_client::{Error as ClientError, ErrorKind as ClientKind};
use redbrook_core::Error;

pub(crate) fn explain(error: ClientError) -> Error {
    let detail = || error.message().split_once(' ').unwrap_or_default().1;
    match error.code() {
        // The codes of Redbrook's own scripts.
        Some("FENCED") => Error::fenced(detail()),
        Some("DAMAGED") => Error::damaged(detail()),
        Some("OOM") => Error::unavailable(format!(
            "{} has reached its maxmemory, so the job takes no new input until memory is free; raise maxmemory, \
             or trim streams that have been read",
            error.node().map_or_else(|| "the server".into(), ToString::to_string)
        )),
        Some("MISCONF") => Error::unavailable(error),
        Some("NOPERM") => Error::failed(format!("{error}; grant it with ACL SETUSER")),
        _ if error.is_transient() || is_crowded(&error) => Error::unavailable(error),
        _ if matches!(error.kind(), ClientKind::Config | ClientKind::Init) => Error::invalid(error),
        _ => Error::failed(error),
    }
}

/// The server has no code of its own for this.
fn is_crowded(error: &ClientError) -> bool {
    error.message().contains("max number of clients")
}
