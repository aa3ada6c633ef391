//! Which server serves what, and how the client finds out.

mod cluster;
mod routes;
mod sentinel;
mod slot_map;
mod supervisor;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub(crate) use routes::Router;
pub use slot_map::{SlotMap, SlotRange};
pub(crate) use supervisor::{RefreshRequest, supervise};

use crate::connection::Connection;
use crate::context::Context;
use crate::handshake::{self, Greeting, Peer};
use crate::{Address, Error, ErrorKind, Result};

/// The kind of deployment that a client talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deployment {
    /// One server.
    Standalone,
    /// A primary and its replicas, watched by sentinels.
    Sentinel,
    /// A cluster.
    Cluster,
}

/// Opens a connection for one question, and reports a failure as an event.
async fn visit(context: &Context, address: &Address, peer: Peer) -> Result<(Connection, Greeting)> {
    handshake::open(context, address, peer)
        .await
        .inspect_err(|error| context.monitor.failed_to_open(address, error))
}

/// Runs `attempts` together, so that a dead server delays nothing, until `enough` have succeeded or all have ended.
/// Fails if none succeeded.
async fn gather<T>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
    enough: usize,
) -> Result<Vec<T>> {
    let mut attempts: FuturesUnordered<_> = attempts.into_iter().collect();
    let (mut answers, mut errors) = (Vec::new(), Vec::new());
    while answers.len() < enough
        && let Some(result) = attempts.next().await
    {
        match result {
            Ok(answer) => answers.push(answer),
            Err(error) => errors.push(error),
        }
    }
    if answers.is_empty() { Err(summarise(errors)) } else { Ok(answers) }
}

/// The error of a server that answered says more than those of servers that did not.
fn summarise(mut errors: Vec<Error>) -> Error {
    errors.sort_by_key(|error| (error.kind() == ErrorKind::Connect, error.node().cloned()));
    match &errors[..] {
        [first, rest @ ..] if rest.is_empty() || first.kind() != ErrorKind::Connect => first.clone(),
        all => {
            let causes: Vec<_> = all.iter().map(Error::to_string).collect();
            Error::new(ErrorKind::Connect, format!("no seed answers: {}", causes.join(". ")))
        }
    }
}
