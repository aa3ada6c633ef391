//! Tells a reader when to look at the server again: at once after a notification, and on a timer in case one was
//! missed. Notifications carry nothing, so losing or repeating one can only change how soon the reader looks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use redbrook_client::{Client, ErrorKind as ClientKind, Notice, Topic};
use redbrook_core::{Backoff, Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

const RETRY: Backoff =
    Backoff::exponential().between(Duration::from_millis(50), Duration::from_secs(2)).forever();

/// The channels that are followed, each on one connection for all its watchers.
#[derive(Default)]
pub(crate) struct Subscriptions(Mutex<HashMap<String, watch::Sender<()>>>);

impl Subscriptions {
    pub(crate) fn watch(self: &Arc<Self>, client: &Client, channel: String, poll: Duration) -> Watcher {
        let mut channels = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let wakes = channels.entry(channel.clone()).or_insert_with(|| {
            let wakes = watch::Sender::new(());
            tokio::spawn(Arc::clone(self).follow(client.clone(), channel.clone(), wakes.clone()));
            wakes
        });
        Watcher { wakes: wakes.subscribe(), channel, poll, next_look: Instant::now(), failures: 0 }
    }

    async fn follow(self: Arc<Self>, client: Client, channel: String, wakes: watch::Sender<()>) {
        let unwatched = async {
            loop {
                wakes.closed().await;
                let mut channels = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                if wakes.is_closed() {
                    return channels.remove(&channel);
                }
            }
        };
        let relaying = async {
            relay(&client, &channel, &wakes).await;
            // The client is closed, as the watchers will find.
            wakes.send_replace(());
            std::future::pending().await
        };
        tokio::select! { _ = unwatched => {}, () = relaying => {} }
    }
}

/// Wakes the watchers for each notification, and whenever some may have been missed, until the client closes.
async fn relay(client: &Client, channel: &str, wakes: &watch::Sender<()>) {
    let mut failures = 0u32;
    let mut notices = loop {
        match client.subscribe([Topic::shard(channel)]).await {
            Ok(notices) => break notices,
            Err(error) if error.kind() == ClientKind::Closed => return,
            Err(error) if failures == 0 => {
                tracing::warn!("cannot subscribe to {channel}, so changes show only at each poll: {error}");
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        sleep(RETRY.after(failures).unwrap_or_default()).await;
    };
    wakes.send_replace(());
    while let Some(notice) = notices.recv().await {
        if !matches!(notice, Notice::Interrupted(..)) {
            wakes.send_replace(());
        }
    }
}

/// One reader's schedule. The reader repeats: wait until [`due`](Self::due), read, tell [`looked`](Self::looked).
/// It can be cancelled at any point and lose nothing, since a look stays due until it is reported.
#[derive(Debug)]
pub(crate) struct Watcher {
    wakes: watch::Receiver<()>,
    channel: String,
    poll: Duration,
    next_look: Instant,
    failures: u32,
}

impl Watcher {
    /// Waits until it is time to look. The first look is due at once.
    pub(crate) async fn due(&mut self) {
        if Instant::now() < self.next_look {
            // Either outcome means the same.
            drop(timeout_at(self.next_look, self.wakes.changed()).await);
            self.next_look = Instant::now();
        }
        self.wakes.mark_unchanged();
    }

    /// Takes the result of a look. A server that is unavailable gives `None`, and the next look comes soon.
    pub(crate) fn looked<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.failed(&error);
                Ok(None)
            }
            result => {
                if std::mem::take(&mut self.failures) > 0 {
                    tracing::info!("following {} again", self.channel);
                }
                self.next_look = Instant::now() + self.poll;
                result.map(Some)
            }
        }
    }

    /// Brings the next look forward, for a change that comes with time and no notification, such as an expiry.
    pub(crate) fn look_within(&mut self, wait: Duration) {
        self.next_look = self.next_look.min(Instant::now() + wait.min(self.poll));
    }

    fn failed(&mut self, error: &Error) {
        if self.failures == 0 {
            tracing::warn!("cannot follow {} for now: {error}", self.channel);
        }
        self.failures = self.failures.saturating_add(1);
        self.next_look = Instant::now() + RETRY.after(self.failures).unwrap_or_default().min(self.poll);
    }
}
