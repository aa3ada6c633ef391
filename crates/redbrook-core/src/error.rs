use std::fmt;

/// The result of anything in Redbrook that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why one record could not be read, evaluated or written. It rejects that record, and the job goes on.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure of more than one record. Its message names the cause, the place and, where there is one, the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job or its settings are wrong. Nothing has run.
    Invalid,
    /// A server is down, full or busy. The job pauses, says why, and repeats the call until it works.
    Unavailable,
    /// Another worker owns the task now, so this one must drop it.
    Fenced,
    /// What was stored is missing, unreadable, or older than what has been delivered.
    Damaged,
    /// Anything else that trying again will not mend. The job stops.
    Failed,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An error of the kind [`ErrorKind::Fenced`].
    pub fn fenced(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fenced, message)
    }

    /// An error of the kind [`ErrorKind::Damaged`].
    pub fn damaged(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// An error of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, with the place where it happened in front of its message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
