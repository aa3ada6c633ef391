use std::time::Duration;

use tokio::time::advance;

use super::*;
use crate::registry::{Health, Load};

const PAUSE: Duration = Duration::from_secs(10);

fn weighted(weights: &[u32]) -> Vec<Instance> {
    ('a'..).zip(weights).map(|(id, weight)| Instance::sample(&id.to_string(), *weight)).collect()
}

fn turns(balancer: &Balancer, count: usize) -> String {
    (0..count).map(|_| balancer.pick().unwrap().id.clone()).collect()
}

fn owners(instances: Vec<Instance>) -> String {
    let balancer = Balancer::round_robin(View::fixed(instances).0);
    (0..10_000).map(|key| balancer.pick_by(format!("user-{key}")).unwrap().id.clone()).collect()
}

#[track_caller]
fn assert_shares(picks: &str, expected: &[usize], within: usize) {
    let found: Vec<_> = ('a'..).take(expected.len()).map(|id| picks.matches(id).count()).collect();
    assert!(found.iter().zip(expected).all(|(a, b)| a.abs_diff(*b) <= within), "{found:?}, not {expected:?}");
}

#[test]
fn round_robin_is_smooth_and_survives_a_new_snapshot() {
    let (view, show) = View::fixed(weighted(&[5, 1, 1, 0]));
    let balancer = Balancer::round_robin(view);
    assert_eq!(turns(&balancer, 10), "aabacaaaab");
    show(weighted(&[5, 1, 1, 0]));
    assert_eq!(turns(&balancer, 4), "acaa");
}

#[test]
fn lowering_the_weights_starves_nobody() {
    let (view, show) = View::fixed(weighted(&[1_000_000, 1_000_000]));
    let balancer = Balancer::round_robin(view);
    assert_eq!(turns(&balancer, 1), "a");
    show(weighted(&[1, 1]));
    assert_eq!(turns(&balancer, 4), "baba");
}

#[test]
fn keys_follow_the_weights_and_only_a_changed_instances_keys_move() {
    let before = owners(weighted(&[1, 1, 2, 4]));
    assert_shares(&before, &[1250, 1250, 2500, 5000], 200);

    let mut instances = weighted(&[1, 1, 2, 4]);
    instances[2].health = Health::Silent;
    assert!(before.chars().zip(owners(instances).chars()).all(|(old, new)| (old == 'c') == (old != new)));

    let after = owners(weighted(&[1, 1, 2, 4, 2]));
    assert!(before.chars().zip(after.chars()).all(|(old, new)| new == old || new == 'e'));
    assert_shares(&after, &[1000, 1000, 2000, 4000, 2000], 200);
}

#[test]
fn a_score_multiplies_weight_zone_cpu_and_latency() {
    let mut instances = weighted(&[1, 2, 1, 1, 1, 1]);
    for instance in &mut instances {
        instance.metadata.insert("zone".into(), if instance.id == "c" { "far" } else { "near" }.into());
    }
    instances[3].load = Load::default().cpu(0.75);
    instances[4].load = Load::default().latency(Duration::from_millis(50));
    instances[5].load = Load::default().cpu(1.0);
    let balancer = Balancer::scored(View::fixed(instances).0, Score::default().zone("near")).unwrap();
    assert_shares(&turns(&balancer, 390), &[100, 200, 10, 25, 50, 5], 1);
}

#[tokio::test(start_paused = true)]
async fn measured_latency_lowers_a_score_and_failing_fast_does_not_raise_it() {
    let balancer = Balancer::scored(View::fixed(weighted(&[1, 1])).0, Score::default()).unwrap();
    let slow = balancer.pick().unwrap();
    advance(Duration::from_millis(150)).await;
    slow.succeeded();
    let mut to_slow = std::iter::repeat_with(|| balancer.pick().unwrap()).filter(|pick| pick.id == "a");
    to_slow.next().unwrap().failed();
    assert_shares(&turns(&balancer, 500), &[100, 400], 1);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_opens_lets_one_trial_through_and_closes() {
    let breaker = Breaker::default().open_at(2, 3).pause(PAUSE);
    let balancer = Balancer::round_robin(View::fixed(weighted(&[1])).0).breaker(breaker).unwrap();
    let begun_before = balancer.pick().unwrap();
    for failed in [true, false, false, true, false, true] {
        balancer.pick().unwrap().report(failed);
    }
    begun_before.succeeded();
    assert!(balancer.pick().unwrap_err().to_string().contains("1 with an open circuit"));

    for end_trial in [Pick::failed, drop] {
        advance(PAUSE).await;
        let trial = balancer.pick().unwrap();
        assert!(balancer.pick_by("key").is_err());
        end_trial(trial);
        assert!(balancer.pick().is_err());
    }
    advance(PAUSE).await;
    balancer.pick().unwrap().succeeded();
    balancer.pick().unwrap().failed();
    assert_eq!(turns(&balancer, 2), "aa");
}

#[test]
fn a_circuit_is_one_registrations_own() {
    let (view, show) = View::fixed(weighted(&[1, 1]));
    let balancer = Balancer::round_robin(view).breaker(Breaker::default().open_at(1, 64)).unwrap();
    balancer.pick().unwrap().failed();
    let mut instances = weighted(&[1, 1, 0]);
    show(instances.clone());
    assert_eq!(turns(&balancer, 3), "bbb");
    instances[0].registered_at = redbrook_core::Timestamp::from_secs(1);
    show(instances);
    assert_shares(&turns(&balancer, 10), &[5, 5], 1);
}

#[test]
fn having_nobody_to_call_says_why() {
    let (view, show) = View::fixed(vec![]);
    let balancer = Balancer::round_robin(view);
    assert!(balancer.pick().unwrap_err().to_string().contains("none is registered"));
    let mut instances = weighted(&[1, 0]);
    instances[0].health = Health::Failing("refused".into());
    show(instances);
    assert_eq!(
        balancer.pick().unwrap_err().to_string(),
        "the service orders has no instance to call: of 2, 1 unhealthy, 0 with an open circuit, 1 with weight 0"
    );
}

#[test]
fn settings_that_cannot_be_meant_are_refused() {
    let view = || View::fixed(vec![]).0;
    let breaker = Breaker::default();
    for bad in
        [breaker.open_at(0, 1), breaker.open_at(3, 2), breaker.open_at(1, 65), breaker.pause(Duration::ZERO)]
    {
        assert!(Balancer::round_robin(view()).breaker(bad).is_err());
    }
    let score = Score::default;
    for bad in
        [score().other_zones(0.0), score().other_zones(f64::NAN), score().halving_latency(Duration::ZERO)]
    {
        assert!(Balancer::scored(view(), bad).is_err());
    }
}
