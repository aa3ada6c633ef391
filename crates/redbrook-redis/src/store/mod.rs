mod commit;
mod inbox;
mod scripts;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::Command;
use redbrook_client::resp::Cursor;
use redbrook_core::store::{Batch, Commit, Field, Head, Inbox, Lease, LetterId, Page, Posted, Reach, Store};
use redbrook_core::{JobId, Result, TaskId};

use self::inbox::InboxReader;
use self::scripts::*;
use crate::entries::Entry;
use crate::error::explain;
use crate::keys::TaskKeys;
use crate::script::{REMOVE, Script, millis};
use crate::server::Server;

const STATE_PAGE: usize = 2_000;
const DEAD_LETTER_PAGE: usize = 256;
const OUTBOX_PAGE: usize = 8;

/// Keeps jobs on Redis or Valkey, where workers on any machine can share them. Made by
/// [`Redis::store`](crate::Redis::store).
#[derive(Clone, Debug)]
pub struct RedisStore {
    server: Arc<Server>,
}

impl RedisStore {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { server }
    }

    fn keys(&self, job: &JobId, task: TaskId) -> TaskKeys {
        self.server.keys().task(job, task)
    }

    /// Begins the call of a script whose first argument is a lease's token.
    fn as_owner(&self, script: &Script, lease: &Lease) -> Command {
        script.command().keys(self.keys(&lease.job, lease.task).fixed()).arg(lease.token.to_string())
    }

    /// The ids and values of entries in a task's outbox or dead letters, which have one field each.
    async fn range(
        &self,
        keys: &TaskKeys,
        stream: &str,
        from: LetterId,
        most: usize,
    ) -> Result<Vec<(LetterId, Bytes)>> {
        let range = RANGE.command().keys(keys.fixed()).key(stream).arg((from.to_string(), most));
        let reply = self.server.call_apart(range).await?;
        let mut cursor = Cursor::new(&reply);
        let count = cursor.array().map_err(explain)?;
        let value = |Entry { id, mut fields }: Entry<'_>| {
            (LetterId(id.millis, id.sequence), reply.slice_ref(fields.next().unwrap_or_default().1))
        };
        (0..count).map(|_| Entry::read(&mut cursor).map(value)).collect()
    }

    async fn list_name(&self, job: &str, is_listed: bool) -> Result<()> {
        self.server
            .write_outside_job(LIST_NAME.command().key(self.server.keys().names()).arg((job, is_listed)))
            .await
    }

    async fn delete_task(&self, keys: &TaskKeys) -> Result<()> {
        let mut steps = Vec::<String>::new();
        loop {
            let states = steps.iter().map(|step| keys.state(step));
            let delete = DELETE.command().keys(keys.fixed()).keys(states).arg(&steps);
            steps = self.server.write_outside_job(delete).await?;
            if steps.is_empty() {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    fn name(&self) -> String {
        self.server.link.url()
    }

    fn reach(&self) -> Reach {
        Reach::Network
    }

    async fn manifest(&self, job: &str) -> Result<Option<Bytes>> {
        let key = self.server.keys().manifest(job);
        self.server.call(Command::new("GET").key(&key)).await.map_err(|error| error.at(key))
    }

    async fn swap_manifest(&self, job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> Result<bool> {
        let mut swap = SWAP_MANIFEST.command().key(self.server.keys().manifest(job));
        for manifest in [&expected, &new] {
            swap.push_arg((manifest.is_some(), manifest.as_deref().unwrap_or_default()));
        }
        // The set of names is in another slot. A name enters it before its manifest is made, and leaves it after.
        if expected.is_none() && new.is_some() {
            self.list_name(job, true).await?;
        }
        let is_swapped = self.server.write_outside_job(swap).await?;
        if is_swapped && new.is_none() {
            self.list_name(job, false).await?;
            if self.manifest(job).await?.is_some() {
                self.list_name(job, true).await?;
            }
        } else if is_swapped && expected.is_none() {
            // The end of an earlier removal may have come between.
            self.list_name(job, true).await?;
        }
        Ok(is_swapped)
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.server.call(Command::new("SMEMBERS").key(self.server.keys().names())).await
    }

    async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()> {
        self.server
            .call(PUT_REPORT.command().key(self.server.keys().reports(topic)).arg((
                name,
                &report[..],
                millis(ttl),
            )))
            .await
    }

    async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
        self.server.call(REPORTS.command().key(self.server.keys().reports(topic))).await
    }

    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()> {
        self.server.write(job, CREATE.command().keys(self.keys(job, task).fixed())).await
    }

    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()> {
        for &task in tasks {
            self.delete_task(&self.keys(job, task)).await?;
        }
        let keys = self.server.keys();
        self.server.write_outside_job(REMOVE.command().keys([keys.workers(job), keys.replicas(job)])).await
    }

    async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>> {
        if !ttl.is_zero() {
            self.server.store_chosen_replicas(job).await?;
        }
        self.server
            .call(HEARTBEAT.command().key(self.server.keys().workers(job)).arg((worker, millis(ttl))))
            .await
    }

    async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration> {
        let book = BOOK.command().key(self.server.keys().bookings(job, step)).arg(span.as_secs_f64() * 1e6);
        self.server.call(book).await.map(Duration::from_micros)
    }

    async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool> {
        self.server.write(&lease.job, self.as_owner(&ACQUIRE, lease).arg(millis(ttl))).await
    }

    async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()> {
        self.server.call(self.as_owner(&RENEW, lease).arg(millis(ttl))).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.server.call(self.as_owner(&RELEASE, lease)).await
    }

    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head> {
        let head = HEAD.command().keys(self.keys(job, task).fixed());
        let (epoch, progress, leased, outbox, inbox, dead_letters) = self.server.call(head).await?;
        Ok(Head { epoch, progress, leased, outbox, inbox, dead_letters })
    }

    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>> {
        let keys = self.keys(job, task);
        let (mut outbox, mut from) = (Vec::new(), LetterId::default());
        loop {
            let page = self.range(&keys, &keys.outbox(), from, OUTBOX_PAGE).await?;
            let next = page.get(OUTBOX_PAGE - 1).map(|(id, _)| id.next());
            outbox.extend(page.into_iter().map(|(id, output)| (id.0, output)));
            let Some(next) = next else { return Ok(outbox) };
            from = next;
        }
    }

    async fn state(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        cursor: Option<Bytes>,
    ) -> Result<Page<Field>> {
        let keys = self.keys(job, task);
        let arguments = (step, cursor.as_deref().unwrap_or_default(), STATE_PAGE);
        let scan = STATE.command().keys(keys.fixed()).key(keys.state(step)).arg(arguments);
        state_page(&self.server.call_apart(scan).await?).map_err(explain)
    }

    async fn field(&self, job: &JobId, task: TaskId, step: &str, name: Bytes) -> Result<Option<Bytes>> {
        let keys = self.keys(job, task);
        self.server
            .call(FIELD.command().keys(keys.fixed()).key(keys.state(step)).arg((step, &name[..])))
            .await
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
        let command = commit::command(&self.keys(&lease.job, lease.task), lease.token, commit);
        self.server.write(&lease.job, command).await
    }

    async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()> {
        self.server.call(self.as_owner(&FORGET, lease).arg(format!("{epoch}-1"))).await
    }

    async fn post(&self, job: &JobId, task: TaskId, batch: &Batch, room: usize) -> Result<Posted> {
        let answer: String = self.server.write(job, inbox::post(&self.keys(job, task), batch, room)).await?;
        Ok(match answer.as_str() {
            "taken" => Posted::Taken,
            "full" => Posted::Full,
            marker => Posted::Holds(marker.parse()?),
        })
    }

    async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
        // XREAD would take a missing inbox for an empty one.
        self.head(job, task).await?;
        let connection = self.server.for_keeping().await?.dedicated();
        Ok(Box::new(InboxReader::new(self.keys(job, task).inbox(), connection)))
    }

    async fn dead_letters(
        &self,
        job: &JobId,
        task: TaskId,
        from: LetterId,
    ) -> Result<Vec<(LetterId, Bytes)>> {
        let keys = self.keys(job, task);
        self.range(&keys, &keys.dead_letters(), from, DEAD_LETTER_PAGE).await
    }

    async fn remove_dead_letters(&self, job: &JobId, task: TaskId, ids: &[LetterId]) -> Result<u64> {
        let mut removed = 0;
        for ids in ids.chunks(DEAD_LETTER_PAGE) {
            let ids: Vec<_> = ids.iter().map(LetterId::to_string).collect();
            let remove = REMOVE_LETTERS.command().keys(self.keys(job, task).fixed()).arg(ids);
            removed += self.server.write::<u64>(job, remove).await?;
        }
        Ok(removed)
    }
}

fn state_page(reply: &Bytes) -> redbrook_client::Result<Page<Field>> {
    let mut scan = Cursor::new(reply);
    scan.array()?;
    let cursor = scan.optional_bytes()?.map(Bytes::copy_from_slice);
    let count = scan.map()?;
    let mut part = || scan.bytes().map(|part| reply.slice_ref(part));
    let items = (0..count).map(|_| Ok((part()?, part()?))).collect::<redbrook_client::Result<_>>()?;
    Ok(Page { items, cursor })
}
