//! One leader among many processes, with a lease and a fencing token. Start at [`Election`].

mod leadership;

use std::sync::Arc;
use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::Result;
use serde::Serialize;
use tokio::time::Instant;

pub use self::leadership::Leadership;
use self::leadership::Term;
use crate::Services;
use crate::registry::check_name;
use crate::script::{Script, check_duration, script};
use crate::watcher::Watcher;

// A full server must not depose the leader, who may be the one to make room.
static CLAIM: Script = script!("allow-oom", "../announce.lua", "lease.lua", "claim.lua");
static RENEW: Script = script!("allow-oom", "../announce.lua", "lease.lua", "renew.lua");
static RESIGN: Script = script!("allow-oom", "../announce.lua", "lease.lua", "resign.lua");
static LEADER: Script = script!("no-writes", "../announce.lua", "lease.lua", "leader.lua");

/// How often those who wait look without having been notified.
const POLL: Duration = Duration::from_secs(1);

/// A post that one candidate holds at a time.
///
/// ```
/// # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
/// # let server = redbrook_testkit::Server::start();
/// # let services = redbrook_services::Services::connect(&server.url()).await?;
/// # async fn send_invoices(_token: u64) {}
/// let leadership = services.election("invoices").campaign("worker-1").await?;
/// tokio::select! {
///     () = send_invoices(leadership.token()) => {}
///     reason = leadership.lost() => eprintln!("{reason}"),
/// }
/// leadership.resign().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Election {
    services: Services,
    name: Arc<str>,
    lease: Duration,
}

/// Who holds an [`Election`]'s post.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Leader {
    /// The name that it campaigned under.
    pub candidate: String,
    /// Its [fencing token](Leadership::token).
    pub token: u64,
}

impl Services {
    /// The election of this name.
    pub fn election(&self, name: &str) -> Election {
        Election { services: self.clone(), name: name.into(), lease: Duration::from_secs(10) }
    }
}

impl Election {
    /// How long a silent leader keeps the post. It renews three times in that time. The default is 10 seconds.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Waits until this caller is the leader, however long that takes, and waits out a server that is unavailable.
    ///
    /// `candidate` is only for others to read, such as an address: two callers with one name are still rivals. If the
    /// future is dropped just as it wins, the post stays empty for one lease.
    pub async fn campaign(&self, candidate: &str) -> Result<Leadership> {
        let (term, mut watcher) = (self.term(candidate)?, self.watcher());
        loop {
            watcher.due().await;
            match watcher.looked(self.claim(&term, candidate).await)? {
                Some(Ok(leadership)) => return Ok(leadership),
                Some(Err(lease_left)) => watcher.look_within(lease_left),
                None => {}
            }
        }
    }

    /// Takes the post if it is empty now.
    pub async fn try_lead(&self, candidate: &str) -> Result<Option<Leadership>> {
        Ok(self.claim(&self.term(candidate)?, candidate).await?.ok())
    }

    /// The present leader.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        Ok(self.look().await?.map(|(leader, _)| leader))
    }

    /// Follows who leads, without standing. Needs a Tokio runtime.
    pub fn observe(&self) -> Observer {
        Observer { election: self.clone(), watcher: self.watcher(), seen: None }
    }

    fn term(&self, candidate: &str) -> Result<Term> {
        check_name("an election's name", &self.name)?;
        check_name("a candidate's name", candidate)?;
        check_duration("an election's lease", self.lease)?;
        Term::new(self.clone())
    }

    /// The leadership, or how long to wait before trying again.
    async fn claim(&self, term: &Term, candidate: &str) -> Result<Result<Leadership, Duration>> {
        let asked_at = Instant::now();
        let (token, left_ms): (Option<u64>, i64) =
            self.services.client().call(term.command(&CLAIM).arg(candidate)).await?;
        Ok(match token {
            // The reply was so slow that the lease may be over. Asking again renews it, or finds it gone.
            Some(_) if Instant::now() >= term.trusted_until(asked_at) => Err(Duration::ZERO),
            Some(token) => Ok(Leadership::begin(term.clone(), token, asked_at)),
            None => Err(just_after(left_ms)),
        })
    }

    async fn look(&self) -> Result<Option<(Leader, Duration)>> {
        check_name("an election's name", &self.name)?;
        let held: Option<(String, u64, i64)> = self.services.client().call(self.command(&LEADER)).await?;
        Ok(held.map(|(candidate, token, left_ms)| (Leader { candidate, token }, just_after(left_ms))))
    }

    fn command(&self, script: &Script) -> Command {
        let keys = self.services.keys();
        script
            .command()
            .keys(keys.election(&self.name))
            .arg(keys.election_channel(&self.name))
            .safe_to_repeat()
    }

    fn watcher(&self) -> Watcher {
        self.services.watch(self.services.keys().election_channel(&self.name), POLL)
    }
}

/// When a key with this `PTTL` will be gone.
fn just_after(left_ms: i64) -> Duration {
    u64::try_from(left_ms).map_or(POLL, |left_ms| Duration::from_millis(left_ms + 1))
}

/// Follows who leads an [`Election`].
#[derive(Debug)]
pub struct Observer {
    election: Election,
    watcher: Watcher,
    seen: Option<Option<Leader>>,
}

impl Observer {
    /// The present leader, or `None` for an empty post; and on later calls, the next that differs. It waits out a
    /// server that is unavailable. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Leader>> {
        loop {
            self.watcher.due().await;
            let Some(held) = self.watcher.looked(self.election.look().await)? else { continue };
            let (leader, lease_left) = held.unzip();
            self.watcher.look_within(lease_left.unwrap_or(POLL));
            if self.seen.as_ref() != Some(&leader) {
                return Ok(self.seen.insert(leader).clone());
            }
        }
    }
}
