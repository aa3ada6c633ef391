//! From verdicts to AMQP. An original is acknowledged only once the broker has confirmed its copy, and has saved
//! the queue that the copy is in.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use lapin::BasicProperties;
use lapin::types::ShortString;
use redbrook_core::broker::{Delivery, Settlement, Tally, Verdict};
use redbrook_core::{Error, Result};
use tokio::time::{Instant, timeout};

use super::session::Session;
use super::{MOST_RETURNS, Member, unless_lost};
use crate::rabbitmq::declare::Declarer;
use crate::rabbitmq::layout::delay_step;
use crate::rabbitmq::line::Answer;
use crate::rabbitmq::publisher::Fate;
use crate::rabbitmq::returned::Returned;
use crate::rabbitmq::topology::QueueChoice;
use crate::rabbitmq::wire::{PERSISTENT, Publication, RETURNS, all_returns_of, returns_of};
use crate::rabbitmq::{Retries, copy, dead, lock};

/// How long a group stays marked as waiting after its last retry is due, for the broker to move it.
const MARGIN: Duration = Duration::from_millis(250);

/// How long a pause or a stop waits for the copies of what it gives back.
const RENEWAL: Duration = Duration::from_secs(5);

/// How long a session first waits for a delay queue that it has not used yet.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

/// Where a copy goes.
enum Route<'a> {
    Back(Tally),
    /// As it came, with its count of returns.
    Counted,
    Delayed {
        attempt: u32,
        millis: u64,
    },
    Dead {
        attempts: u32,
        cause: &'a str,
    },
}

impl Member {
    pub(super) async fn carry_out(&self, session: &Session, settlements: &[Settlement]) -> Result<()> {
        let (line, queue) = (&session.line, &self.layout.queue);
        let (mut answers, mut copies, mut releases) =
            (Vec::with_capacity(settlements.len()), Vec::new(), false);
        let mut unchanged = Vec::new();
        for Settlement { delivery, verdict } in
            settlements.iter().filter(|it| it.delivery.epoch == session.epoch)
        {
            let (mut answer, mut copy) = (
                |answer| answers.push((delivery.receipt, answer)),
                |route| copies.push((&**delivery, route)),
            );
            releases |= matches!(verdict, Verdict::Release(_));
            match *verdict {
                Verdict::Ack => answer(Answer::Ack),
                // Only a copy can carry a tally.
                Verdict::Hold(_) => {}
                // The close that follows puts them all back in their places.
                Verdict::Release(_) if self.membership.ordered => {
                    lock(&session.released).push(Arc::clone(delivery))
                }
                Verdict::Release(tally)
                    if tally == delivery.tally || queue.retry_place() == Retries::Held =>
                {
                    unchanged.push(&**delivery);
                }
                Verdict::Release(tally) => copy(Route::Back(tally)),
                Verdict::Retry { attempt, delay, .. } if delay.is_zero() => {
                    copy(Route::Back(Tally::at(attempt)))
                }
                Verdict::Retry { attempt, delay, .. } => {
                    copy(Route::Delayed { attempt, millis: delay_step(delay) })
                }
                Verdict::DeadLetter { .. } if queue.rejects => answer(Answer::Reject { requeue: false }),
                Verdict::DeadLetter { attempts, ref cause } => copy(Route::Dead { attempts, cause }),
            }
        }
        if releases {
            // They would come straight back.
            unless_lost(self.pause_if_elastic(session).await)?;
        }
        unless_lost(line.answer(answers).await)?;
        unless_lost(self.give_back(session, unchanged).await)?;
        copies.retain(|(delivery, _)| line.holds(delivery.receipt));
        if copies.is_empty() { Ok(()) } else { self.replace(session, &copies).await }
    }

    /// Lets any consumer have these again, as they came.
    pub(super) async fn give_back(&self, session: &Session, deliveries: Vec<&Delivery>) -> Result<()> {
        self.renew(session, &deliveries).await;
        let nacks = deliveries.iter().map(|delivery| (delivery.receipt, Answer::Nack { requeue: true }));
        session.line.answer(nacks.collect()).await
    }

