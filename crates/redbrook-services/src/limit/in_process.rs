//! The rules of `window.lua` and `bucket.lua`, on this process's memory and clock.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::rule::Shape;
use super::{Decision, Limit};

const SMALLEST_SWEEP: usize = 1_024;

pub(super) struct InProcess {
    started: Instant,
    keys: Mutex<Keys>,
}

/// Idle keys are swept whenever the map has doubled, so it holds at most twice as many as were last in use.
#[derive(Default)]
struct Keys {
    usage: HashMap<String, Usage>,
    after_last_sweep: usize,
}

/// Times are microseconds since the start.
enum Usage {
    Window { used: u32, log: VecDeque<(u64, u32)> },
    Bucket { level: u128, at: u64 },
}

impl InProcess {
    pub(super) fn new() -> Self {
        Self { started: Instant::now(), keys: Mutex::default() }
    }

    pub(super) fn take(&self, limit: &Limit, key: &str, wanted: u32) -> Decision {
        let mut keys = self.lock();
        let now = self.started.elapsed().as_micros() as u64;
        if let Some(usage) = keys.usage.get_mut(key) {
            return usage.take(limit, wanted, now);
        }
        if keys.usage.len() >= SMALLEST_SWEEP.max(2 * keys.after_last_sweep) {
            keys.usage.retain(|_, usage| usage.take(limit, 0, now).remaining < limit.capacity);
            keys.after_last_sweep = keys.usage.len();
        }
        let unused = match limit.shape {
            Shape::SlidingWindow => Usage::Window { used: 0, log: VecDeque::new() },
            Shape::TokenBucket | Shape::LeakyBucket => Usage::Bucket { level: 0, at: now },
        };
        keys.usage.entry(key.into()).or_insert(unused).take(limit, wanted, now)
    }

    pub(super) fn reset(&self, key: &str) {
        self.lock().usage.remove(key);
    }

    fn lock(&self) -> MutexGuard<'_, Keys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Usage {
    fn take(&mut self, limit: &Limit, wanted: u32, now: u64) -> Decision {
        let period = limit.period_micros();
        let (is_allowed, remaining, wait) = match self {
            Self::Window { used, log } => {
                while let Some((_, count)) = log.pop_front_if(|(at, _)| *at + period <= now) {
                    *used -= count;
                }
                let room = limit.capacity - *used;
                if wanted > room {
                    let mut free = room;
                    let enough = log.iter().find(|(_, count)| {
                        free += count;
                        free >= wanted
                    });
                    (false, room, enough.map_or(period, |(at, _)| at + period - now))
                } else {
                    if wanted > 0 {
                        let slice = period / 100;
                        let merged = log.pop_back_if(|(at, _)| *at / slice == now / slice);
                        log.push_back((now, wanted + merged.map_or(0, |(_, count)| count)));
                        *used += wanted;
                    }
                    (true, room - wanted, 0)
                }
            }
            Self::Bucket { level, at } => {
                let (period, rate) = (u128::from(period), u128::from(limit.permits));
                let ahead = level.saturating_sub(u128::from(now - *at) * rate);
                let (wanted, room) =
                    (u128::from(wanted) * period, u128::from(limit.capacity) * period - ahead);
                if wanted > room {
                    (false, (room / period) as u32, (wanted - room).div_ceil(rate) as u64)
                } else {
                    (*level, *at) = (ahead + wanted, now);
                    (true, ((room - wanted) / period) as u32, ahead.div_ceil(rate) as u64)
                }
            }
        };
        Decision { is_allowed, remaining, wait: Duration::from_micros(wait) }
    }
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InProcess").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_keys_are_forgotten_and_busy_ones_are_not() {
        let second = Duration::from_secs(1);
        for limit in [Limit::sliding_window(1, second), Limit::token_bucket(1, second, 1)] {
            let counts = InProcess::new();
            for round in 0..20 {
                tokio::time::advance(second).await;
                for is_first in [true, false] {
                    let mut keys = (0..1_000).map(|key| format!("{round} {key}"));
                    assert!(keys.all(|key| counts.take(&limit, &key, 1).is_allowed == is_first));
                }
                assert!(counts.lock().usage.len() <= 2_000);
            }
        }
    }
}
