use std::fmt::Arguments;
use std::time::Duration;

use redbrook_core::{Error, Result, Timestamp};

use crate::data::Key;
use crate::operators::contract::Turn;

const SECOND: Duration = Duration::from_secs(1);
/// The shortest time between two of a task's warnings about one limit.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Limits on any one key of a process, for [`ProcessStream::hot_keys`](crate::process::ProcessStream::hot_keys).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct HotKeys {
    rate: Option<(u32, OnHotKey)>,
    size: Option<(usize, OnHotKey)>,
    oversized_rate: Option<u32>,
}

/// What happens when a key is over a limit. No record is ever dropped for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnHotKey {
    /// A warning names the key.
    Log,
    /// It warns, and the key's next record waits for the next second. So do the records behind it in its task, and
    /// in the end the sources.
    Throttle,
    /// The job stops, with an error that names the key.
    Fail,
}

impl HotKeys {
    /// No limits yet.
    pub fn new() -> Self {
        Self { rate: None, size: None, oversized_rate: None }
    }

    /// The most records of one key in a second of the worker's clock. A job that catches up on a backlog reads much
    /// faster than the records came.
    pub fn max_rate(self, per_second: u32, policy: OnHotKey) -> Self {
        Self { rate: Some((per_second, policy)), ..self }
    }

    /// The most bytes of one key's state and timers, as they are serialised.
    pub fn max_size(self, bytes: usize, policy: OnHotKey) -> Self {
        Self { size: Some((bytes, policy)), ..self }
    }

    /// The records a second that a key gets while it is throttled for its size. The default is 100.
    pub fn oversized_rate(self, per_second: u32) -> Self {
        Self { oversized_rate: Some(per_second), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self {
            Self { rate: Some((0, _)), .. }
            | Self { size: Some((0, _)), .. }
            | Self { oversized_rate: Some(0), .. } => Err("a limit on hot keys is 0; it must be at least 1"),
            Self { oversized_rate: Some(_), .. } if self.throttled_size().is_none() => {
                Err("`oversized_rate` does nothing here; it needs a `max_size` with the policy Throttle")
            }
            _ => Ok(()),
        }
    }

    fn throttled_size(&self) -> Option<usize> {
        self.size.filter(|(_, policy)| *policy == OnHotKey::Throttle).map(|(bytes, _)| bytes)
    }
}

impl Default for HotKeys {
    fn default() -> Self {
        Self::new()
    }
}

/// Applies the limits in one task. What it counts is not stored.
pub(super) struct Guard<K> {
    limits: HotKeys,
    /// When the second that is being counted began.
    second: Timestamp,
    records: foldhash::HashMap<K, u32>,
    of_rate: Alarm,
    of_size: Alarm,
}

impl<K: Key> Guard<K> {
    pub(super) fn new(limits: HotKeys) -> Self {
        let (of_rate, of_size) = Default::default();
        Self { limits, second: Timestamp::MIN, records: foldhash::HashMap::default(), of_rate, of_size }
    }

    /// Counts a record, or gives the time until which it must wait.
    pub(super) fn admit(
        &mut self,
        key: &K,
        size: impl FnOnce() -> usize,
        turn: &Turn<'_>,
    ) -> Result<Option<Timestamp>> {
        let is_oversized = self.limits.throttled_size().is_some_and(|most| size() > most);
        if self.limits.rate.is_none() && !is_oversized {
            return Ok(None);
        }
        if !(self.second..self.second + SECOND).contains(&turn.task.now) {
            self.second = turn.task.now;
            self.records.clear();
        }
        let records = self.records.entry(key.clone()).or_default();
        let mut must_wait = is_oversized && *records >= self.limits.oversized_rate.unwrap_or(100);
        if let Some((most, policy)) = self.limits.rate.filter(|(most, _)| *records >= *most) {
            self.of_rate.raise(
                policy,
                key,
                format_args!("has over {most} records a second, its max_rate"),
                turn,
            )?;
            must_wait |= policy == OnHotKey::Throttle;
        }
        *records = records.saturating_add((!must_wait).into());
        Ok(must_wait.then(|| self.second + SECOND))
    }

    /// Looks at a key that may have grown.
    pub(super) fn weigh(&mut self, key: &K, size: impl FnOnce() -> usize, turn: &Turn<'_>) -> Result<()> {
        match self.limits.size.map(|(most, policy)| (size(), most, policy)) {
            Some((size, most, policy)) if size > most => self.of_size.raise(
                policy,
                key,
                format_args!("holds {size} bytes, over its max_size of {most}"),
                turn,
            ),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Alarm {
    silent_until: Option<Timestamp>,
}

impl Alarm {
    fn raise(
        &mut self,
        policy: OnHotKey,
        key: &impl Key,
        excess: Arguments<'_>,
        turn: &Turn<'_>,
    ) -> Result<()> {
        if policy != OnHotKey::Fail && Some(turn.task.now) < self.silent_until {
            return Ok(());
        }
        self.silent_until = Some(turn.task.now + WARN_EVERY);
        let key =
            serde_json::to_string(key).unwrap_or_else(|cause| format!("(it has no form in JSON: {cause})"));
        let finding = format!("step {}: the key {key} {excess}", turn.step);
        match policy {
            OnHotKey::Log => tracing::warn!("{finding}"),
            OnHotKey::Throttle => tracing::warn!("{finding}, and is throttled"),
            OnHotKey::Fail => {
                return Err(Error::failed(format!("{finding}; raise the limit, or use a finer key")));
            }
        }
        Ok(())
    }
}
