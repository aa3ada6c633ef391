use crate::Result;

/// Gives out permits at a limited rate, for each key by itself. A job's `rate_limit_by` step takes one.
pub trait Permits: Send + Sync + 'static {
    /// Waits until it has a permit for `key`. After an [`Unavailable`](crate::ErrorKind::Unavailable) error the step
    /// asks again, and any other stops the job.
    fn permit(&self, key: &str) -> impl Future<Output = Result<()>> + Send;
}
