use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};
use redbrook_core::{Cause, Error, ErrorKind, Result, Timestamp};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::mirror::Mirror;
use super::table::InstanceTable;
use super::{Filter, Health, Instance, check_name};
use crate::script::check_duration;

const MAX_CAUSE_CHARACTERS: usize = 300;

/// A way to tell whether an instance works. Implement it with `#[async_trait]`.
#[async_trait]
pub trait HealthCheck: Send + Sync {
    /// Fails with what is wrong. The [`Monitor`] limits the time, and takes a panic for a failure.
    async fn check(&self, instance: &Instance) -> Result<(), Cause>;
}

/// Checks a service's instances and records their health for everyone, from
/// [`Registry::monitor`](super::Registry::monitor).
///
/// An instance has one verdict, so run one monitor for it: two that disagree take turns. An
/// [election](crate::election) can choose which process does.
#[derive(Clone)]
#[must_use = "a monitor checks nothing until `run` is awaited"]
pub struct Monitor {
    table: InstanceTable,
    check: Arc<dyn HealthCheck>,
    filter: Filter,
    interval: Duration,
    timeout: Duration,
    fail_after: u32,
    pass_after: u32,
    concurrency: usize,
}

/// How many checks in a row have had one result, by registration.
type Streaks = HashMap<(String, Timestamp), (bool, u32)>;

impl Monitor {
    pub(super) fn new(table: InstanceTable, check: Arc<dyn HealthCheck>) -> Self {
        let (interval, timeout) = (Duration::from_secs(5), Duration::from_secs(2));
        Self {
            table,
            check,
            filter: Filter::default(),
            interval,
            timeout,
            fail_after: 3,
            pass_after: 2,
            concurrency: 64,
        }
    }

    /// Checks only the instances that pass this filter, and any earlier one.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: self.filter.and(filter), ..self }
    }

    /// The time from one round of checks to the next. The default is 5 seconds.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// The time after which a check has failed. The default is 2 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many failures in a row make an instance unhealthy. The default is 3.
    pub fn fail_after(self, checks: u32) -> Self {
        Self { fail_after: checks, ..self }
    }

    /// How many passes in a row make it healthy again. The default is 2.
    pub fn pass_after(self, checks: u32) -> Self {
        Self { pass_after: checks, ..self }
    }

    /// How many checks run at once. The default is 64.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Checks until the future is dropped, and waits out a server that is unavailable. Verdicts stay as they are
    /// when it stops.
    pub async fn run(self) -> Result<Infallible> {
        self.check_settings()?;
        let (mut mirror, mut streaks) =
            (Mirror::new(self.table.clone(), self.filter.clone()), Streaks::new());
        let mut rounds = interval(self.interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_away = false;
        loop {
            rounds.tick().await;
            match self.round(&mut mirror, &mut streaks).await {
                Ok(()) => is_away = false,
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                Err(_) if is_away => {}
                Err(error) => {
                    is_away = true;
                    tracing::warn!("cannot monitor {} for now: {error}", self.table.service);
                }
            }
        }
    }

    fn check_settings(&self) -> Result<()> {
        check_name("a service's name", &self.table.service)?;
        check_duration("a monitor's interval", self.interval)?;
        check_duration("a monitor's timeout", self.timeout)?;
        let zeros = [
            ("fail_after", self.fail_after == 0),
            ("pass_after", self.pass_after == 0),
            ("concurrency", self.concurrency == 0),
        ];
        match zeros.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => Err(Error::invalid(format!("a monitor's {name} is 0; use 1 or more"))),
            None => Ok(()),
        }
    }

    async fn round(&self, mirror: &mut Mirror, streaks: &mut Streaks) -> Result<()> {
        mirror.catch_up().await?;
        let earlier = std::mem::take(streaks);
        let checks = mirror.instances().to_vec().into_iter().map(|instance| {
            let streak = earlier.get(&(instance.id.clone(), instance.registered_at)).copied();
            self.examine(instance, streak)
        });
        let mut checks = stream::iter(checks.collect::<Vec<_>>()).buffer_unordered(self.concurrency);
        while let Some(examined) = checks.next().await {
            let (instance, streak) = examined?;
            streaks.insert((instance.id.clone(), instance.registered_at), streak);
        }
        Ok(())
    }

    async fn examine(
        &self,
        instance: Arc<Instance>,
        streak: Option<(bool, u32)>,
    ) -> Result<(Arc<Instance>, (bool, u32))> {
        let cause = match timeout(self.timeout, AssertUnwindSafe(self.check.check(&instance)).catch_unwind())
            .await
        {
            Ok(Ok(Ok(()))) => None,
            // The cause can quote the instance, and people will read it in a terminal.
            Ok(Ok(Err(cause))) => Some(
                cause.to_string().replace(char::is_control, " ").chars().take(MAX_CAUSE_CHARACTERS).collect(),
            ),
            Ok(Err(_)) => Some("the check panicked".to_owned()),
            Err(_) => Some(format!("no answer within {:?}", self.timeout)),
        };
        let passed = cause.is_none();
        let length =
            streak.filter(|(was, _)| *was == passed).map_or(1, |(_, length)| length.saturating_add(1));
        let is_news = match instance.health {
            Health::Healthy => !passed && length >= self.fail_after,
            Health::Failing(_) => passed && length >= self.pass_after,
            Health::Silent => false,
        };
        if is_news {
            self.table.judge(&instance, cause.as_deref()).await?;
            let Instance { service, id, .. } = &*instance;
            match cause {
                Some(cause) => tracing::warn!("{id} of {service} is failing: {cause}"),
                None => tracing::info!("{id} of {service} is healthy again"),
            }
        }
        Ok((instance, (passed, length)))
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("service", &self.table.service).finish_non_exhaustive()
    }
}