    /// A quorum queue counts every return towards its delivery limit, which AMQP does not tell. So those that have been
    /// returned before are replaced by copies, which start again at none.
    pub(super) async fn renew(&self, session: &Session, deliveries: &[&Delivery]) {
        let is_worn = |delivery: &&&Delivery| {
            returns_of(delivery) > 0 && delivery.defect.is_none() && session.line.holds(delivery.receipt)
        };
        let copies: Vec<_> = deliveries
            .iter()
            .filter(is_worn)
            .map(|&delivery| (delivery, Route::Back(delivery.tally)))
            .collect();
        if !copies.is_empty() {
            renewing(session, self.replace(session, &copies)).await;
        }
    }

    /// The same for unread messages that crashes have worn. Their copies carry the count on, so that one which kills
    /// its consumer still ends as a dead letter.
    pub(super) async fn renew_arrivals(&self, session: &Session) {
        if self.membership.ordered || !self.layout.may_drop_at_limit() {
            return;
        }
        // More arrive while the first are copied, and a handler that is given one may crash at once.
        loop {
            let mut worn = session.line.peek_worn();
            worn.retain(|delivery| delivery.defect.is_none() && all_returns_of(delivery) < MOST_RETURNS);
            if worn.is_empty() {
                return;
            }
            let copies = Vec::from_iter(worn.iter().map(|delivery| (delivery, Route::Counted)));
            renewing(session, self.replace(session, &copies)).await;
            session.line.forget_answered();
        }
    }

    /// The same for an ordered group that stops. It moves all that it holds or nothing, so that none overtakes another.
    pub(super) async fn renew_in_order(&self, session: &Session) -> Result<()> {
        let Session { connection, queue, line, .. } = session;
        let Some(prefetch) = line.prefetch() else { return Ok(()) };
        line.ack_deferred().await?;
        line.stop().await?;
        let (released, unread) = (std::mem::take(&mut *lock(&session.released)), line.take(usize::MAX));
        let mut held: Vec<&Delivery> = released.iter().map(Arc::as_ref).chain(&unread).collect();
        held.retain(|delivery| line.holds(delivery.receipt));
        held.sort_by_key(|delivery| delivery.receipt);
        if held.iter().any(|delivery| returns_of(delivery) > 0)
            && held.iter().map(|delivery| delivery.receipt).eq(line.unanswered())
            && !session.awaits_returned()
        {
            let place = Returned { connection, layout: &self.layout, queue };
            renewing(session, place.append(&self.rabbit, line, &held)).await;
        }
        // What was on its way at the cancel has gone back ahead of what is held, so it must be taken again.
        if line.unanswered().is_empty() { line.close().await } else { line.start(prefetch).await }
    }

