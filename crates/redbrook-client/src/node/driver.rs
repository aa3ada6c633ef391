use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, sleep, sleep_until};

use super::queue::Queue;
use super::{Node, session};
use crate::backoff::{Backoff, deadline};
use crate::connection::Connection;
use crate::handshake::{self, Peer};
use crate::{Error, ErrorKind, NodeEvent};

/// Keeps the node connected until it is removed or the client closes.
pub(super) async fn run(node: Arc<Node>) {
    let grace_ends = async {
        dismissed(&node).await;
        sleep(node.context.config.timeouts.close_delay).await;
    };
    let nudge_on_close = async {
        node.context.closed.cancelled().await;
        node.wake.notify_one();
        std::future::pending().await
    };
    tokio::select! {
        () = stay_connected(&node) => {}
        () = grace_ends => {}
        () = nudge_on_close => {}
    }
    let reason = if node.context.closed.is_cancelled() { Error::closed() } else { node.removal() };
    node.with_queue(|queue| queue.stop(reason));
    node.gone.notify_waiters();
    node.report(NodeEvent::Stopped);
}

async fn dismissed(node: &Node) {
    tokio::select! {
        () = node.removed.cancelled() => {}
        () = node.context.closed.cancelled() => {}
    }
}

async fn stay_connected(node: &Node) {
    let mut not_before = Instant::now();
    loop {
        let connection = tokio::select! {
            biased;
            () = dismissed(node) => return,
            connection = reconnect(node, not_before) => connection,
        };
        // A server that drops each connection at once must not cause a busy loop.
        not_before = deadline(Instant::now(), node.context.config.retry.reconnect_min);
        node.troubled.store(false, Ordering::Relaxed);
        node.with_queue(Queue::mark_up);
        node.report(NodeEvent::Connected);
        match session::serve(node, connection).await {
            Ok(()) => return,
            Err(error) => trouble(node, NodeEvent::SocketClosed(error)),
        }
    }
}

/// Connects, and declares the node down if that takes too long.
async fn reconnect(node: &Node, not_before: Instant) -> Connection {
    let config = &node.context.config;
    let down_timer = sleep(config.timeouts.node_down);
    tokio::pin!(down_timer);
    let mut backoff = Backoff::new(&config.retry);
    let (mut next_attempt, mut last_error, mut is_down) = (not_before, None, false);
    loop {
        let attempt = async move {
            sleep_until(next_attempt).await;
            handshake::open(&node.context, &node.address, Peer::DataServer).await
        };
        tokio::pin!(attempt);
        let opened = tokio::select! {
            biased;
            opened = &mut attempt => opened,
            () = &mut down_timer, if !is_down => {
                is_down = true;
                mark_down(node, last_error.as_ref());
                attempt.await
            }
        };
        match opened {
            Ok((connection, _)) => return connection,
            Err(error) => {
                last_error = Some(error.clone());
                trouble(node, NodeEvent::failed_to_open(error));
            }
        }
        next_attempt = deadline(Instant::now(), backoff.delay());
    }
}

fn mark_down(node: &Node, cause: Option<&Error>) {
    let cause = cause.map_or("it does not answer", Error::message);
    let error = Error::new(ErrorKind::NodeDown, format!("the node is down: {cause}")).at(&node.address);
    node.with_queue(|queue| {
        // Reported first, so that a full queue's emptying does not pass for a recovery.
        trouble(node, NodeEvent::Down);
        queue.mark_down(error);
    });
    node.gone.notify_waiters();
}

fn trouble(node: &Node, event: NodeEvent) {
    node.troubled.store(true, Ordering::Relaxed);
    node.report(event);
    node.context.hint_refresh(None);
}
