use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::edit::{Action, JsonRow, OnTruncate};
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Edit, Encoder, Guarantee, JobId, Json, Result};
use serde::Serialize;

use super::{Keyed, Layout, Write};
use crate::server::Server;

/// An exactly-once [`Sink`] that keeps rows of type `R` in sorted sets. Made by
/// [`Redis::sorted_set`](crate::Redis::sorted_set).
///
/// One field of a row is its member, and another its score. An edit's [target](Edit::to) names the set, in place of the
/// sink's key. A row with a null member is refused, and so is one whose score is no number, or whose key holds another type.
///
/// ```
/// # use redbrook_core::Edit;
/// # #[derive(Clone, serde::Serialize, serde::Deserialize)] struct Player { name: String, points: u64 }
/// # let redis = redbrook_redis::Redis::new("redis://localhost")?;
/// # let job = redbrook_flow::Job::new("ranking");
/// # let players = job.read(redis.stream("players").json::<Player>());
/// // ZRANGE best 0 9 REV
/// players.map(Edit::put).write(redis.sorted_set("best", "name", "points"));
/// # Ok::<(), redbrook_core::Error>(())
/// ```
#[must_use = "a sorted set does nothing until a job writes it"]
pub struct SortedSet<R>(Keyed<Members>, PhantomData<fn(R)>);

/// The names of two fields of a row.
#[derive(Debug)]
struct Members {
    member: String,
    score: String,
}

impl<R> SortedSet<R> {
    pub(crate) fn new(server: Arc<Server>, key: String, member: String, score: String) -> Self {
        Self(Keyed::new(server, key, Members { member, score }), PhantomData)
    }

    /// A set expires this long after it was last written.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.0.ttl = Some(ttl);
        self
    }

    /// What to do with a truncate. By default the job stops if the set has rows of others too.
    pub fn on_truncate(mut self, on_truncate: OnTruncate) -> Self {
        self.0.on_truncate = on_truncate;
        self
    }
}

impl Members {
    fn score_of(&self, row: &JsonRow<'_>) -> Result<String, Cause> {
        let name = &self.score;
        // The server would end the script at any other, with part of the delivery written.
        let is_in_range = |score: &f64| score.is_normal() || *score == 0.0;
        match row.get(name).map(|score| score.json().parse().ok().filter(is_in_range)) {
            Some(Some(score)) => Ok(serde_json::to_string(&score)?),
            Some(None) => Err(format!("its score {name:?} is not a number that a float can hold").into()),
            None => Err(format!("its score {name:?} is missing or null").into()),
        }
    }
}

impl Layout for Members {
    const NAME: &str = "sorted set";
    const TYPE: &str = "zset";
    const COUNT: &str = "ZCARD";
    const READ: &str = "ZSCORE";

    fn write(&self, action: &Action<JsonRow<'_>>, at_most: Option<u64>) -> Result<Write, Cause> {
        let mut write = Write { at_most, ..Write::default() };
        let member = |row: &JsonRow<'_>| row.key(&[&self.member]).map(String::from);
        match action {
            Action::Clear => write.empties = true,
            Action::Delete(row) => write.delete.push(member(row)?),
            Action::Patch(row) if row.iter().all(|(name, _)| name != self.score) => {}
            Action::Put(row) | Action::Patch(row) => write.set = vec![member(row)?, self.score_of(row)?],
        }
        Ok(write)
    }
}

impl<R: Serialize + Send + 'static> Sink for SortedSet<R> {
    type Item = Edit<R>;

    fn name(&self) -> String {
        self.0.name()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn may_refuse(&self) -> bool {
        true
    }

    fn encode(&self, edit: &Edit<R>, out: &mut Vec<u8>) -> Result<(), Cause> {
        Json.encode(edit, out)
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        self.0.open().await
    }

    async fn check(&self, _: &Opening) -> Result<()> {
        self.0.open().await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        self.0.deliver(delivery).await
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        self.0.forget(job).await
    }
}

impl<R> fmt::Debug for SortedSet<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SortedSet").field(&self.0).finish()
    }
}
