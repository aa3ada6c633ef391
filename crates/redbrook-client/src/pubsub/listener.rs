use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Message, Notice, Topic};
use crate::backoff::Backoff;
use crate::connection::{CommandBatch, Connection};
use crate::node::{Epoch, Node};
use crate::resp::{self, Cursor, Token};
use crate::{Client, Command, Error, ErrorKind, Result};

/// Keeps some topics subscribed on one connection.
pub(super) struct Listener {
    pub(super) client: Client,
    /// The slot of the topics, if they are shard channels in a cluster.
    pub(super) slot: Option<u16>,
    pub(super) topics: Vec<Topic>,
    pub(super) notices: mpsc::Sender<Notice>,
}

/// A connection whose subscriptions are confirmed.
struct Link {
    node: Arc<Node>,
    connection: Connection,
    epoch: Epoch,
    /// Messages that came between the confirmations.
    early: Vec<Message>,
}

enum Incoming {
    Message(Message),
    Confirmation,
    Other,
}

impl Listener {
    /// Subscribes, then goes on in a task of its own until the feed is dropped or the client closes.
    pub(super) async fn start(self) -> Result<()> {
        let context = Arc::clone(&self.client.router().context);
        let limit = context.config.timeouts.call;
        let first = context.closed.run_until_cancelled(timeout(limit, self.first_link())).await;
        let late =
            |_| Error::new(ErrorKind::Timeout, format!("the subscription was not confirmed in {limit:?}"));
        let link = first.ok_or_else(Error::closed)?.map_err(late)??;
        context.runtime.spawn(async move {
            tokio::select! {
                () = self.run(link) => {}
                () = self.notices.closed() => {}
                () = self.client.context().closed.cancelled() => {}
            }
        });
        Ok(())
    }

    async fn first_link(&self) -> Result<Link> {
        let retry = &self.client.config().retry;
        for _ in 1..retry.max_attempts {
            match self.link().await {
                Err(error) if error.is_transient() && error.kind() != ErrorKind::NodeDown => {
                    sleep(retry.delay).await
                }
                result => return result,
            }
        }
        self.link().await
    }

    async fn run(&self, mut link: Link) {
        loop {
            let Err(mut cause) = self.forward(link).await;
            self.client.context().hint_refresh(None);
            self.notify(Notice::Interrupted(self.topics.clone(), cause.clone())).await;
            let mut backoff = Backoff::new(&self.client.config().retry);
            link = loop {
                backoff.wait().await;
                match self.link().await {
                    Ok(link) => break link,
                    // Such as a revoked permission: the reader should know why nothing comes back.
                    Err(error) if !error.is_transient() && error != cause => {
                        cause = error.clone();
                        self.notify(Notice::Interrupted(self.topics.clone(), error)).await;
                    }
                    Err(_) => {}
                }
            };
            self.notify(Notice::Resubscribed(self.topics.clone())).await;
        }
    }

    async fn notify(&self, notice: Notice) {
        // Fails only once the feed is dropped, which ends the task.
        drop(self.notices.send(notice).await);
    }

    async fn link(&self) -> Result<Link> {
        let context = self.client.context();
        let node = self.client.router().primary(self.slot)?;
        let (mut connection, epoch) = node.connect().await?;
        let confirmed = tokio::select! {
            confirmed = self.confirm(&mut connection) => confirmed,
            error = node.replaced(epoch) => Err(error),
        };
        let early = confirmed.map_err(|error| {
            context.hint_refresh(None);
            error.at(&node.address)
        })?;
        Ok(Link { node, connection, epoch, early })
    }

    async fn confirm(&self, connection: &mut Connection) -> Result<Vec<Message>> {
        let commands: Vec<_> = self.topics.iter().map(Topic::command).collect();
        let batch = CommandBatch::of(&commands, self.client.config().timeouts.response);
        connection.write(&batch).await?;
        let (mut early, mut unconfirmed) = (Vec::new(), commands.len());
        while unconfirmed > 0 {
            match read(&connection.reader.next(batch.patience).await?)? {
                Incoming::Message(message) => early.push(message),
                Incoming::Confirmation => unconfirmed -= 1,
                Incoming::Other => {}
            }
        }
        Ok(early)
    }

    async fn forward(&self, Link { node, mut connection, epoch, early }: Link) -> Result<Infallible> {
        for message in early {
            self.notify(Notice::Message(message)).await;
        }
        let moved = async {
            tokio::select! {
                biased;
                () = self.client.router().moved_from(&node, self.slot) => moved_away(),
                error = node.replaced(epoch) => error,
            }
        };
        tokio::pin!(moved);
        loop {
            let incoming = tokio::select! {
                // What has already arrived is delivered before a move.
                biased;
                frame = self.next_frame(&mut connection) => frame.and_then(|frame| read(&frame)),
                error = &mut moved => Err(error),
            };
            if let Incoming::Message(message) = incoming.map_err(|error| error.at(&node.address))? {
                self.notify(Notice::Message(message)).await;
            }
        }
    }

    /// Pings a quiet server, since a dead one looks the same.
    async fn next_frame(&self, connection: &mut Connection) -> Result<Bytes> {
        let timeouts = &self.client.config().timeouts;
        match connection.reader.next(timeouts.idle_ping).await {
            Err(error) if error.kind() == ErrorKind::Timeout => {
                connection.write(&CommandBatch::of([&Command::new("PING")], timeouts.response)).await?;
                connection.reader.next(timeouts.response).await
            }
            result => result,
        }
    }
}

/// Reads a push in RESP3, or the array that stands for one in RESP2.
fn read(frame: &Bytes) -> Result<Incoming> {
    if let Some(error) = resp::error_in(frame) {
        return Err(error);
    }
    let mut cursor = Cursor::new(frame);
    if !matches!(cursor.token()?, Token::Push(_) | Token::Array(_)) {
        return Ok(Incoming::Other);
    }
    let mut next = || cursor.bytes().map(|bytes| frame.slice_ref(bytes));
    let (topic, channel) = match &next()?[..] {
        b"message" => next().map(|channel| (Topic::Channel(channel.clone()), channel))?,
        b"smessage" => next().map(|channel| (Topic::Shard(channel.clone()), channel))?,
        b"pmessage" => (Topic::Pattern(next()?), next()?),
        b"subscribe" | b"psubscribe" | b"ssubscribe" => return Ok(Incoming::Confirmation),
        // The client never asks for this: a server sends it when the slot leaves.
        b"sunsubscribe" => return Err(moved_away()),
        _ => return Ok(Incoming::Other),
    };
    Ok(Incoming::Message(Message { topic, channel, payload: next()? }))
}

fn moved_away() -> Error {
    Error::new(ErrorKind::NodeRemoved, "the node no longer serves these topics")
}
