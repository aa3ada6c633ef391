use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redbrook_core::ErrorKind::{Fenced, Invalid};
use redbrook_services::Services;
use redbrook_services::election::{Election, Observer};
use redbrook_testkit::{Proxy, Server, eventually};

use crate::support::{Place, assert_error, everywhere, soon};

everywhere!(eight_rivals_never_overlap_or_share_a_token, a_leader_stays_until_it_resigns);

const LEASE: Duration = Duration::from_secs(2);
const LONG: Duration = Duration::from_secs(3600);

async fn election_at(url: &str, lease: Duration) -> Election {
    Services::connect(url).await.unwrap().election("jobs").lease(lease)
}

async fn next(observer: &mut Observer) -> Option<String> {
    soon(observer.next()).await.unwrap().map(|leader| leader.candidate)
}

async fn eight_rivals_never_overlap_or_share_a_token(place: &Place) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let mut rivals = Vec::new();
    for _ in 0..8 {
        let (election, log) = (place.services().await.election("jobs").lease(LONG), log.clone());
        rivals.push(tokio::spawn(async move {
            for _ in 0..25 {
                let leadership = election.campaign("one name for all").await.unwrap();
                log.lock().unwrap().push(leadership.token());
                assert_eq!(election.leader().await.unwrap().unwrap().token, leadership.token());
                log.lock().unwrap().push(leadership.token());
                leadership.resign().await.unwrap();
            }
        }));
    }
    soon(try_join_all(rivals)).await.unwrap();
    let log = log.lock().unwrap();
    assert_eq!(log.len(), 400);
    assert!(log.chunks(2).all(|term| term[0] == term[1]), "two terms overlapped");
    assert!(log.iter().step_by(2).is_sorted_by(|earlier, later| earlier < later));
}

async fn a_leader_stays_until_it_resigns(place: &Place) {
    let election = place.services().await.election("jobs").lease(LEASE);
    let mut observer = election.observe();
    assert_eq!(next(&mut observer).await, None);
    let (first, began) = (election.try_lead("first").await.unwrap().unwrap(), Instant::now());
    assert_eq!(next(&mut observer).await.unwrap(), "first");
    eventually("the first lease to be long over", async || {
        assert!(election.try_lead("second").await.unwrap().is_none() && first.is_held());
        began.elapsed() > LEASE + LEASE / 2
    })
    .await;
    drop(first);
    assert_eq!(next(&mut observer).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_knows_before_another_is_elected() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let first = election_at(&proxy.url(), LEASE).await.campaign("first").await.unwrap();
    let election = election_at(&server.url(), LONG).await;
    proxy.stall();
    let second = soon(election.campaign("second")).await.unwrap();
    assert!(!first.is_held() && second.token() > first.token());
    assert_error(
        Err::<(), _>(soon(first.lost()).await),
        Fenced,
        &["no longer leads jobs", "not renewed in time"],
    );

    proxy.resume();
    first.resign().await.unwrap();
    assert_eq!(election.leader().await.unwrap().unwrap().candidate, "second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_that_loses_everything_deposes_the_leader_and_tokens_still_rise() {
    let mut server = Server::start();
    let election = election_at(&server.url(), 3 * LEASE).await;
    let (first, mut observer) = (election.campaign("first").await.unwrap(), election.observe());
    assert_eq!(next(&mut observer).await.unwrap(), "first");
    let second = tokio::spawn(async move { election.campaign("second").await });
    server.restart();
    let second = soon(second).await.unwrap().unwrap();
    assert!(second.token() > first.token());
    assert_eq!(soon(first.lost()).await.kind(), Fenced);
    assert_eq!(next(&mut observer).await.unwrap(), "second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_whose_reply_is_lost_wins_once_and_outlasts_a_broken_connection() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let election = election_at(&proxy.url(), LONG).await;
    election.campaign("loads the script").await.unwrap().resign().await.unwrap();
    proxy.swallow_reply_to("unlucky");
    let leadership = election.try_lead("unlucky").await.unwrap().unwrap();
    assert_eq!(proxy.swallowed(), 1);
    proxy.cut();
    assert_eq!(election.leader().await.unwrap().unwrap().token, leadership.token());
    assert!(leadership.is_held());
}

#[tokio::test]
async fn tokens_rise_when_the_clock_has_gone_back_and_a_zero_lease_is_refused() {
    let server = Server::start();
    server.query::<()>(&["SET", "rb:{election:jobs}:token", "8000000000000001"]);
    let election = election_at(&server.url(), LONG).await;
    assert_eq!(election.campaign("a").await.unwrap().token(), 8_000_000_000_000_002);
    assert_error(
        Services::connect(&server.url()).await.unwrap().election("").leader().await,
        Invalid,
        &["an election's name"],
    );
    assert_error(election.lease(Duration::ZERO).campaign("a").await, Invalid, &["lease is 0ns"]);
}

#[tokio::test]
async fn a_user_who_may_not_publish_gets_a_lease_that_ends() {
    let server = Server::start();
    server.query::<()>(&["ACL", "SETUSER", "default", "resetchannels"]);
    let leadership = soon(election_at(&server.url(), LONG).await.campaign("me")).await.unwrap();
    assert!(server.query::<i64>(&["PTTL", "rb:{election:jobs}:lease"]) > 0);
    leadership.resign().await.unwrap();
}
