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

/// A script can pass fewer than 8,000 arguments to `HSET`.
const MOST_FIELDS: usize = 3_900;

/// An exactly-once [`Sink`] that keeps rows of type `R` in hashes. Made by [`Redis::hash`](crate::Redis::hash).
///
/// A row is a whole hash, unless [`by`](Self::by) makes it a field of one. An edit's [target](Edit::to) names the hash,
/// in place of the sink's key. An edit to a key that holds another type is refused.
///
/// ```
/// # use redbrook_core::Edit;
/// # #[derive(Clone, serde::Serialize)] struct Order { id: u64 }
/// # let redis = redbrook_redis::Redis::new("redis://localhost")?;
/// # let job = redbrook_flow::Job::new("cache");
/// # let orders = job.read(redis.stream("orders").json::<u64>()).map(|id| Order { id });
/// // HGET orders 7
/// orders.clone().map(Edit::put).write(redis.hash("orders").by(["id"]));
/// // HGETALL order:7
/// let own_hash = |order: Order| Edit::put(order.clone()).to(format!("order:{}", order.id));
/// orders.map(own_hash).write(redis.hash("order:*"));
/// # Ok::<(), redbrook_core::Error>(())
/// ```
#[must_use = "a hash does nothing until a job writes it"]
pub struct Hash<R>(Keyed<Fields>, PhantomData<fn(R)>);

#[derive(Debug, Default)]
struct Fields {
    /// The key of rows that are fields of a hash. Without it, a row is a whole hash.
    by: Vec<String>,
}

impl<R> Hash<R> {
    pub(crate) fn new(server: Arc<Server>, key: String) -> Self {
        Self(Keyed::new(server, key, Fields::default()), PhantomData)
    }

    /// Keeps each row as JSON, in a field that is named by the values of these fields of the row.
    pub fn by(mut self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.layout.by = fields.into_iter().map(Into::into).collect();
        self
    }

    /// A hash expires this long after it was last written.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.0.ttl = Some(ttl);
        self
    }

    /// What to do with a truncate. By default the job stops if the hash has rows of others too.
    pub fn on_truncate(mut self, on_truncate: OnTruncate) -> Self {
        self.0.on_truncate = on_truncate;
        self
    }
}

impl Layout for Fields {
    const NAME: &str = "hash";
    const TYPE: &str = "hash";
    const COUNT: &str = "HLEN";
    const READ: &str = "HGET";

    fn write(&self, action: &Action<JsonRow<'_>>, at_most: Option<u64>) -> Result<Write, Cause> {
        let mut write = Write { at_most: at_most.filter(|_| !self.by.is_empty()), ..Write::default() };
        match (action, &self.by[..]) {
            (Action::Clear, _) | (Action::Delete(_), []) => write.empties = true,
            (Action::Delete(row), by) => write.delete.push(row.key(by)?.into()),
            (Action::Put(row) | Action::Patch(row), []) => {
                write.empties = matches!(action, Action::Put(_));
                write.is_part_of_a_hash = !write.empties;
                copy(row, &mut write)?;
            }
            (Action::Put(row), by) => write.set = vec![row.key(by)?.into(), serde_json::to_string(row)?],
            (Action::Patch(_), _) => {
                return Err("it holds only part of a row, which cannot replace the whole; give each row a hash of its \
                            own, or have the database log whole rows (REPLICA IDENTITY FULL)"
                    .into());
            }
        }
        Ok(write)
    }
}

fn copy(row: &JsonRow<'_>, write: &mut Write) -> Result<(), Cause> {
    if row.iter().len() > MOST_FIELDS {
        return Err(format!("it has over {MOST_FIELDS} fields, which is the most for one hash").into());
    }
    for (name, value) in row.iter() {
        match value.is_null() {
            true if write.empties => {}
            true => write.delete.push(name.into()),
            false => write.set.extend([name.into(), value.text()?.into_owned()]),
        }
    }
    Ok(())
}

impl<R: Serialize + Send + 'static> Sink for Hash<R> {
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

impl<R> fmt::Debug for Hash<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hash").field(&self.0).finish()
    }
}
