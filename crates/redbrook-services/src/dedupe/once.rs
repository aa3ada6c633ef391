//! Work on an id is claimed for a lease, and the id is marked only when the work has succeeded. So a failure or a crash
//! leaves it new.

use std::convert::Infallible;
use std::time::Duration;

use redbrook_core::{Backoff, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::Deduper;
use crate::script::check_duration;

const WHILE_BUSY: Backoff =
    Backoff::exponential().between(Duration::from_millis(5), Duration::from_millis(500)).forever();
const MARKING: Backoff =
    Backoff::exponential().between(Duration::from_millis(100), Duration::from_secs(1)).attempts(5);

impl Deduper {
    /// How long [`once`](Self::once) holds an id for a caller that has died. A living one renews it. Default: 10 s.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Runs `work` unless the id is marked, and marks it if the work succeeds. Gives `None` for a duplicate.
    ///
    /// While another caller works on the id, this waits to see how that ends. If it fails, is dropped or dies, this one
    /// takes its turn. Work can therefore succeed twice only if its caller dies, or loses the server for a lease,
    /// before the id is marked.
    pub async fn once<T, E>(
        &self,
        id: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<Result<T, E>>> {
        check_duration("a deduper's lease", self.lease)?;
        let token = format!("{:016x}", fastrand::u64(..));
        let mut claim = Claim { deduper: self, id, token, may_be_held: true };
        if !claim.wait().await? {
            return Ok(None);
        }
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = claim.renew() => match never {},
        };
        if outcome.is_ok() {
            claim.finish().await;
        } else {
            claim.release().await;
        }
        Ok(Some(outcome))
    }
}

struct Claim<'a> {
    deduper: &'a Deduper,
    id: &'a str,
    token: String,
    may_be_held: bool,
}

impl Claim<'_> {
    async fn take(&self) -> Result<String> {
        self.deduper.call(self.deduper.action("claim", self.id, &self.token).safe_to_repeat()).await
    }

    /// Says whether the id is now this caller's to work on.
    async fn wait(&mut self) -> Result<bool> {
        let mut tries = 0u32;
        loop {
            let answer = self.take().await?;
            if answer != "busy" {
                self.may_be_held = answer == "claimed";
                return Ok(self.may_be_held);
            }
            tries = tries.saturating_add(1);
            sleep(WHILE_BUSY.after(tries).unwrap_or_default()).await;
        }
    }

    async fn renew(&self) -> Infallible {
        loop {
            sleep(self.deduper.lease / 3).await;
            match self.take().await {
                Ok(answer) if answer == "claimed" => {}
                Ok(_) => {
                    self.warn("the claim ran out and another caller took the id");
                    return std::future::pending().await;
                }
                Err(error) => self.warn(error),
            }
        }
    }

    /// A failure here is only logged: reported, it would have the caller repeat work that is done.
    async fn finish(mut self) {
        for failures in 1.. {
            let finish = self.deduper.action("finish", self.id, &self.token).safe_to_repeat();
            let Err(error) = self.deduper.mark(finish).await else { break };
            let Some(wait) = MARKING.after(failures).filter(|_| error.kind() == ErrorKind::Unavailable)
            else {
                return self.warn(error);
            };
            sleep(wait).await;
        }
        self.may_be_held = false;
    }

    fn release(&mut self) -> impl Future<Output = ()> + use<> {
        self.may_be_held = false;
        let (deduper, release) = (self.deduper.clone(), self.deduper.action("release", self.id, &self.token));
        async move {
            if let Err(error) = deduper.call::<()>(release.safe_to_repeat()).await {
                tracing::debug!("{error}; the claim will run out instead");
            }
        }
    }

    fn warn(&self, cause: impl std::fmt::Display) {
        tracing::warn!(
            "deduper {:?} may let a duplicate of {:?} through: {cause}",
            self.deduper.name,
            self.id
        );
    }
}

impl Drop for Claim<'_> {
    /// Spares the retry of work that timed out or panicked the wait for the lease to run out.
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.may_be_held, Handle::try_current()) {
            runtime.spawn(self.release());
        }
    }
}
