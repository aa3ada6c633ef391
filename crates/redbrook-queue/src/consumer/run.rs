//! The loop itself: the only place that waits.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redbrook_core::{Cause, Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::calls::Calls;
use super::engine::{Deferred, Engine};
use super::feed::Feed;
use super::link::{Event, Link, Tasks};
use super::{Consumer, PerCall, Stats};
use crate::outcome::Kind;
use crate::{Outcome, Received, later};

/// Handlers that never wait would keep the loop's thread from its other tasks, the calls to the broker among them. So it
/// yields after this long, or after this many turns where the clock is paused.
const TIME_SLICE: Duration = Duration::from_micros(500);
const TURNS_IN_A_SLICE: u32 = 1024;
/// While calls end without waiting, so many follow one another before the loop looks to the broker again. None
/// overtakes a call that has begun, whose timeout is running.
const CALLS_IN_A_ROW: u32 = 128;

pub(super) async fn run<Call>(
    consumer: Consumer,
    interruptible: bool,
    handler: impl Fn(PerCall<Received>) -> Call,
) -> Result<Stats>
where
    Call: Future<Output = Result<PerCall<Outcome>, Cause>>,
{
    let place = consumer.settings.place();
    // Whatever ends this, a handler's task that waits for the stop must hear of it.
    let _stop = consumer.handle.stop_on_drop();
    let (mut engine, events) = open(consumer, interruptible).await.map_err(|error| error.at(&place))?;
    work(&mut engine, events, handler).await;
    close(engine).await.map_err(|error| error.at(&place))
}

async fn open(consumer: Consumer, interruptible: bool) -> Result<(Engine, mpsc::Receiver<Event>)> {
    let Consumer { broker, settings, hook, stop_signals, handle, events } = consumer;
    settings.check(&*broker, interruptible)?;
    let mut tasks = Tasks::new(handle.clone());
    for signal in stop_signals {
        let handle = handle.clone();
        tasks.spawn(async move {
            signal.await;
            handle.stop();
            Event::Wake
        });
    }
    let (mut feeds, mut refusal) = (Vec::new(), None);
    for (place, topic) in settings.topics.iter().enumerate() {
        let link = tokio::select! {
            biased;
            link = Link::open(&*broker, settings.membership(topic)) => link,
            () = handle.stopping() => break,
        };
        let feed = match link {
            Ok(link) => Feed::new(place, link, &*broker, &settings),
            Err(error) => {
                refusal = Some(error);
                break;
            }
        };
        let (link, handle) = (Arc::clone(&feed.link), handle.clone());
        tasks.spawn(async move { Event::Failed(link.keep(place, handle).await) });
        feeds.push(feed);
    }
    // Topics that were joined before a refusal are left in the usual way.
    let mut engine = Engine::new(settings, feeds, tasks, handle, hook);
    if let Some(error) = refusal {
        engine.react(Event::Failed(error), Instant::now());
    }
    Ok((engine, events))
}

