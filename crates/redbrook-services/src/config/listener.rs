use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::{ErrorKind, Result, Timestamp};

use super::record::{PAGE, Stored};
use super::{ConfigCentre, Entry};
use crate::script::check_duration;
use crate::watcher::Watcher;

/// Gives an entry's current value, and then each change in order. Made by [`ConfigCentre::listen`].
///
/// It reads changes from the history, so it misses none through a lost notification, an outage or a slow reader,
/// unless more happen meanwhile than the history keeps. After the server has lost data it gives what is there now.
pub struct Listener {
    config: ConfigCentre,
    id: String,
    watcher: Watcher,
    /// The last version read. Its time tells it from one with the same number on a server that has lost data.
    known: Option<(u64, Timestamp)>,
    /// At most a page. `None` stands for an entry that the server has never had.
    unseen: VecDeque<Option<Stored>>,
}

impl ConfigCentre {
    /// Starts to follow an entry, which need not exist yet. It fails if the server cannot be asked now; later outages
    /// are waited out.
    pub async fn listen(&self, id: &str) -> Result<Listener> {
        let poll = check_duration("the config centre's poll interval", self.poll)?;
        let watcher = self.services.watch(self.keys().channel(), poll);
        let mut listener =
            Listener { config: self.clone(), id: id.into(), watcher, known: None, unseen: VecDeque::new() };
        listener.queue(vec![self.newest(id).await?]);
        Ok(listener)
    }
}

impl Listener {
    /// The value at the start, and from then on the next change. `None` says that the entry does not exist, or no
    /// longer does. Dropping the future loses nothing.
    ///
    /// A version that cannot be decrypted is an error, and the next call goes on after it.
    pub async fn changed(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(next) = self.unseen.front() {
                let opened = match next {
                    Some(stored) => self.config.open(&self.id, stored).await,
                    None => Ok(None),
                };
                if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                    self.unseen.pop_front();
                    return opened;
                }
                // A key service is down. Its version stays first in line.
                self.watcher.looked(opened)?;
                self.watcher.due().await;
                continue;
            }
            self.watcher.due().await;
            let news = self.news().await;
            if let Some(news) = self.watcher.looked(news)? {
                self.queue(news);
            }
        }
    }

    async fn news(&self) -> Result<Vec<Option<Stored>>> {
        let (config, id) = (&self.config, self.id.as_str());
        let (known, known_at) = (self.known.map_or(0, |known| known.0), self.known.map(|known| known.1));
        let ask = Command::new("HMGET").key(config.keys().entry(id)).arg(("newest", format!("{known}:at")));
        let (newest, at): (Option<u64>, Option<i64>) = config.call(id, ask.safe_to_repeat()).await?;
        let (newest, at) = (newest.unwrap_or(0), at.map(Timestamp::from_micros));
        if newest == known && at == known_at {
            return Ok(Vec::new());
        }
        if newest <= known || at.is_some_and(|at| Some(at) != known_at) {
            tracing::warn!("{} is gone: the server has lost data", config.place_of(id, known));
            return Ok(vec![config.newest(id).await?]);
        }
        let versions = config.read(id, known + 1, PAGE).await?;
        if let Some(missed @ 1..) = versions.first().map(|first| first.version - known - 1) {
            tracing::warn!(
                "{missed} versions of {} left the history before they were read",
                config.place(id)
            );
        }
        Ok(versions.into_iter().map(Some).collect())
    }

    fn queue(&mut self, news: Vec<Option<Stored>>) {
        if let Some(last) = news.last() {
            self.known = last.as_ref().map(|last| (last.version, last.at));
            // More may have come than fits a page.
            self.watcher.look_within(Duration::ZERO);
        }
        self.unseen.extend(news);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("config", &self.config).field("id", &self.id).finish_non_exhaustive()
    }
}
