//! Jobs on Redis: each call is one script, or a few that are each safe to repeat.

mod commit;
mod coordination;
mod format1;
mod inbox;
mod log;
mod scripts;

use std::sync::Arc;

use redbrook_client::Command;
use redbrook_core::store::{Format1, Lease, Reach, Store};
use redbrook_core::{JobId, TaskId};

use self::inbox::FullInboxes;
use crate::keys::TaskKeys;
use crate::script::Script;
use crate::server::Server;

/// Keeps jobs on Redis or Valkey, where workers on any machine can share them. Made by
/// [`Redis::store`](crate::Redis::store).
#[derive(Clone, Debug)]
pub struct RedisStore {
    server: Arc<Server>,
    full_inboxes: Arc<FullInboxes>,
}

impl RedisStore {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { server, full_inboxes: Arc::default() }
    }

    fn keys(&self, job: &JobId, task: TaskId) -> TaskKeys {
        self.server.keys().task(job, task)
    }

    /// Begins the call of a script whose first argument is a lease's token.
    fn as_owner(&self, script: &Script, lease: &Lease) -> Command {
        script.command().keys(self.keys(&lease.job, lease.task).fixed()).arg(lease.token.to_string())
    }
}

impl Store for RedisStore {
    fn name(&self) -> String {
        self.server.link.url()
    }

    fn reach(&self) -> Reach {
        Reach::Network
    }

    fn format1(&self) -> Option<&dyn Format1> {
        Some(self)
    }
}
