//! How the command ends.

use std::fmt::Display;
use std::process::ExitCode;

use redbrook::ErrorKind;
use redbrook::job::JobFileError;

use crate::logs;

pub(crate) const HELP: &str =
    "Exit status: 0 done; 1 failed; 2 wrong usage or job file; 3 finished, but records were rejected.";

#[derive(Clone, Copy)]
pub(crate) enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Rejected = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

pub(crate) struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub(crate) fn failed(message: impl Display) -> Self {
        Self { status: Status::Failed, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: Status::Usage, message: message.to_string() }
    }

    pub(crate) fn report(self) -> Status {
        logs::write(tracing::Level::ERROR, &self.message);
        self.status
    }
}

impl From<redbrook::Error> for Failure {
    fn from(error: redbrook::Error) -> Self {
        if error.kind() == ErrorKind::Invalid { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<JobFileError> for Failure {
    fn from(error: JobFileError) -> Self {
        Self::usage(error)
    }
}
