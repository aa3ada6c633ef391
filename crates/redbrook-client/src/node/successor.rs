//! A failover behind one address: a DNS name, a Kubernetes Service or a proxy leads new connections to the new primary,
//! and leaves open ones on the old.
//!
//! A connection is given up only for a server that is known to be another one. So a server that is merely slow costs
//! some connection attempts, and no call.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::Node;
use crate::backoff::deadline;
use crate::connection::{CommandBatch, Connection};
use crate::handshake::{self, Peer};
use crate::{Command, Deployment, ErrorKind, Result, resp};

/// The server that a connection has reached.
#[derive(Clone)]
pub(super) struct Server {
    /// Whether only its address says where the primary is.
    pub(super) is_standalone: bool,
    pub(super) is_primary: bool,
    /// Tells a standalone server from every other, if the user may ask for it.
    run_id: Option<String>,
}

impl Server {
    /// `None` if there is no telling.
    pub(super) fn differs_from(&self, other: &Self) -> Option<bool> {
        Some(self.run_id.as_ref()? != other.run_id.as_ref()?)
    }
}

/// Connects to the node's address, and asks who is there.
pub(super) async fn reach(node: &Node) -> Result<(Connection, Server)> {
    let config = &node.context.config;
    let (mut connection, greeting) = handshake::open(&node.context, &node.address, Peer::DataServer).await?;
    let is_standalone = greeting.deployment == Deployment::Standalone && config.sentinel.is_none();
    let mut run_id = None;
    if is_standalone {
        let ask = CommandBatch::of([&Command::new("INFO").arg("server")], config.timeouts.connect);
        let replies = connection.exchange(&node.context, &ask).await;
        let replies = replies.map_err(|error| node.error(ErrorKind::Connect, error.message()))?;
        let info = replies.first().and_then(|reply| resp::decode::<String>(reply).ok()).unwrap_or_default();
        run_id = info.lines().find_map(|line| line.strip_prefix("run_id:")).map(str::to_owned);
    }
    Ok((connection, Server { is_standalone, is_primary: greeting.is_primary, run_id }))
}

/// Tries the address whenever `present` is doubted, until it leads to another server that is a primary.
pub(super) async fn find(node: &Node, present: &Server) -> (Connection, Server) {
    let config = &node.context.config;
    // One that hangs on the silent server must not hold up the next.
    let mut attempts = FuturesUnordered::new();
    let (mut pause, mut not_before) = (config.timeouts.idle_ping / 4, Instant::now());
    loop {
        let doubted = async move {
            sleep_until(not_before).await;
            node.doubted.notified().await;
        };
        tokio::select! {
            () = doubted, if present.is_standalone => {
                attempts.push(reach(node));
                not_before = deadline(Instant::now(), pause);
                // The user may have meant to read from a replica.
                if !node.has_been_primary() {
                    pause = pause.saturating_mul(2).min(config.retry.refresh_interval);
                }
            }
            Some(reached) = attempts.next() => {
                if let Ok((connection, server)) = reached
                    && server.is_primary
                    && server.differs_from(present).unwrap_or_else(|| node.is_replica())
                {
                    return (connection, server);
                }
            }
            else => std::future::pending().await,
        }
    }
}