    async fn replace(&self, session: &Session, copies: &[(&Delivery, Route<'_>)]) -> Result<()> {
        let (layout, queue) = (&self.layout, &session.queue);
        let (mut publications, mut delays) = (Vec::with_capacity(copies.len() + 1), HashMap::new());
        let (silences, mut is_untried) = (self.silent_delay_queues.load(Relaxed), false);
        for &(delivery, ref route) in copies {
            publications.push(match *route {
                Route::Back(tally) => copy::make(delivery, tally, queue, |_| {})?,
                Route::Counted => copy::make(delivery, delivery.tally, queue, |headers| {
                    headers.insert(RETURNS.into(), all_returns_of(delivery).into());
                })?,
                Route::Delayed { attempt, millis } => {
                    let delay_queue = match delays.remove(&millis) {
                        Some(name) => name,
                        None => {
                            let blueprint = layout.delay_queue(queue, millis + u64::from(silences))?;
                            is_untried |= !lock(&session.declared).contains(&blueprint.name);
                            session.provide(blueprint, layout).await?
                        }
                    };
                    copy::make(
                        delivery,
                        Tally::at(attempt),
                        delays.entry(millis).or_insert(delay_queue),
                        |_| {},
                    )?
                }
                Route::Dead { attempts, cause } => {
                    self.dead_letter(session, delivery, attempts, cause).await?
                }
            });
        }
        let wait = delays.into_keys().max().map(|millis| Duration::from_millis(millis) + MARGIN);
        let until =
            wait.map(|wait| Instant::now() + wait).filter(|&until| until > *lock(&session.waits_until));
        if let (Some(wait), Some(_)) = (wait, until) {
            publications.push(marker(session.provide(layout.waiting_queue(queue)?, layout).await?, wait));
        }

        let sending = self.rabbit.shared.publisher.send(&publications, None);
        let fates =
            if is_untried { self.try_delay_queues(session, silences, sending).await? } else { sending.await };
        if let (Some(until), Some(Ok(Fate::Confirmed))) = (until, fates.last()) {
            *lock(&session.waits_until) = until;
        }
        self.must_trim.fetch_or(copies.iter().any(|(_, route)| matches!(route, Route::Dead { .. })), Relaxed);
        let confirmed = copies.iter().zip(&fates).filter(|(_, fate)| **fate == Ok(Fate::Confirmed));
        let saved_at = *lock(&session.saved_at);
        let is_unsaved = saved_at > Instant::now();
        let (later, now): (Vec<_>, Vec<_>) = confirmed
            .map(|(copy, _)| copy)
            .partition(|(_, route)| is_unsaved && !matches!(route, Route::Back(_) | Route::Counted));
        if !later.is_empty() {
            session.line.ack_at(later.iter().map(|(delivery, _)| delivery.receipt), saved_at);
        }
        let acks = now.iter().map(|(delivery, _)| (delivery.receipt, Answer::Ack)).collect();
        unless_lost(session.line.answer(acks).await)?;

        let Some((fate, publication)) =
            fates.into_iter().zip(&publications).find(|(fate, _)| *fate != Ok(Fate::Confirmed))
        else {
            return Ok(());
        };
        lock(&session.declared).clear();
        fate?;
        Err(Error::unavailable(format!(
            "RabbitMQ returned a message for `{}`, which was deleted or unbound and will be declared again",
            publication.routing_key
        )))
    }

    /// A quorum queue whose node was killed just after creating it comes back with no leader, and confirms nothing. It
    /// cannot be told from a slow one that holds retries, so it is passed over rather than deleted. The patience doubles,
    /// until that of the publisher ends first.
    async fn try_delay_queues<T>(
        &self,
        session: &Session,
        silences: u8,
        sending: impl Future<Output = T>,
    ) -> Result<T> {
        let patience = FIRST_ANSWER * 2u32.pow(silences.into());
        timeout(patience, sending).await.map_err(|_| {
            self.silent_delay_queues.store(silences + 1, Relaxed);
            lock(&session.declared).clear();
            Error::unavailable(format!(
                "RabbitMQ confirmed no retry of `{}` for {patience:?}, so another delay queue is tried; delete any that has \
                 no leader",
                session.queue
            ))
        })
    }

    async fn dead_letter(
        &self,
        session: &Session,
        delivery: &Delivery,
        attempts: u32,
        cause: &str,
    ) -> Result<Publication> {
        let name = self.destination.as_ref().unwrap_or(&self.layout.dead);
        if !lock(&session.declared).contains(name) {
            self.layout
                .declare_dead(&mut Declarer::new(&session.connection), self.destination.as_ref())
                .await?;
            session.note_declared(name, self.layout.queue.kind == QueueChoice::Quorum);
        }
        let mut publication =
            dead::letter(delivery, &self.membership, (attempts, cause), &session.queue, name)?;
        if self.destination.is_none() {
            publication.exchange = name.clone();
        }
        Ok(publication)
    }
}

/// Without their copies, the originals still serve.
async fn renewing(session: &Session, copying: impl Future<Output = Result<()>>) {
    let late = |_| Err(Error::unavailable("their copies were not confirmed in time"));
    if let Err(error) = timeout(RENEWAL, copying).await.unwrap_or_else(late) {
        let queue = &session.line.queue;
        tracing::warn!(
            "messages go back to `{queue}` in a way that counts towards its delivery limit: {error}"
        );
    }
}

/// An empty message that stays in `queue` for `wait`.
fn marker(queue: ShortString, wait: Duration) -> Publication {
    let properties = BasicProperties::default().with_expiration(wait.as_millis().to_string().into());
    let properties = properties.with_delivery_mode(PERSISTENT);
    Publication { exchange: ShortString::default(), routing_key: queue, properties, payload: Bytes::new() }
}
