use std::fmt::Display;

use redbrook_core::{Error, ErrorKind, Result};

pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const RESOURCE_LOCKED: u16 = 405;
pub(super) const PRECONDITION_FAILED: u16 = 406;
pub(super) const NOT_ALLOWED: u16 = 530;

/// The reply code with which the broker refused, if it did.
pub(super) fn code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(refusal) => Some(refusal.get_id()),
        _ => None,
    }
}

/// The broker's own words, where it had any.
pub(super) fn cause(error: &lapin::Error) -> String {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(refusal) => refusal.get_message().to_string(),
        lapin::ErrorKind::IOError(error) => error.to_string(),
        _ => error.to_string(),
    }
}

pub(super) fn explain(action: impl Display, error: &lapin::Error) -> Error {
    let (kind, fix) = match (code(error), error.kind()) {
        (Some(ACCESS_REFUSED), _) => (ErrorKind::Invalid, "; check the name, and the user's permissions"),
        (Some(PRECONDITION_FAILED), _) => (ErrorKind::Invalid, "; make the settings agree with the broker's"),
        (_, lapin::ErrorKind::SerialisationError(_)) => (ErrorKind::Invalid, ""),
        (_, lapin::ErrorKind::ChannelsLimitReached) => {
            (ErrorKind::Unavailable, "; raise channel_max, or put consumers on one channel")
        }
        // A queue is also "not found" while its node is down, and "locked" until its dead owner is noticed.
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format!("RabbitMQ: cannot {action}: {}{fix}", cause(error)))
}

pub(super) trait Explain<T> {
    /// `action` completes "cannot …".
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T> Explain<T> for lapin::Result<T> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|error| explain(action, &error))
    }
}
