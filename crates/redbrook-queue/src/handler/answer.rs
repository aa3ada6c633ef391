use redbrook_core::Cause;

use crate::Outcome;

/// What a handler of one message may return: `()` for an ack, an [`Outcome`], or a `Result` of either.
pub trait IntoOutcome {
    /// What an error means is up to [`Consumer::on_error`](crate::Consumer::on_error).
    fn into_outcome(self) -> Result<Outcome, Cause>;
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Result<Outcome, Cause> {
        Ok(Outcome::ack())
    }
}

impl IntoOutcome for Outcome {
    fn into_outcome(self) -> Result<Outcome, Cause> {
        Ok(self)
    }
}

impl<T: IntoOutcome, E: Into<Cause>> IntoOutcome for Result<T, E> {
    fn into_outcome(self) -> Result<Outcome, Cause> {
        self.map_err(Into::into)?.into_outcome()
    }
}

/// What a handler of batches may return: `()` or one [`Outcome`] for all, a `Vec` with an [`IntoOutcome`] for each
/// message in order, or a `Result` of one of these.
///
/// If the `Vec` is too short, the messages without an outcome are retried. If it is too long, all are.
pub trait IntoOutcomes {
    /// The outcomes of a batch of `count` messages.
    fn into_outcomes(self, count: usize) -> Result<Vec<Outcome>, Cause>;
}

impl IntoOutcomes for () {
    fn into_outcomes(self, count: usize) -> Result<Vec<Outcome>, Cause> {
        Outcome::ack().into_outcomes(count)
    }
}

impl IntoOutcomes for Outcome {
    fn into_outcomes(self, count: usize) -> Result<Vec<Outcome>, Cause> {
        Ok(vec![self; count])
    }
}

impl<T: IntoOutcome> IntoOutcomes for Vec<T> {
    fn into_outcomes(self, _: usize) -> Result<Vec<Outcome>, Cause> {
        let outcome = |answer: T| answer.into_outcome().unwrap_or_else(|cause| Outcome::error(&*cause));
        Ok(self.into_iter().map(outcome).collect())
    }
}

impl<T: IntoOutcomes, E: Into<Cause>> IntoOutcomes for Result<T, E> {
    fn into_outcomes(self, count: usize) -> Result<Vec<Outcome>, Cause> {
        self.map_err(Into::into)?.into_outcomes(count)
    }
}
