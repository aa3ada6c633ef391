use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Error, ErrorKind, Permits};

use super::stream::Stream;
use crate::data::Data;
use crate::graph::Node;
use crate::operators::map_async::calls::{Calls, OnFailure};
use crate::operators::rate_limit::RateLimit;

const ASK_AGAIN: Duration = Duration::from_secs(2);

impl<T: Data> Stream<T> {
    /// Passes on at most `per_second` records a second, in all of the job's tasks and workers together. It keeps
    /// their order and drops nothing: the sources are read more slowly instead.
    ///
    /// Records leave in groups of up to a twentieth of a second's worth, and a quiet time earns no burst. The rate
    /// may be a fraction, from 0.00001 up, and can be changed between runs.
    pub fn rate_limit(self, per_second: f64) -> Self {
        if !(1e-5..f64::INFINITY).contains(&per_second) {
            self.refuse(Error::invalid(format!(
                "a rate limit is {per_second} a second; it must be a number from 0.00001 up"
            )));
        }
        self.then(Node::new("rate_limit", move || RateLimit::<T>::new(per_second)))
    }
}

impl<T: Data + Clone> Stream<T> {
    /// Has each record wait for a permit of its `key`, from a limiter that others may use too. Records keep their
    /// order, so one that waits holds up those behind it. A record may take a second permit after a crash.
    pub fn rate_limit_by(
        self,
        permits: impl Permits,
        key: impl Fn(&T) -> String + Send + Sync + 'static,
    ) -> Self {
        // With one call at a time no permit is taken by a record that must then wait for an earlier one.
        let calls = Calls::concurrent(1).timeout(Duration::MAX).on_failure(OnFailure::Fail);
        let permits = Arc::new(permits);
        self.map_async(calls, move |record| {
            let (permits, key) = (permits.clone(), key(&record));
            async move {
                loop {
                    match permits.permit(&key).await {
                        Err(error) if error.kind() == ErrorKind::Unavailable => {
                            tracing::warn!("a record waits for its rate limit: {error}");
                            tokio::time::sleep(ASK_AGAIN).await;
                        }
                        permit => return permit.map(|()| record),
                    }
                }
            }
        })
    }
}
