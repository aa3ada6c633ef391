use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Requests to stop: SIGINT and SIGTERM. While this exists they no longer end the process, and none is missed.
pub(crate) struct Signals(#[cfg(unix)] Vec<Signal>);

#[cfg(unix)]
impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// SIGINT alone.
    pub(crate) fn interrupts() -> io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::interrupt())?]))
    }

    /// Also takes for a request the other signals by which a terminal would end or suspend this process.
    pub(crate) fn with_the_terminals(mut self) -> io::Result<Self> {
        let suspend = SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw());
        for kind in [SignalKind::hangup(), SignalKind::quit(), suspend] {
            self.0.push(signal(kind)?);
        }
        Ok(self)
    }

    pub(crate) async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(not(unix))]
impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self())
    }

    pub(crate) fn interrupts() -> io::Result<Self> {
        Ok(Self())
    }

    pub(crate) fn with_the_terminals(self) -> io::Result<Self> {
        Ok(self)
    }

    pub(crate) async fn next(&mut self) {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}
