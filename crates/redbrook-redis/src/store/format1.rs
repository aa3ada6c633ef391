//! State in format 1: a hash for each step, whose fields a task's head counts under `step:STEP`.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::resp::Cursor;
use redbrook_core::store::{Field, Format1, Page};
use redbrook_core::{JobId, Result, TaskId};

use super::RedisStore;
use crate::error::explain;
use crate::keys::TaskKeys;
use crate::script::{Script, script};

const FIELDS_IN_A_PAGE: usize = 2_000;

static FIELDS: Script =
    script!("no-writes", "../now.lua", "task.lua", "format1/task.lua", "format1/fields.lua");
static FIELD: Script =
    script!("no-writes", "../now.lua", "task.lua", "format1/task.lua", "format1/field.lua");
static UNLINK: Script = script!("allow-oom", "../now.lua", "task.lua", "format1/unlink.lua");

#[async_trait]
impl Format1 for RedisStore {
    async fn fields(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        cursor: Option<Bytes>,
    ) -> Result<Page<Field>> {
        let keys = self.keys(job, task);
        let arguments = (step, cursor.as_deref().unwrap_or_default(), FIELDS_IN_A_PAGE);
        let scan = FIELDS.command().keys(keys.fixed()).key(keys.state(step)).arg(arguments);
        page(&self.server.call_apart(scan).await?).map_err(explain)
    }

    async fn field(&self, job: &JobId, task: TaskId, step: &str, name: Bytes) -> Result<Option<Bytes>> {
        let keys = self.keys(job, task);
        self.server
            .call(FIELD.command().keys(keys.fixed()).key(keys.state(step)).arg((step, &name[..])))
            .await
    }
}

impl RedisStore {
    /// Comes before the removal of a task, whose durability covers it.
    pub(super) async fn unlink_fields(&self, keys: &TaskKeys) -> Result<()> {
        let mut steps = Vec::<String>::new();
        loop {
            let states = steps.iter().map(|step| keys.state(step));
            steps = self.server.call(UNLINK.command().keys(keys.fixed()).keys(states).arg(&steps)).await?;
            if steps.is_empty() {
                return Ok(());
            }
        }
    }
}

fn page(reply: &Bytes) -> redbrook_client::Result<Page<Field>> {
    let mut scan = Cursor::new(reply);
    scan.array()?;
    let cursor = scan.optional_bytes()?.map(Bytes::copy_from_slice);
    let count = scan.map()?;
    let mut part = || scan.bytes().map(|part| reply.slice_ref(part));
    let items = (0..count).map(|_| Ok((part()?, part()?))).collect::<redbrook_client::Result<_>>()?;
    Ok(Page { items, cursor })
}
