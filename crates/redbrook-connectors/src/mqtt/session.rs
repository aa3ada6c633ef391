//! One connection to a broker. It runs beside the reader, since acknowledgements go out after the reader has ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Error, Result};
use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, Outgoing, Packet, Publish, QoS,
    SubscribeFilter, SubscribeReasonCode,
};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use crate::causes::{is_tls_fault, root_cause};

/// The bytes of messages that wait for the reader. Only those sent without a guarantee can come faster than they are
/// committed; then the connection is left unread.
const ROOM: u32 = 8 << 20;
const LEAST_SIZE: usize = 256;
/// A connection has at most this many messages unacknowledged.
const PACKET_IDS: usize = 1 << 16;

pub(super) type Arrival = Result<(Publish, OwnedSemaphorePermit)>;

pub(super) struct Session {
    /// Random. Packet ids mean something only on their own connection.
    pub(super) id: u64,
    client: AsyncClient,
    /// The messages that have been read and await their commit, each with its number, and the count of those before.
    pub(super) unconfirmed: Mutex<(VecDeque<(u64, Publish)>, u64)>,
    /// How many acknowledgements have been sent.
    sent: watch::Receiver<u64>,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    pub(super) async fn open(
        address: &Address,
        client_id: &str,
        topics: &[String],
        has_run: bool,
    ) -> Result<(Self, mpsc::Receiver<Arrival>)> {
        let (client, mut events) = AsyncClient::new(address.options(client_id), PACKET_IDS);
        events.network_options.set_tcp_nodelay(true);
        let connected = events.poll().await.map_err(|error| explain(address, &error))?;
        let is_known = matches!(connected, Event::Incoming(Packet::ConnAck(ack)) if ack.session_present);
        if has_run && !is_known {
            tracing::warn!(
                "{address} has lost the session of {client_id}, and any messages in it; turn its persistence on"
            );
        }
        let filters = topics.iter().map(|topic| SubscribeFilter::new(topic.clone(), QoS::AtLeastOnce));
        client.subscribe_many(filters).await.map_err(Error::failed)?;
        let ((arrivals, arrived), (sending, sent)) =
            (mpsc::channel(ROOM as usize / LEAST_SIZE), watch::channel(0));
        let driver = AbortOnDropHandle::new(tokio::spawn(drive(events, address.clone(), arrivals, sending)));
        Ok((
            Self { id: fastrand::u64(..), client, unconfirmed: Mutex::default(), sent, _driver: driver },
            arrived,
        ))
    }

    /// Acknowledges the first `count` messages. If the connection is gone, they come again.
    pub(super) async fn confirm(&self, count: u64) {
        let (messages, queued) = &mut *self.unconfirmed.lock().await;
        while let Some((_, message)) = messages.pop_front_if(|(number, _)| *number <= count) {
            *queued += u64::from(self.client.try_ack(&message).is_ok());
        }
        // The process may end next. A driver that waits for the reader sends them when the job reads on.
        let mut sent = self.sent.clone();
        tokio::time::timeout(Duration::from_millis(200), sent.wait_for(|sent| sent >= queued)).await.ok();
    }
}

async fn drive(
    mut events: EventLoop,
    address: Address,
    arrivals: mpsc::Sender<Arrival>,
    sent: watch::Sender<u64>,
) {
    let room = Arc::new(Semaphore::new(ROOM as usize));
    let error = loop {
        match events.poll().await {
            // What no reader takes stays unacknowledged.
            Ok(Event::Incoming(Packet::Publish(message))) => {
                let size = message.payload.len().clamp(LEAST_SIZE, ROOM as usize) as u32;
                let Ok(permit) = room.clone().acquire_many_owned(size).await else { return };
                arrivals.send(Ok((message, permit))).await.ok();
            }
            Ok(Event::Incoming(Packet::SubAck(ack)))
                if ack.return_codes.contains(&SubscribeReasonCode::Failure) =>
            {
                break Error::failed(format!(
                    "{address} refuses a subscription; let this user read each of `topics`"
                ));
            }
            Ok(Event::Outgoing(Outgoing::PubAck(_))) => sent.send_modify(|sent| *sent += 1),
            Ok(_) => {}
            Err(error) => break explain(&address, &error),
        }
    };
    drop((events, sent));
    arrivals.send(Err(error)).await.ok();
}

fn explain(address: &Address, error: &ConnectionError) -> Error {
    match error {
        ConnectionError::ConnectionRefused(code) if *code != ConnectReturnCode::ServiceUnavailable => {
            Error::failed(format!(
                "{address} refuses the connection: {code:?}; check the user, the password and `client_id`"
            ))
        }
        _ if is_tls_fault(error) => {
            Error::failed(format!("cannot use {address}: {}; check the URL", root_cause(error)))
        }
        _ => Error::unavailable(format!("{address} cannot be reached: {}", root_cause(error))),
    }
}
