//! A task's head, blobs, outbox, inbox and dead letters.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::resp::{self, Cursor};
use redbrook_core::store::{
    Batch, Commit, Head, Inbox, Lease, LetterId, PAGE_BYTES, PAGE_ITEMS, Posted, TaskLog,
};
use redbrook_core::{JobId, Result, TaskId};

use super::inbox::InboxReader;
use super::scripts::*;
use super::{RedisStore, commit};
use crate::entries::Entry;
use crate::error::explain;
use crate::keys::TaskKeys;
use crate::script::REMOVE;

/// The reply of `standing` in `task.lua`.
type Standing = (u64, Bytes, bool, u64, u64, u64);

fn head((epoch, progress, leased, outbox, inbox, dead_letters): Standing) -> Head {
    Head { epoch, progress, leased, outbox, inbox, dead_letters }
}

#[async_trait]
impl TaskLog for RedisStore {
    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()> {
        self.server.write(job, CREATE.command().keys(self.keys(job, task).fixed())).await
    }

    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()> {
        for &task in tasks {
            let keys = self.keys(job, task);
            self.unlink_fields(&keys).await?;
            self.server
                .write_outside_job::<()>(DELETE.command().keys(keys.fixed()).key(keys.blobs()))
                .await?;
        }
        let keys = self.server.keys();
        self.server.write_outside_job(REMOVE.command().keys([keys.workers(job), keys.replicas(job)])).await
    }

    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head> {
        self.server.call(HEAD.command().keys(self.keys(job, task).fixed())).await.map(head)
    }

    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>> {
        let keys = self.keys(job, task);
        let (mut outbox, mut from) = (Vec::new(), LetterId::default());
        loop {
            let page = self.range(&keys, &keys.outbox(), from).await?;
            let Some((last, _)) = page.last() else { return Ok(outbox) };
            from = last.next();
            outbox.extend(page.into_iter().map(|(id, output)| (id.0, output)));
        }
    }

    async fn list_blobs(&self, job: &JobId, task: TaskId) -> Result<(Head, Vec<String>)> {
        let keys = self.keys(job, task);
        let reply = self.server.call_apart(LIST_BLOBS.command().keys(keys.fixed()).key(keys.blobs())).await?;
        let (standing, mut names): (Standing, Vec<String>) = resp::decode(&reply).map_err(explain)?;
        names.sort_unstable();
        Ok((head(standing), names))
    }

    async fn read_blobs(&self, job: &JobId, task: TaskId, names: &[String]) -> Result<Vec<Option<Bytes>>> {
        let (keys, names) = (self.keys(job, task), &names[..names.len().min(PAGE_ITEMS)]);
        let read = READ_BLOBS.command().keys(keys.fixed()).key(keys.blobs()).arg((PAGE_BYTES, names));
        let reply = self.server.call_apart(read).await?;
        let mut cursor = Cursor::new(&reply);
        let count = cursor.array().map_err(explain)?;
        let mut blob = || Ok(cursor.optional_bytes().map_err(explain)?.map(|blob| reply.slice_ref(blob)));
        (0..count).map(|_| blob()).collect()
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
        let command = commit::command(&self.keys(&lease.job, lease.task), lease.token, commit);
        self.server.write(&lease.job, command).await
    }

    async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()> {
        self.server.call(self.as_owner(&FORGET, lease).arg(format!("{epoch}-1"))).await
    }

    async fn post(&self, job: &JobId, task: TaskId, batch: &Batch, room: usize) -> Result<Posted> {
        self.post_batch(job, task, batch, room).await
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
        self.range(&keys, &keys.dead_letters(), from).await
    }

    async fn remove_dead_letters(&self, job: &JobId, task: TaskId, ids: &[LetterId]) -> Result<u64> {
        let mut removed = 0;
        for ids in ids.chunks(PAGE_ITEMS) {
            let ids: Vec<_> = ids.iter().map(LetterId::to_string).collect();
            let remove = REMOVE_LETTERS.command().keys(self.keys(job, task).fixed()).arg(ids);
            removed += self.server.write::<u64>(job, remove).await?;
        }
        Ok(removed)
    }
}

impl RedisStore {
    /// A page of the ids and values in a task's outbox or dead letters, whose entries have one field each.
    async fn range(&self, keys: &TaskKeys, stream: &str, from: LetterId) -> Result<Vec<(LetterId, Bytes)>> {
        let range =
            RANGE.command().keys(keys.fixed()).key(stream).arg((from.to_string(), PAGE_ITEMS, PAGE_BYTES));
        let reply = self.server.call_apart(range).await?;
        let mut cursor = Cursor::new(&reply);
        let count = cursor.array().map_err(explain)?;
        let value = |Entry { id, mut fields }: Entry<'_>| {
            (LetterId(id.millis, id.sequence), reply.slice_ref(fields.next().unwrap_or_default().1))
        };
        (0..count).map(|_| Entry::read(&mut cursor).map(value)).collect()
    }
}
