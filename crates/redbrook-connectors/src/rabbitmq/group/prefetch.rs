//! The broker pushes, up to a prefetch, and the consumer pulls what it can handle soon. A prefetch far above that would
//! keep messages from idle consumers until the ack timeout, so it follows what the consumer asks for.

use std::time::Duration;

use redbrook_core::broker::Membership;
use redbrook_core::{Error, Result};
use tokio::time::Instant;

/// Demand is judged over this long before the prefetch is lowered.
const PERIOD: Duration = Duration::from_secs(3);
/// The least that is asked for where it cannot be changed later.
const STEADY: usize = 100;

pub(super) struct Prefetch {
    /// Whether the consumer may be cancelled and started again.
    pub(super) is_elastic: bool,
    is_adaptive: bool,
    most: u16,
    peak: usize,
    since: Instant,
}

impl Prefetch {
    pub(super) fn new(membership: &Membership, is_elastic: bool) -> Result<Self> {
        let most = match u16::try_from(membership.prefetch) {
            Ok(most @ 1..) => most,
            Err(_) if membership.adaptive => u16::MAX,
            _ => {
                return Err(Error::invalid(
                    "RabbitMQ takes a prefetch from 1 to 65535; set one, or leave it unset",
                ));
            }
        };
        Ok(Self { is_elastic, is_adaptive: membership.adaptive, most, peak: 0, since: Instant::now() })
    }

    /// The prefetch to change to, if any, for a fetch after which the consumer could hold `demand` messages.
    pub(super) fn for_fetch(&mut self, current: Option<u16>, demand: usize) -> Option<u16> {
        self.peak = self.peak.max(demand);
        let wanted = match (self.is_adaptive, self.is_elastic) {
            (false, _) => usize::MAX,
            (true, true) => demand.checked_next_power_of_two().unwrap_or(demand),
            (true, false) => demand.max(STEADY),
        };
        let wanted = u16::try_from(wanted).unwrap_or(u16::MAX).min(self.most);
        current.is_none_or(|current| self.is_elastic && current < wanted).then_some(wanted)
    }

    /// Whether to stop consuming until the next fetch, because the consumer has slowed down or is paused.
    pub(super) fn is_too_much(&mut self, current: Option<u16>, held: usize) -> bool {
        if self.since.elapsed() < PERIOD {
            return false;
        }
        let peak = std::mem::take(&mut self.peak).max(held);
        self.since = Instant::now();
        let is_far_above = |current: u16| peak == 0 || (self.is_adaptive && peak <= usize::from(current) / 4);
        self.is_elastic && current.is_some_and(is_far_above)
    }
}
