use std::borrow::Borrow;
use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use bytes::Bytes;
use redis::FromRedisValue;
use tokio::time::{Instant, timeout_at};

use crate::connection::{CommandBatch, Connection};
use crate::context::{Context, lock};
use crate::dispatch::{Lane, decode_all, dispatch, only};
use crate::node::{Epoch, Node, unanswered};
use crate::{Address, Client, Command, Deployment, Error, ErrorKind, Outcome, Result, resp};

/// Borrowed connections beyond this many are closed when their call ends.
const MOST_POOLED: usize = 64;

/// Connections for one caller alone, on which commands may block. Made by [`Client::dedicated`].
///
/// Calls are routed, redirected and retried as the client's are, over a connection to each node that they reach.
/// The time that a command asks to block is added to its timeouts. Dropping a call's future closes its connection.
///
/// `WAIT` speaks only for earlier writes on its own connection. Put it in a pipeline behind the write, and it
/// follows that write through redirects and retries:
///
/// ```
/// # use redbrook_client::{Client, Command};
/// # #[tokio::main]
/// # async fn main() -> redbrook_client::Result<()> {
/// # let server = redbrook_testkit::Server::start();
/// # let client = Client::connect(&server.url()).await?;
/// let write = Command::new("SET").key("order:7").arg("paid").safe_to_repeat();
/// let wait = Command::new("WAIT").arg(1).arg(10);
/// let ((), replicas): ((), usize) = client.dedicated().pipeline([write, wait]).await?;
/// # assert_eq!(replicas, 0);
/// # Ok(())
/// # }
/// ```
///
/// Sent alone, it goes on the connection of the call before, and fails if that has been lost.
pub struct Dedicated {
    client: Client,
    links: Links,
}

struct Links {
    context: Arc<Context>,
    idle: Vec<(Arc<Node>, Connection, Epoch)>,
    /// The node of the last call, if that call was answered.
    current: Option<Arc<Node>>,
    opened: u64,
    max_first_reply_bytes: usize,
}

/// Connections that wait for the next call that needs one to itself.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Links>>);

impl Dedicated {
    pub(crate) fn from_pool(client: Client) -> Self {
        let pooled = lock(&client.pool().0).pop();
        match pooled {
            Some(links) => Self { client, links: Links { current: None, ..links } },
            None => Self::new(client),
        }
    }

    pub(crate) fn give_back(self) {
        let mut pool = lock(&self.client.pool().0);
        if pool.len() < MOST_POOLED {
            pool.push(self.links);
        }
    }

    pub(crate) fn new(client: Client) -> Self {
        let context = Arc::clone(&client.router().context);
        let links =
            Links { context, idle: Vec::new(), current: None, opened: 0, max_first_reply_bytes: usize::MAX };
        Self { client, links }
    }

    /// From now on, a call whose first reply is longer than this fails as [`ErrorKind::Protocol`], before that reply is
    /// read to its end. It is for commands such as `XREAD`, whose replies can be limited by count alone.
    pub fn limit_first_replies(&mut self, bytes: usize) {
        self.links.max_first_reply_bytes = bytes;
    }

    /// As [`Client::call`].
    pub async fn call<T: FromRedisValue>(&mut self, command: impl Borrow<Command>) -> Result<T> {
        resp::decode(&self.call_raw(command).await?)
    }

    /// As [`Client::call_raw`].
    pub async fn call_raw(&mut self, command: impl Borrow<Command>) -> Result<Bytes> {
        only(self.pipeline_raw(slice::from_ref(command.borrow())).await)
    }

    /// As [`Client::pipeline`].
    pub async fn pipeline<T: FromRedisValue>(&mut self, commands: impl AsRef<[Command]>) -> Result<T> {
        decode_all(&self.pipeline_raw(commands).await)
    }

    /// As [`Client::pipeline_raw`].
    pub async fn pipeline_raw(&mut self, commands: impl AsRef<[Command]>) -> Vec<Result<Bytes>> {
        let commands = commands.as_ref();
        // Under Sentinel every command belongs on the present primary, except a WAIT for the call before.
        if self.client.deployment() == Some(Deployment::Sentinel)
            && !commands.first().is_some_and(Command::is_wait)
        {
            self.links.current = None;
        }
        dispatch(self.client.router(), &mut self.links, commands).await
    }

    /// The node that answered the last call.
    pub fn node(&self) -> Option<&Address> {
        self.links.current.as_ref().map(|node| &node.address)
    }

    /// How many connections have been opened. When it rises, what was read earlier may have come from a server
    /// that has since restarted or been replaced.
    pub fn connections_opened(&self) -> u64 {
        self.links.opened
    }
}

impl fmt::Debug for Dedicated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dedicated").field("node", &self.node()).finish_non_exhaustive()
    }
}

impl Lane for Links {
    const MAY_BLOCK: bool = true;

    fn current_node(&self) -> Option<Arc<Node>> {
        self.current.clone().filter(|node| node.check_open().is_ok())
    }

    async fn send(
        &mut self,
        node: &Arc<Node>,
        batch: CommandBatch,
        continues: bool,
        by: Instant,
    ) -> Result<Vec<Bytes>> {
        let was_current = self.current.take().is_some_and(|current| Arc::ptr_eq(&current, node));
        // The connection stays out of `idle` while in use, so a dropped call cannot leave a reply for the next.
        let (mut connection, epoch) = match self.take_idle(node) {
            Some(idle) if was_current || !continues => idle,
            _ if continues => {
                let message = "WAIT covers only writes on its own connection, and that of the last call is gone; \
                               send the write and WAIT again, in one pipeline";
                return Err(Error::new(ErrorKind::ConnectionLost, message).at(&node.address));
            }
            _ => self.open(node, by).await?,
        };
        connection.reader.limit_next_reply(self.max_first_reply_bytes);
        let exchanged = tokio::select! {
            biased;
            exchanged = timeout_at(by, connection.exchange(&self.context, &batch)) => {
                exchanged.unwrap_or_else(|_| Err(unanswered()))
            }
            error = node.replaced(epoch) => Err(error.with_outcome(Outcome::Unknown)),
            error = node.lost() => Err(error.with_outcome(Outcome::Unknown)),
        };
        let replies = exchanged.map_err(|error| {
            self.context.hint_refresh(None);
            error.at(&node.address)
        })?;
        // A new connection may lead to the primary.
        if !replies.iter().any(|reply| reply.starts_with(b"-READONLY")) {
            self.idle.push((Arc::clone(node), connection, epoch));
        }
        self.current = Some(Arc::clone(node));
        Ok(replies)
    }
}

impl Links {
    fn take_idle(&mut self, node: &Arc<Node>) -> Option<(Connection, Epoch)> {
        self.idle.retain(|(node, _, epoch)| node.check_open().is_ok() && !node.is_replaced(*epoch));
        let index = self.idle.iter().position(|(other, ..)| Arc::ptr_eq(other, node))?;
        let (_, mut connection, epoch) = self.idle.swap_remove(index);
        connection.is_alive(&self.context).then_some((connection, epoch))
    }

    async fn open(&mut self, node: &Node, by: Instant) -> Result<(Connection, Epoch)> {
        let late =
            |_| Error::new(ErrorKind::Timeout, "the call timed out while connecting").at(&node.address);
        let opened = timeout_at(by, node.connect()).await.map_err(late)??;
        self.opened += 1;
        Ok(opened)
    }
}
