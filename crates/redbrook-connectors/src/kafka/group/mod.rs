//! A member of a consumer group, as the consumer loop sees it.
//!
//! The [`poller`] fills an inbox, and fetches empty it. A verdict closes an offset in its partition's [`ledger`], and
//! the [`rebalancer`] commits the ledgers: ten times a second, before a partition moves, and at the close.

mod ledger;
mod polled;
mod poller;
mod rebalancer;
mod state;
mod terms;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use redbrook_core::broker::{Delivery, Fetched, Membership, Notice, Settlement, Subscription, Verdict};
use redbrook_core::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::rebalancer::{Client, Rebalancer};
use self::state::{Phase, Shared, State};
use self::terms::Terms;
use super::error::{Witness, misconfigured};
use super::metadata_client::MetadataClient;
use super::threads::{lock, spawn};
use super::{Kafka, dead};

/// How long a close waits to hear that the member has left. Its offsets are safe by then.
const PARTING: Duration = Duration::from_secs(2);

pub(super) struct Member {
    kafka: Kafka,
    metadata_client: MetadataClient,
    shared: Arc<Shared>,
    terms: Arc<Terms>,
    ending: Mutex<Option<Ending>>,
}

struct Ending {
    committed: oneshot::Receiver<Result<()>>,
    left: oneshot::Receiver<()>,
}

impl Member {
    pub(super) async fn join(kafka: &Kafka, membership: &Membership) -> Result<Self> {
        let config = kafka.config();
        let mut terms = Terms::new(config, membership)?;
        let client_config = terms.client_config(config)?;
        // Or a producer's settings would be refused only at the first dead letter.
        kafka.shared_producer()?;
        kafka.ensure_topic(&membership.topic).await?;
        let metadata_client = MetadataClient::new(config, Some(&membership.group))?;
        let prepare = |metadata_client: &MetadataClient| {
            terms.found_group(metadata_client)?;
            Ok((terms.has_replays(metadata_client)?, Arc::new(terms)))
        };
        let (has_replays, terms) = metadata_client.ask(prepare).await?;

        let shared = Arc::new(Shared::default());
        shared.lock().has_replays = has_replays;
        let rebalancer = Rebalancer {
            shared: Arc::clone(&shared),
            terms: Arc::clone(&terms),
            metadata_client: metadata_client.clone(),
            witness: Witness::new(config),
            committing: Mutex::default(),
        };
        let client: Client = client_config
            .create_with_context(rebalancer)
            .map_err(|it| misconfigured(config, &config.mask(), &it))?;
        let ((tell_committed, committed), (tell_left, left)) = (oneshot::channel(), oneshot::channel());
        spawn(move || {
            drop(tell_committed.send(poller::run(&client)));
            drop((client, tell_left));
        })?;
        Ok(Self {
            kafka: kafka.clone(),
            metadata_client,
            shared,
            terms,
            ending: Mutex::new(Some(Ending { committed, left })),
        })
    }

    /// What is at hand, unless that is nothing and the fetch may wait.
    fn take(&self, limit: usize) -> Option<Result<Fetched>> {
        let mut state = self.shared.lock();
        if let Err(error) = self.check(&state) {
            return Some(Err(error));
        }
        let was_full = !state.has_room(1);
        let fetched = Fetched { notices: std::mem::take(&mut state.notices), deliveries: state.take(limit) };
        if was_full {
            self.shared.for_poller.notify_one();
        }
        let outage = state.trouble.take();
        match fetched.deliveries.is_empty() && fetched.notices.is_empty() && state.phase == Phase::Running {
            true => outage.map(Err),
            false => Some(Ok(fetched)),
        }
    }

    fn check(&self, state: &State) -> Result<()> {
        match &state.trouble {
            Some(error) if error.kind() != ErrorKind::Unavailable => Err(error.clone()),
            _ if state.phase == Phase::Closing => Err(self.ended()),
            _ => Ok(()),
        }
    }

    fn ended(&self) -> Error {
        Error::failed(format!("{}: the thread that polls for this consumer has ended", self.kafka.config()))
    }

    /// Writes the dead letters among `settlements`. One that is written is done, whatever becomes of the others.
    async fn bury(&self, settlements: &[Settlement]) -> Result<()> {
        let (mut deliveries, mut letters) = (Vec::new(), Vec::new());
        for Settlement { delivery, verdict } in settlements {
            if let Verdict::DeadLetter { attempts, cause } = verdict
                && self
                    .shared
                    .lock()
                    .lane_of(delivery)
                    .is_some_and(|lane| lane.ledger.is_open(delivery.receipt))
            {
                deliveries.push(delivery);
                letters.push(dead::letter(delivery, &self.terms.membership, *attempts, cause));
            }
        }
        if letters.is_empty() {
            return Ok(());
        }
        let topic = &self.terms.dead_topic;
        let sent = self.kafka.producer_for(topic).await?.send_all(topic, &Vec::from_iter(&letters)).await;
        let written = deliveries.into_iter().zip(&sent).filter(|(_, sent)| sent.is_ok());
        self.end_holds(written.map(|(delivery, _)| (&**delivery, true)));
        sent.into_iter().try_for_each(|result| result.map(drop))
    }

    fn end_holds<'a>(&self, holds: impl Iterator<Item = (&'a Delivery, bool)>) {
        let mut state = self.shared.lock();
        for (delivery, is_done) in holds {
            if state.settle(delivery, is_done) {
                self.shared.for_poller.notify_one();
            }
        }
    }
}

#[async_trait]
impl Subscription for Member {
    async fn fetch(&self, limit: usize, wait: Duration) -> Result<Fetched> {
        let waiting = async {
            loop {
                match self.take(limit) {
                    Some(fetched) => return fetched,
                    None => self.shared.for_fetch.notified().await,
                }
            }
        };
        timeout(wait, waiting).await.unwrap_or_else(|_| Ok(Fetched::default()))
    }

    async fn interrupt(&self) {
        self.shared.enter(Phase::Interrupted);
    }

    async fn extend(&self, _: &[Arc<Delivery>]) -> Result<Vec<Notice>> {
        let mut state = self.shared.lock();
        self.check(&state)?;
        Ok(std::mem::take(&mut state.notices))
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<()> {
        self.bury(settlements).await?;
        self.end_holds(settlements.iter().filter_map(|Settlement { delivery, verdict }| match verdict {
            Verdict::Ack => Some((&**delivery, true)),
            Verdict::Release(_) | Verdict::Retry { .. } => Some((&**delivery, false)),
            Verdict::Hold(_) | Verdict::DeadLetter { .. } => None,
        }));
        Ok(())
    }

    async fn is_empty(&self) -> Result<bool> {
        let is_busy = |state: &State| {
            !state.notices.is_empty() || state.lanes.values().any(|lane| lane.ledger.has_unfinished())
        };
        if is_busy(&self.shared.lock()) {
            return Ok(false);
        }
        let terms = Arc::clone(&self.terms);
        Ok(self.metadata_client.ask(move |metadata_client| terms.is_all_committed(metadata_client)).await?
            && !is_busy(&self.shared.lock()))
    }

    async fn close(&self) -> Result<()> {
        let Some(Ending { committed, left }) = lock(&self.ending).take() else { return Ok(()) };
        self.shared.enter(Phase::Closing);
        committed.await.map_err(|_| self.ended())??;
        if timeout(PARTING, left).await.is_err() {
            tracing::debug!("the consumer is still leaving its group, in the background");
        }
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.enter(Phase::Dropped);
    }
}
