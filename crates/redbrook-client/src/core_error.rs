use redbrook_core::Error as CoreError;

use crate::{Error, ErrorKind};

/// Sorts a failure by what its caller should do about it. A script chooses the kind by starting its error with
/// `FENCED`, `DAMAGED` or `INVALID`.
impl From<Error> for CoreError {
    fn from(error: Error) -> Self {
        let detail = || error.message().split_once(' ').unwrap_or_default().1;
        match error.code() {
            Some("FENCED") => Self::fenced(detail()),
            Some("DAMAGED") => Self::damaged(detail()),
            Some("INVALID") => Self::invalid(detail()),
            Some("OOM" | "MISCONF") => Self::unavailable(error),
            Some("NOPERM") => Self::failed(format!("{error}; grant it with ACL SETUSER")),
            _ if error.is_transient() || is_crowded(&error) => Self::unavailable(error),
            _ if matches!(error.kind(), ErrorKind::Config | ErrorKind::Init) => Self::invalid(error),
            _ => Self::failed(error),
        }
    }
}

/// The server has no code of its own for this.
fn is_crowded(error: &Error) -> bool {
    error.message().contains("max number of clients")
}
