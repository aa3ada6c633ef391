use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Event;

/// What one consumer has done since it started, in messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Fetched from the broker. A message counts each time that it comes.
    pub received: u64,
    /// Attempts that have ended, whatever their outcome.
    pub handled: u64,
    /// Acknowledged, as the broker has confirmed.
    pub acked: u64,
    /// Attempts that failed and are to be repeated.
    pub retried: u64,
    /// Added to the dead letters, as the broker has confirmed.
    pub dead_lettered: u64,
    /// Given back to the broker, at a stop or a pause or when a partition moved.
    pub released: u64,
    /// Cut short by the stop deadline. They come again.
    pub interrupted: u64,
    /// Removed from the topic, as by trimming, before the group had handled them.
    pub lost: u64,
    /// With the handler now.
    pub running: u64,
    /// Held now: waiting, running, or with an outcome that the broker has yet to confirm.
    pub held: u64,
    /// Whether it stopped because [nothing was left](crate::Consumer::until_empty).
    pub is_finished: bool,
}

/// The answer of a [control hook](crate::Consumer::control).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Go on.
    Continue,
    /// As [`ConsumerHandle::stop`].
    Stop,
}

/// Steers a consumer from anywhere in its process, its own handler included. It may be used before the consumer runs.
#[derive(Clone, Debug)]
pub struct ConsumerHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    paused: AtomicBool,
    /// Read for every message, and the token takes a lock to answer.
    stopping: AtomicBool,
    stop: CancellationToken,
    stats: Mutex<Stats>,
    events: mpsc::Sender<Event>,
}

impl ConsumerHandle {
    pub(super) fn new() -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(64);
        let shared = Shared {
            paused: false.into(),
            stopping: false.into(),
            stop: CancellationToken::new(),
            stats: Mutex::default(),
            events,
        };
        (Self(Arc::new(shared)), receiver)
    }

    /// Starts no more messages. Those that are running finish. Prefetched ones go back to the group, unless there is an
    /// order to keep or the broker cannot take them back.
    pub fn pause(&self) {
        self.0.paused.store(true, Ordering::SeqCst);
        self.hint(Event::Wake);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.0.paused.store(false, Ordering::SeqCst);
        self.hint(Event::Wake);
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.0.paused.load(Ordering::SeqCst)
    }

    /// Begins a graceful stop: prefetched messages are given back with no attempt spent, and running ones have until the
    /// [deadline](crate::Consumer::stop_deadline). Then `run` returns.
    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::SeqCst);
        self.0.stop.cancel();
        self.hint(Event::Wake);
    }

    /// Completes once a stop has begun, for whatever reason. A long handler can wait for this and end early.
    pub async fn stopping(&self) {
        self.0.stop.cancelled().await;
    }

    /// What it had done when it last sent verdicts or waited. A [control hook](crate::Consumer::control) sees each step.
    pub fn stats(&self) -> Stats {
        *self.0.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.0.stopping.load(Ordering::SeqCst)
    }

    pub(super) fn stop_on_drop(&self) -> DropGuard {
        self.0.stop.clone().drop_guard()
    }

    pub(super) fn publish(&self, stats: Stats) {
        *self.0.stats.lock().unwrap_or_else(PoisonError::into_inner) = stats;
    }

    pub(super) async fn report(&self, event: Event) {
        // This fails only when the loop has ended, and its tasks are being dropped.
        self.0.events.send(event).await.ok();
    }

    /// For an event that may be dropped when the loop has others to wake it.
    pub(super) fn hint(&self, event: Event) {
        self.0.events.try_send(event).ok();
    }
}
