use std::time::Duration;

use redbrook_core::{Error, Result};

use crate::registry::Instance;

/// What is left of a saturated instance's score. It is above 0 so that calls still go out when all are saturated.
const LEAST_IDLE: f64 = 0.05;

/// Slower than this is as slow as can be, so that no score rounds to 0.
const LONGEST_LATENCY_MS: f64 = 3_600_000.0;

/// How a [scored balancer](super::Balancer::scored) weighs instances. The score is the product of:
///
/// | Factor | Value |
/// |---|---|
/// | Weight | The instance's weight |
/// | Zone | 1 in the caller's zone, and [`other_zones`](Self::other_zones) elsewhere |
/// | CPU | The idle share, and at least 0.05 |
/// | Latency | 1 / (1 + latency / [`halving_latency`](Self::halving_latency)) |
///
/// The latency is a moving average of the calls reported to this balancer, or until there is one, the instance's own
/// figure. A figure that is missing counts as 0.
#[derive(Clone, Debug)]
pub struct Score {
    zone: Option<String>,
    other_zones: f64,
    halving_latency: Duration,
}

impl Default for Score {
    fn default() -> Self {
        Self { zone: None, other_zones: 0.1, halving_latency: Duration::from_millis(50) }
    }
}

impl Score {
    /// The caller's zone. Without one, all zones are alike.
    #[must_use]
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// The factor for instances outside the caller's zone: above 0, and at most 1. The default is 0.1.
    #[must_use]
    pub fn other_zones(self, factor: f64) -> Self {
        Self { other_zones: factor, ..self }
    }

    /// The latency that halves a score. The default is 50 ms.
    #[must_use]
    pub fn halving_latency(self, latency: Duration) -> Self {
        Self { halving_latency: latency, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(self.other_zones > 0.0 && self.other_zones <= 1.0) {
            return Err(Error::invalid(format!(
                "a score's factor for other zones is {}; use one above 0 and at most 1, or a filter to shut them out",
                self.other_zones
            )));
        }
        if self.halving_latency.is_zero() {
            return Err(Error::invalid("a score's halving latency is 0; use a longer one, such as 50 ms"));
        }
        Ok(())
    }

    /// The factors that change only when the instance does.
    pub(super) fn standing(&self, instance: &Instance) -> f64 {
        let is_near = self.zone.as_deref().is_none_or(|zone| instance.zone() == Some(zone));
        let idle = (1.0 - instance.load.cpu.unwrap_or(0.0)).clamp(LEAST_IDLE, 1.0);
        f64::from(instance.weight) * idle * if is_near { 1.0 } else { self.other_zones }
    }

    pub(super) fn speed(&self, latency_ms: f64) -> f64 {
        1.0 / (1.0
            + latency_ms.clamp(0.0, LONGEST_LATENCY_MS) / (self.halving_latency.as_secs_f64() * 1000.0))
    }
}