async fn work<Call>(
    engine: &mut Engine,
    mut events: mpsc::Receiver<Event>,
    handler: impl Fn(PerCall<Received>) -> Call,
) where
    Call: Future<Output = Result<PerCall<Outcome>, Cause>>,
{
    let timeout = engine.settings.timeout;
    let (mut calls, mut deferred) = (Calls::new(), FuturesUnordered::new());
    let call = |number, batch: PerCall<_>, now| attempt(number, batch.len(), handler(batch), timeout, now);
    let mut now = Instant::now();
    let mut alarm = pin!(sleep_until(now));
    let (mut slice_end, mut turns) = (now + TIME_SLICE, 0_u32);
    loop {
        if engine.stop.cut_off().is_some_and(|cut_off| now >= cut_off) {
            calls.clear();
            deferred.clear();
            engine.interrupt_calls();
        }
        engine.turn(now, |number, batch| calls.push(call(number, batch, now)));
        if engine.is_done() || engine.stop.deadline().is_some_and(|deadline| now >= deadline) {
            return;
        }
        engine.tasks.let_new_ones_run().await;
        let next_alarm = engine.next_alarm(now);
        if next_alarm < alarm.deadline() || alarm.deadline() <= now {
            alarm.as_mut().reset(next_alarm);
        }

        let mut finished = tokio::select! {
            biased;
            Some(event) = events.recv() => {
                engine.react(event, Instant::now());
                None
            }
            Some(finished) = deferred.next() => Some(finished),
            Some(finished) = calls.next() => Some(finished),
            () = &mut alarm => None,
        };
        now = Instant::now();
        turns += 1;
        while let Some((number, outcomes)) = finished.take() {
            engine.finish(number, outcomes, now, |message| deferred.push(settled_by_hand(message, timeout)));
            if calls.is_empty() && !turns.is_multiple_of(CALLS_IN_A_ROW) && now < slice_end {
                engine.start_one(now, |number, batch| finished = calls.try_at_once(call(number, batch, now)));
                (now, turns) = (Instant::now(), turns + 1);
            }
        }
        if turns >= TURNS_IN_A_SLICE || now >= slice_end {
            tokio::task::yield_now().await;
            now = Instant::now();
            (slice_end, turns) = (now + TIME_SLICE, 0);
        }
    }
}

/// Every way in which a call can end, as outcomes for its `count` messages.
async fn attempt(
    number: usize,
    count: usize,
    call: impl Future<Output = Result<PerCall<Outcome>, Cause>>,
    timeout: Option<Duration>,
    started: Instant,
) -> (usize, PerCall<Outcome>) {
    let failure = match within(timeout, started, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(Ok(outcomes))) => return (number, outcomes),
        Ok(Ok(Err(cause))) => Outcome::error(&*cause),
        Ok(Err(panic)) => Outcome::of(Kind::Panic).because(describe(&*panic)),
        Err(timed_out) => timed_out,
    };
    (number, PerCall::from_elem(failure, count))
}

async fn settled_by_hand(message: Deferred, timeout: Option<Duration>) -> (usize, PerCall<Outcome>) {
    let outcome = match within(timeout, message.started, message.promise).await {
        Ok(Ok(outcome)) | Err(outcome) => outcome,
        Ok(Err(_)) => Outcome::unsettled(),
    };
    (message.call, [outcome].into())
}

async fn within<T>(
    timeout: Option<Duration>,
    started: Instant,
    work: impl Future<Output = T>,
) -> Result<T, Outcome> {
    let Some(timeout) = timeout else { return Ok(work.await) };
    let timed_out = |_| Outcome::of(Kind::Error).because(format_args!("timed out after {timeout:?}"));
    timeout_at(later(started, timeout), work).await.map_err(timed_out)
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    format!("the handler panicked: {}", text.unwrap_or("with no message"))
}

async fn close(mut engine: Engine) -> Result<Stats> {
    engine.tasks.end().await;
    let Stats { held, interrupted, .. } = engine.stats;
    if interrupted > 0 {
        tracing::warn!(group = engine.settings.group, interrupted, "the stop deadline cut handlers short");
    }
    if held > 0 {
        engine.stop.note(Error::unavailable(format!(
            "the broker had not settled {held} messages by the stop deadline; they will be delivered again"
        )));
    }
    let closing = join_all(engine.feeds.iter().map(|feed| feed.link.subscription.close()));
    let late = || vec![Err(Error::unavailable("the broker did not answer by the stop deadline"))];
    let deadline = engine.stop.deadline().unwrap_or_else(Instant::now);
    for error in
        timeout_at(deadline, closing).await.unwrap_or_else(|_| late()).into_iter().filter_map(Result::err)
    {
        // Every outcome is safe or reported by now, and a broker forgets a silent consumer by itself.
        match error.kind() {
            ErrorKind::Unavailable => {
                tracing::warn!(group = engine.settings.group, "cannot leave the group: {error}")
            }
            _ => engine.stop.note(error),
        }
    }
    engine.stop.into_result().map(|()| engine.stats)
}
