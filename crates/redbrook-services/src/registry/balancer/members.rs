use std::sync::Arc;

use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::breaker::Circuit;
use super::{Breaker, Score};
use crate::registry::{Instance, Instances};

/// How much of the moving average of latency the newest call makes up.
const NEWEST_CALL_SHARE: f64 = 0.2;

/// What a balancer remembers of each instance, in the order of their ids.
#[derive(Default)]
pub(super) struct Members {
    pub(super) breaker: Breaker,
    score: Option<Score>,
    instances: Instances,
    members: Vec<Member>,
    /// The sum of the shares at the last turn, which is the scale of the credits.
    total: f64,
}

#[derive(Clone, Copy, Default)]
struct Member {
    /// The weight or the score; 0 for an instance that takes no calls.
    share: f64,
    credit: f64,
    seed: u64,
    latency_ms: Option<f64>,
    circuit: Circuit,
}

impl Member {
    fn is_available(&self, breaker: &Breaker, now: Instant) -> bool {
        self.share > 0.0 && self.circuit.admits(breaker, now)
    }

    fn weigh(&mut self, instance: &Instance, score: Option<&Score>) {
        let latency_ms = self.latency_ms.or(instance.load.latency_ms).unwrap_or(0.0);
        self.share = match score {
            _ if !instance.takes_calls() => 0.0,
            Some(score) => score.standing(instance) * score.speed(latency_ms),
            None => f64::from(instance.weight),
        };
    }
}

impl Members {
    pub(super) fn scored(score: Score) -> Self {
        Self { score: Some(score), ..Self::default() }
    }

    /// Takes the present instances, and keeps what it knows of those that stay.
    pub(super) fn follow(&mut self, instances: Instances) {
        if Arc::ptr_eq(&instances, &self.instances) {
            return;
        }
        let mut earlier = self.instances.iter().zip(&self.members).peekable();
        let member_for = |instance: &Arc<Instance>| {
            while earlier.next_if(|(old, _)| old.id < instance.id).is_some() {}
            let mut member = match earlier.peek() {
                Some((old, member)) if old.is_reached_as(instance) => **member,
                _ => Member { seed: xxh3_64(instance.id.as_bytes()), ..Member::default() },
            };
            member.weigh(instance, self.score.as_ref());
            member
        };
        self.members = instances.iter().map(member_for).collect();
        self.instances = instances;
    }

    /// Smooth weighted round-robin: everyone earns their share, and the richest is chosen and pays the total.
    pub(super) fn next_in_turn(&mut self, now: Instant) -> Option<usize> {
        let is_available = |member: &Member| member.is_available(&self.breaker, now);
        let total: f64 = self.members.iter().filter(|member| is_available(member)).map(|m| m.share).sum();
        if total == 0.0 {
            return None;
        }
        // Or a debt run up under large shares would take very long to work off under small ones.
        let scale = if self.total > 0.0 { total / self.total } else { 1.0 };
        self.total = total;
        let mut richest = (0, f64::NEG_INFINITY);
        for (index, member) in self.members.iter_mut().enumerate() {
            member.credit *= scale;
            if is_available(member) {
                member.credit += member.share;
                if member.credit > richest.1 {
                    richest = (index, member.credit);
                }
            }
        }
        self.members[richest.0].credit -= total;
        Some(richest.0)
    }

    /// Weighted rendezvous hashing: each instance draws a waiting time from the key, at a rate that is its weight, and
    /// the shortest wins. A draw depends on no other instance, so keys move only to or from one that changes.
    pub(super) fn owner_of(&self, key: &[u8], now: Instant) -> Option<usize> {
        let key = xxh3_64(key).to_le_bytes();
        let wait = |index: usize| {
            let uniform =
                ((xxh3_64_with_seed(&key, self.members[index].seed) >> 11) + 1) as f64 / (1u64 << 53) as f64;
            -uniform.ln() / f64::from(self.instances[index].weight)
        };
        let available =
            (0..self.members.len()).filter(|&index| self.members[index].is_available(&self.breaker, now));
        available.map(|index| (index, wait(index))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    /// The instance at `index`, and its circuit's turn.
    pub(super) fn begin(&mut self, index: usize, now: Instant) -> (Arc<Instance>, u64) {
        (self.instances[index].clone(), self.members[index].circuit.begin(now))
    }

    pub(super) fn report(&mut self, instance: &Instance, turn: u64, failed: bool, began: Instant) {
        let found = self.instances.binary_search_by(|listed| listed.id.cmp(&instance.id)).ok();
        let Some(index) = found.filter(|&index| self.instances[index].is_reached_as(instance)) else {
            return;
        };
        let (member, now) = (&mut self.members[index], Instant::now());
        let was_open = member.circuit.is_open();
        member.circuit.report(&self.breaker, turn, failed, now);
        let Instance { service, id, .. } = instance;
        match (was_open, member.circuit.is_open()) {
            (false, true) => tracing::warn!("calls to {id} of {service} are failing, so its circuit is open"),
            (true, false) => tracing::info!("{id} of {service} answers again, so its circuit is closed"),
            _ => {}
        }
        let took_ms = now.duration_since(began).as_secs_f64() * 1000.0;
        let average = member.latency_ms.or(instance.load.latency_ms).unwrap_or(took_ms);
        // Failing fast must not earn an instance more calls.
        if !failed || took_ms > average {
            member.latency_ms = Some(average + (took_ms - average) * NEWEST_CALL_SHARE);
            member.weigh(&self.instances[index], self.score.as_ref());
        }
    }

    /// Why no instance can be picked.
    pub(super) fn shortage(&self) -> String {
        let unhealthy = self.instances.iter().filter(|instance| !instance.is_healthy()).count();
        let open = self.members.iter().filter(|member| member.share > 0.0).count();
        match self.instances.len() {
            0 => "none is registered, or none passes the filter".into(),
            all => format!(
                "of {all}, {unhealthy} unhealthy, {open} with an open circuit, {} with weight 0",
                all - unhealthy - open
            ),
        }
    }
}
