//! Waits for entries without taking them.
//!
//! A blocked `XREADGROUP` cannot be given up without losing sight of what it was about to bring, and several at once
//! could bring more than was asked for. So a consumer waits in `XREAD`, on its streams and on the small stream that
//! scripts ring for everything else, and reads once it is woken. One such *bell* serves all the streams of a slot.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use redbrook_client::resp::{Cursor, Token};
use redbrook_client::{Client, Command, Dedicated, Deployment, key_slot};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::partition::Partition;
use crate::entries::Pager;
use crate::script::millis;
use crate::server::lock;

/// How often a busy consumer asks about its quiet partitions.
const WHILE_BUSY: Duration = Duration::from_millis(20);
/// How often a consumer looks for itself while it cannot wait on the server.
const WHILE_BROKEN: Duration = Duration::from_millis(100);

pub(super) struct Bells {
    client: Client,
    by_slot: HashMap<u16, Bell>,
    set_at: Instant,
}

struct Bell {
    /// Each partition's number, and whether its stream is watched too.
    watches: Vec<(u32, bool)>,
    /// The connection is here while no task waits on it.
    idle: Arc<Mutex<Option<Dedicated>>>,
    task: Option<JoinHandle<()>>,
}

/// A partition, and whether its stream is watched too.
type Watched = (Arc<Partition>, bool);

impl Bells {
    pub(super) fn new(client: Client) -> Self {
        Self { client, by_slot: HashMap::new(), set_at: Instant::now() }
    }

    pub(super) fn is_due_while_busy(&self) -> bool {
        self.set_at.elapsed() >= WHILE_BUSY
    }

    /// Sees to it that every partition is watched. A bell that rings marks its partitions, and then notifies `wake`.
    pub(super) fn set(&mut self, partitions: &[Arc<Partition>], is_ordered: bool, wake: &Arc<Notify>) {
        self.set_at = Instant::now();
        let is_cluster = self.client.deployment() == Some(Deployment::Cluster);
        let mut wanted = HashMap::<_, Vec<Watched>>::new();
        for partition in partitions {
            let slot = if is_cluster { key_slot(partition.place.stream()) } else { 0 };
            let watched = (Arc::clone(partition), partition.state().may_read(is_ordered));
            wanted.entry(slot).or_default().push(watched);
        }
        for (slot, watched) in wanted {
            let watches: Vec<_> =
                watched.iter().map(|(partition, whole)| (partition.index, *whole)).collect();
            if self.by_slot.get(&slot).is_some_and(|bell| bell.watches != watches) {
                self.by_slot.remove(&slot);
            }
            let idle = || Arc::new(Mutex::new(Some(self.client.dedicated())));
            let bell = self.by_slot.entry(slot).or_insert_with(|| Bell { watches, idle: idle(), task: None });
            let Some(mut connection) = lock(&bell.idle).take() else { continue };
            let (idle, wake) = (Arc::clone(&bell.idle), Arc::clone(wake));
            bell.task = Some(tokio::spawn(async move {
                listen(&mut connection, &watched).await;
                *lock(&idle) = Some(connection);
                wake.notify_one();
            }));
        }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

async fn listen(connection: &mut Dedicated, watched: &[Watched]) {
    let mut command = Command::new("XREAD").arg(("COUNT", 1, "BLOCK", millis(Pager::BLOCK), "STREAMS"));
    let mut ids = Vec::new();
    for (partition, whole) in watched {
        let state = partition.state();
        command = command.key(partition.place.keys.partition.bell());
        ids.push(state.rung.to_string());
        if *whole {
            command = command.key(partition.place.stream());
            ids.push(state.delivered.to_string());
        }
    }
    let reply = connection.call_raw(command.arg(ids)).await;
    if let Err(error) = reply.and_then(|reply| mark(&reply, watched)) {
        // If the server is away, the looks will say so.
        if !error.is_transient() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("a consumer cannot wait for messages, so it polls: {error}"));
        }
        tokio::time::sleep(WHILE_BROKEN).await;
        watched.iter().for_each(|(partition, _)| partition.state().look_at = None);
    }
}

fn mark(reply: &[u8], watched: &[Watched]) -> redbrook_client::Result<()> {
    let mut cursor = Cursor::new(reply);
    // RESP2 has a list of pairs.
    let (count, has_pairs) = match cursor.token()? {
        Token::Map(count) => (count, false),
        Token::Array(count) => (count, true),
        _ => (0, false),
    };
    for _ in 0..count {
        if has_pairs {
            cursor.array()?;
        }
        let key = cursor.bytes()?;
        cursor.skip()?;
        for (partition, _) in watched {
            if key == partition.place.stream().as_bytes() {
                partition.state().is_unread = true;
            } else if key == partition.place.keys.partition.bell().as_bytes() {
                partition.state().look_at = None;
            }
        }
    }
    Ok(())
}
