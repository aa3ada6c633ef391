use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::status::Monitor;
use crate::{Address, Config, Error, Result};

/// What every part of one client shares.
pub(crate) struct Context {
    pub(crate) config: Config,
    #[cfg(feature = "tls")]
    pub(crate) encryptor: Option<crate::tls::Encryptor>,
    pub(crate) runtime: Handle,
    pub(crate) monitor: Monitor,
    pub(crate) closed: CancellationToken,
    /// A call that pauses between tries is in no node's queue, so it needs a bound of its own.
    pub(crate) paused_calls: Semaphore,
    refresh_source: Mutex<Option<Address>>,
    refresh_wanted: Notify,
}

impl Context {
    pub(crate) fn new(config: Config) -> Result<Self> {
        config.validate()?;
        if config.tls.is_some() && cfg!(not(feature = "tls")) {
            return Err(Error::config("this build has no TLS; turn on the feature `tls` of redbrook-client"));
        }
        let closed = CancellationToken::new();
        Ok(Self {
            #[cfg(feature = "tls")]
            encryptor: config.tls.as_ref().map(crate::tls::Encryptor::new).transpose()?,
            paused_calls: Semaphore::new(config.limits.max_waiting.min(Semaphore::MAX_PERMITS)),
            config,
            runtime: Handle::try_current()
                .map_err(|_| Error::config("a client must be started inside a Tokio runtime"))?,
            monitor: Monitor::new(closed.clone()),
            closed,
            refresh_source: Mutex::new(None),
            refresh_wanted: Notify::new(),
        })
    }

    /// Says that the slot map may be stale, and perhaps which node knows better. Hints merge.
    pub(crate) fn hint_refresh(&self, source: Option<&Address>) {
        if let Some(source) = source {
            *lock(&self.refresh_source) = Some(source.clone());
        }
        self.refresh_wanted.notify_one();
    }

    pub(crate) async fn refresh_hinted(&self) -> Option<Address> {
        self.refresh_wanted.notified().await;
        lock(&self.refresh_source).take()
    }
}

/// No caller's code runs under the client's locks, so poison carries no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
