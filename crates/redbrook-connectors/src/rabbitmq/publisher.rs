//! Publishes with confirms. A batch has a channel to itself, so that every return on it is of that batch.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use redbrook_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connector::Connector;
use super::declare::Declarer;
use super::error::Explain;
use super::wire::{Publication, encode};
use super::{Exchange, lock};

const CHANNELS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);
/// What a frame of properties holds beside them.
const FRAMING: usize = 20;

pub(super) struct Publisher {
    connector: Connector,
    idle: Mutex<Vec<Outlet>>,
    turns: Semaphore,
}

struct Outlet {
    connection: Arc<Connection>,
    channel: Channel,
    /// Exchanges that are known to exist. Publishing to a missing one closes the channel, and so ends this knowledge.
    exchanges: HashSet<ShortString>,
}

/// What the broker did with a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Confirmed,
    /// No queue took it.
    Returned,
}

impl Publisher {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, idle: Mutex::default(), turns: Semaphore::new(CHANNELS) }
    }

    /// Publishes in order, and gives a result for each. `topic` is an exchange to declare first.
    pub(super) async fn send(
        &self,
        publications: &[Publication],
        topic: Option<(&ShortString, &Exchange)>,
    ) -> Vec<Result<Fate>> {
        let sending = async {
            let _turn = self.turns.acquire().await.map_err(Error::failed)?;
            let mut outlet = self.outlet().await?;
            if let Some((name, exchange)) = topic.filter(|(name, _)| !outlet.exchanges.contains(*name)) {
                Declarer::new(&outlet.connection).exchange(name, exchange).await?;
                outlet.exchanges.insert(name.clone());
            }
            let fates = outlet.send(publications).await;
            lock(&self.idle).push(outlet);
            Ok(fates)
        };
        let late =
            format!("RabbitMQ confirmed nothing for {PATIENCE:?}; check it for a memory or disk alarm");
        let sent: Result<_> =
            timeout(PATIENCE, sending).await.unwrap_or_else(|_| Err(Error::unavailable(late)));
        sent.unwrap_or_else(|error| vec![Err(error); publications.len()])
    }

    /// Fails unless each has reached the queue that its routing key names.
    pub(super) async fn send_all(&self, publications: &[Publication]) -> Result<()> {
        self.send(publications, None).await.into_iter().zip(publications).try_for_each(
            |(fate, publication)| match fate? {
                Fate::Confirmed => Ok(()),
                Fate::Returned => {
                    Err(Error::unavailable(format!("RabbitMQ has no queue `{}`", publication.routing_key)))
                }
            },
        )
    }

    async fn outlet(&self) -> Result<Outlet> {
        let connection = self.connector.connection().await?;
        if connection.status().blocked() {
            return Err(Error::unavailable(
                "RabbitMQ has blocked publishers; free some of its memory or disk",
            ));
        }
        let idle =
            std::iter::from_fn(|| lock(&self.idle).pop()).find(|idle| idle.channel.status().connected());
        if let Some(outlet) = idle {
            return Ok(outlet);
        }
        let channel = connection.create_channel().await.doing("open a channel")?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.doing("turn confirms on")?;
        Ok(Outlet { connection, channel, exchanges: HashSet::new() })
    }
}

impl Outlet {
    async fn send(&self, publications: &[Publication]) -> Vec<Result<Fate>> {
        let calls = publications.iter().map(|publication| self.publish(publication)).collect();
        let confirmations = pipeline(calls).await;
        // Lapin gives a return to whichever confirm comes next, so returns are matched by what they hold.
        let returns = confirmations.iter().flatten().filter_map(|confirmation| match confirmation {
            Confirmation::Ack(returned) | Confirmation::Nack(returned) => Some(&returned.as_ref()?.delivery),
            Confirmation::NotRequested => None,
        });
        let returned: HashSet<_> =
            returns.map(|back| (&back.routing_key, back.properties.message_id(), &back.data[..])).collect();
        let is_returned = |Publication { routing_key, properties, payload, .. }: &Publication| {
            !returned.is_empty() && returned.contains(&(routing_key, properties.message_id(), &payload[..]))
        };
        let fate = |(publication, confirmation): (&Publication, &Result<Confirmation>)| match confirmation {
            Err(error) => Err(error.clone()),
            Ok(_) if is_returned(publication) => Ok(Fate::Returned),
            Ok(Confirmation::Ack(_)) => Ok(Fate::Confirmed),
            Ok(_) => {
                Err(Error::unavailable("RabbitMQ refused a message; a queue is full, or has lost its node"))
            }
        };
        publications.iter().zip(&confirmations).map(fate).collect()
    }

    async fn publish(&self, publication: &Publication) -> Result<Confirmation> {
        let Publication { exchange, routing_key, properties, payload } = publication;
        self.check_size(properties)?;
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let sent = self.channel.basic_publish(
            exchange.clone(),
            routing_key.clone(),
            options,
            payload,
            properties.clone(),
        );
        sent.await.doing("publish")?.await.doing("publish")
    }

    /// Properties that overflow a frame would end the whole connection.
    fn check_size(&self, properties: &BasicProperties) -> Result<()> {
        if properties.headers().is_none() {
            return Ok(());
        }
        let size = encode(properties).len() + FRAMING;
        match self.connection.configuration().frame_max() as usize {
            most if most != 0 && size > most => Err(Error::invalid(format!(
                "a message's headers take {size} bytes, and RabbitMQ's frame_max is {most}; move them to the payload"
            ))),
            _ => Ok(()),
        }
    }
}

/// Starts every call, in order, before it waits for any. Lapin queues a frame at the first poll.
pub(super) async fn pipeline<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    let mut calls: Vec<_> = calls.into_iter().map(|call| Box::pin(maybe_done(call))).collect();
    for call in &mut calls {
        call.as_mut().now_or_never();
    }
    let mut outputs = Vec::with_capacity(calls.len());
    for mut call in calls {
        call.as_mut().await;
        outputs.extend(call.as_mut().take_output());
    }
    outputs
}
