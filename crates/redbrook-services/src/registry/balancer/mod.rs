mod breaker;
mod members;
mod score;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redbrook_core::{Error, Result};
use tokio::time::Instant;

pub use self::breaker::Breaker;
use self::members::Members;
pub use self::score::Score;
use super::{Instance, View};

/// Chooses an instance from a [`View`] for each call, without asking the server. Clones share their state.
///
/// It passes over instances that are unhealthy, have weight 0, or whose [circuit](Breaker) is open.
#[derive(Clone)]
pub struct Balancer {
    view: View,
    members: Arc<Mutex<Members>>,
}

impl Balancer {
    /// Gives each instance its weight's share of the calls, evenly interleaved: weights of 5, 1 and 1 give
    /// `a a b a c a a`.
    pub fn round_robin(view: View) -> Self {
        Self { view, members: Arc::default() }
    }

    /// As [`round_robin`](Self::round_robin), with each instance's [`Score`] in place of its weight.
    pub fn scored(view: View, score: Score) -> Result<Self> {
        score.check()?;
        Ok(Self { view, members: Arc::new(Mutex::new(Members::scored(score))) })
    }

    /// Replaces the default circuit breaker.
    pub fn breaker(self, breaker: Breaker) -> Result<Self> {
        breaker.check()?;
        self.members().breaker = breaker;
        Ok(self)
    }

    /// The instance whose turn it is. With none to call, the error is `Unavailable` and says why.
    pub fn pick(&self) -> Result<Pick> {
        self.choose(Members::next_in_turn)
    }

    /// The instance that owns `key`, by a consistent hash.
    ///
    /// The choice rests on ids and weights alone, so every process makes the same one. When an instance comes, goes or
    /// is passed over, only its own keys move.
    pub fn pick_by(&self, key: impl AsRef<[u8]>) -> Result<Pick> {
        self.choose(|members, now| members.owner_of(key.as_ref(), now))
    }

    fn choose(&self, choose: impl FnOnce(&mut Members, Instant) -> Option<usize>) -> Result<Pick> {
        let (mut members, now) = (self.members(), Instant::now());
        members.follow(self.view.all());
        let index = choose(&mut members, now).ok_or_else(|| {
            let (service, shortage) = (self.view.service(), members.shortage());
            Error::unavailable(format!("the service {service} has no instance to call: {shortage}"))
        })?;
        let (instance, turn) = members.begin(index, now);
        Ok(Pick { balancer: self.clone(), instance, turn, began: now })
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balancer").field("service", &self.view.service()).finish_non_exhaustive()
    }
}

/// The [`Instance`] chosen for one call. Say how the call went, for the circuit breaker and the score. A pick that
/// is only dropped counts for nothing.
#[derive(Debug)]
pub struct Pick {
    balancer: Balancer,
    instance: Arc<Instance>,
    turn: u64,
    began: Instant,
}

impl Pick {
    /// The instance answered. The time since it was picked is the call's latency.
    pub fn succeeded(self) {
        self.report(false);
    }

    /// The call failed through the instance's fault.
    pub fn failed(self) {
        self.report(true);
    }

    fn report(self, failed: bool) {
        self.balancer.members().report(&self.instance, self.turn, failed, self.began);
    }
}

impl Deref for Pick {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}
